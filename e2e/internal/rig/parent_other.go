//go:build !linux

package rig

import "os/exec"

// DieWithParent does nothing: only Linux can tie a process to its parent.
func DieWithParent(*exec.Cmd) {}
