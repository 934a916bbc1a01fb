//go:build lab

package lab

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"
)

// Process is a program that runs in a host's namespace.
type Process struct {
	cmd     *exec.Cmd
	logPath string
	exited  chan struct{}
}

// Command prepares a program for Start or Exec.
func (h *Host) Command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	// Real hosts do not share the legacy backend's lock.
	cmd.Env = append(os.Environ(), fmt.Sprintf("XTABLES_LOCKFILE=/run/xtables-%d.lock", h.Handle))
	return cmd
}

// Start starts a command in the host's namespace, and kills it when the test
// ends. Its output goes to its log, unless the command says otherwise.
func (h *Host) Start(t T, cmd *exec.Cmd) *Process {
	t.Helper()
	p, err := h.start(cmd)
	must(t, err, fmt.Sprintf("starting %s on %s", cmd.Args[0], h))
	cleanup(t, p.kill)
	return p
}

func (h *Host) start(cmd *exec.Cmd) (*Process, error) {
	// A file, unlike a pipe, needs no copying and no wait for grandchildren.
	log, err := os.CreateTemp("/run", "log-")
	if err != nil {
		return nil, err
	}
	defer log.Close()
	if cmd.Stdout == nil {
		cmd.Stdout = log
	}
	if cmd.Stderr == nil {
		cmd.Stderr = log
	}
	if err := h.Do(cmd.Start); err != nil {
		return nil, err
	}
	p := &Process{cmd: cmd, logPath: log.Name(), exited: make(chan struct{})}
	go func() {
		_ = cmd.Wait() // Wait reads the status from cmd.
		close(p.exited)
	}()
	return p, nil
}

// Exec runs a command in the host's namespace to its end, and returns its
// output and exit status.
func (h *Host) Exec(t T, cmd *exec.Cmd) (output string, status int) {
	t.Helper()
	p := h.Start(t, cmd)
	status = p.Wait(t)
	return p.Log(), status
}

// Run runs a program that must succeed, and returns its output. It is slow:
// prefer Netlink where that does the job.
func (h *Host) Run(t T, program string, args ...string) string {
	t.Helper()
	output, status := h.Exec(t, h.Command(program, args...))
	if status != 0 {
		t.Fatalf("%s %s on %s: status %d\n%s", program, strings.Join(args, " "), h, status, output)
	}
	return output
}

// PID returns the process's ID.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Log returns what the process has printed so far.
func (p *Process) Log() string {
	content, err := os.ReadFile(p.logPath)
	if err != nil {
		return err.Error()
	}
	return string(content)
}

// ExpectLog waits until the process has printed text.
func (p *Process) ExpectLog(t T, text string) {
	t.Helper()
	Eventually(t, func() error {
		if !strings.Contains(p.Log(), text) {
			return fmt.Errorf("%s has not printed %q", p.cmd.Args[0], text)
		}
		return nil
	})
}

// Exited reports whether the process has ended.
func (p *Process) Exited() bool {
	select {
	case <-p.exited:
		return true
	default:
		return false
	}
}

// Wait waits for the process to end, and returns its exit status: -1 if a
// signal ended it.
func (p *Process) Wait(t T) int {
	t.Helper()
	select {
	case <-p.exited:
	case <-time.After(2 * Patience):
		t.Fatalf("%s still runs after %v:\n%s", p.cmd.Args[0], 2*Patience, p.Log())
	}
	return p.cmd.ProcessState.ExitCode()
}

// Signal sends a signal to the process.
func (p *Process) Signal(t T, signal syscall.Signal) {
	t.Helper()
	must(t, p.cmd.Process.Signal(signal), "signalling "+p.cmd.Args[0])
}

func (p *Process) kill() {
	_ = p.cmd.Process.Kill() // It may have ended already.
	<-p.exited
}
