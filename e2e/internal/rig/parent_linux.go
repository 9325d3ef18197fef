package rig

import (
	"os/exec"
	"syscall"
)

// DieWithParent keeps command from outliving a test run that is killed.
func DieWithParent(command *exec.Cmd) {
	command.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
}
