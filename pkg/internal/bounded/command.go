package bounded

import (
	"bytes"
	"context"
	"fmt"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/internal/abandoned"
)

// commandDeadline allows for iptables-save on a node with 100,000 rules.
var commandDeadline = 2 * time.Minute

// abandonedCommands are the processes that have outlasted SIGKILL.
var abandonedCommands abandoned.Calls

// Command runs a program, without a shell, and returns its standard output.
// An error carries its standard error on one line.
func Command(stdin []byte, name string, args ...string) ([]byte, error) {
	if abandonedCommands.AtLimit() {
		return nil, fmt.Errorf("%s: %w", name, errAtLimit)
	}
	ctx, cancel := context.WithTimeout(context.Background(), commandDeadline)
	defer cancel()
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, name, args...)
	cmd.Stdin, cmd.Stderr = bytes.NewReader(stdin), &stderr
	cmd.WaitDelay = callDeadline
	// An orphan must not write behind the back of the next instance.
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}

	type outcome struct {
		stdout []byte
		err    error
	}
	done := make(chan outcome, 1)
	go func() {
		stdout, err := cmd.Output()
		done <- outcome{stdout, err}
	}()
	select {
	case o := <-done:
		if o.err == nil {
			return o.stdout, nil
		}
		if ctx.Err() == nil {
			return nil, fmt.Errorf("%s: %w: %s", name, o.err, strings.Join(strings.Fields(stderr.String()), " "))
		}
	case <-ctx.Done():
		// A process that is stuck in the kernel outlasts SIGKILL, so do not wait for it.
		abandonedCommands.Add(func() { <-done })
	}
	return nil, fmt.Errorf("%s: %w within %v", name, ErrStuck, commandDeadline)
}
