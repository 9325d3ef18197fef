package rig

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"sync"
	"time"
)

// Process is a server that the rig started.
type Process struct {
	command *exec.Cmd
	log     string
	exited  chan struct{}
}

// Start runs command with its output appended to the file log.
func Start(command *exec.Cmd, log string) (*Process, error) {
	out, err := os.OpenFile(log, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	defer out.Close()
	command.Stdout, command.Stderr = out, out
	DieWithParent(command)
	if err := command.Start(); err != nil {
		return nil, err
	}
	p := &Process{command: command, log: log, exited: make(chan struct{})}
	go func() {
		_ = command.Wait() // Await reports an early exit, with the log.
		close(p.exited)
	}()
	return p, nil
}

// Await polls until ready holds. It fails if the process ends first.
func (p *Process) Await(ready func() bool) error {
	for deadline := time.After(2 * time.Minute); !ready(); {
		select {
		case <-time.After(50 * time.Millisecond):
			continue
		case <-p.exited:
		case <-deadline:
		}
		log, _ := os.ReadFile(p.log)
		return fmt.Errorf("%s did not become ready:\n%s", p.command.Path, log[max(0, len(log)-3000):])
	}
	return nil
}

// Kill ends the process and waits for that. A nil Process is ignored.
func (p *Process) Kill() {
	if p != nil {
		_ = p.command.Process.Kill() // It may have ended by itself.
		<-p.exited
	}
}

var handedOut sync.Map

// FreeAddress returns a loopback address that nothing listens on, and that it has not returned before.
func FreeAddress() (string, error) {
	for {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return "", err
		}
		address := listener.Addr().String()
		if err := listener.Close(); err != nil {
			return "", err
		}
		if _, used := handedOut.LoadOrStore(address, true); !used {
			return address, nil
		}
	}
}

// PID returns the process's id.
func (p *Process) PID() int { return p.command.Process.Pid }
