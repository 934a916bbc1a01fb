//go:build lab

package lab

import (
	"errors"
	"fmt"
	"io"
	"time"

	"golang.org/x/sys/unix"
)

// HangUp sends a TCP connection's FIN, and wants the backend's in return.
func (c *Conn) HangUp() error {
	raw, err := c.socket.SyscallConn()
	if err != nil {
		return err
	}
	var shutErr error
	err = raw.Control(func(fd uintptr) { shutErr = unix.Shutdown(int(fd), unix.SHUT_WR) })
	if err = errors.Join(err, shutErr, c.socket.SetReadDeadline(time.Now().Add(answerWait))); err != nil {
		return err
	}
	if _, err = io.Copy(io.Discard, c.reader); err != nil {
		return fmt.Errorf("waiting for %s to close: %w", c.Answer.Backend, err)
	}
	return nil
}
