// Package bounded makes calls into the kernel libraries safe for a loop that
// must never stop: they can neither hang it nor panic it.
package bounded

import (
	"errors"
	"fmt"
	"syscall"
	"time"
)

// ErrStuck reports a call that was abandoned at its deadline.
var ErrStuck = errors.New("no answer")

// Deadline is long enough for a dump of a very large table on a busy node.
const Deadline = 30 * time.Second

// Conn is a library handle that is opened on first use and replaced when it
// misbehaves. It serves one goroutine at a time.
type Conn[Handle comparable] struct {
	Open  func() (Handle, error)
	Close func(Handle)

	handle Handle
}

// Do is Call for a function without a result.
func (c *Conn[Handle]) Do(call func(Handle) error) error {
	_, err := Call(c, func(handle Handle) (struct{}, error) { return struct{}{}, call(handle) })
	return err
}

// Call runs call with the handle, under Run's protection.
func Call[Handle comparable, Result any](c *Conn[Handle], call func(Handle) (Result, error)) (Result, error) {
	var closed Handle
	if c.handle == closed {
		handle, err := Run(c.Open)
		if err != nil {
			var none Result
			return none, err
		}
		c.handle = handle
	}
	handle := c.handle
	result, err := Run(func() (Result, error) { return call(handle) })
	// Anything but the kernel's own verdict may leave a reply unread, or a reader behind.
	if errno, isVerdict := errors.AsType[syscall.Errno](err); err != nil && (!isVerdict || errno == syscall.EBUSY || errno == syscall.ENOBUFS) {
		c.handle = closed
		go c.Close(handle)
	}
	return result, err
}

// Run returns call's result, its panic as an error, or ErrStuck at the Deadline.
func Run[Result any](call func() (Result, error)) (Result, error) {
	type outcome struct {
		result Result
		err    error
	}
	done := make(chan outcome, 1)
	go func() {
		defer func() {
			if cause := recover(); cause != nil {
				done <- outcome{err: fmt.Errorf("a library panicked: %v", cause)}
			}
		}()
		result, err := call()
		done <- outcome{result, err}
	}()
	timer := time.NewTimer(Deadline)
	defer timer.Stop()
	select {
	case o := <-done:
		return o.result, o.err
	case <-timer.C:
		var none Result
		return none, fmt.Errorf("%w within %v", ErrStuck, Deadline)
	}
}
