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

// callDeadline is long enough for a dump of a very large table on a busy node.
const callDeadline = 30 * time.Second

// Conn is a library handle that is opened on first use and replaced when it
// misbehaves. It serves one goroutine at a time.
type Conn[Handle any] struct {
	Open  func() (Handle, error)
	Close func(Handle)

	handle Handle
	worker *worker
}

// Do is Call for a function without a result.
func (c *Conn[Handle]) Do(call func(Handle) error) error {
	_, err := Call(c, func(handle Handle) (struct{}, error) { return struct{}{}, call(handle) })
	return err
}

// Call runs call with the handle, under Run's protection.
func Call[Handle any, Result any](c *Conn[Handle], call func(Handle) (Result, error)) (Result, error) {
	if c.worker == nil {
		handle, err := Run(c.Open)
		if err != nil {
			var none Result
			return none, err
		}
		c.handle, c.worker = handle, startWorker()
	}
	handle := c.handle
	result, err := runOn(c.worker, func() (Result, error) { return call(handle) })
	// Anything but the kernel's own verdict may leave a reply unread, or a reader behind.
	// EBUSY is a verdict, but says that this socket is in the middle of a dump.
	if errno, isVerdict := errors.AsType[syscall.Errno](err); err != nil && (!isVerdict || errno == syscall.EBUSY || errno == syscall.ENOBUFS) {
		c.Reset()
	}
	return result, err
}

// Reset closes the handle. The next call opens another.
func (c *Conn[Handle]) Reset() {
	if c.worker != nil {
		close(c.worker.calls)
		c.worker = nil
		go c.Close(c.handle)
	}
}

// Run returns call's result, its panic as an error, or ErrStuck at the callDeadline.
func Run[Result any](call func() (Result, error)) (Result, error) {
	w := startWorker()
	defer close(w.calls)
	return runOn(w, call)
}

// worker is a goroutine that can be abandoned. A Conn keeps its own, since a new
// one for each call must grow its stack each time. Closing calls ends it.
type worker struct {
	calls    chan func() error
	outcomes chan error
	deadline *time.Timer
}

func startWorker() *worker {
	calls, outcomes := make(chan func() error, 1), make(chan error, 1)
	go func() {
		for call := range calls {
			outcomes <- withoutPanic(call)
		}
	}()
	return &worker{calls, outcomes, time.NewTimer(callDeadline)}
}

func withoutPanic(call func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("a library panicked: %v", cause)
		}
	}()
	return call()
}

func runOn[Result any](w *worker, call func() (Result, error)) (Result, error) {
	var result Result
	w.deadline.Reset(callDeadline)
	defer w.deadline.Stop()
	w.calls <- func() (err error) {
		result, err = call()
		return err
	}
	select {
	case err := <-w.outcomes:
		return result, err
	case <-w.deadline.C:
		var none Result
		return none, fmt.Errorf("%w within %v", ErrStuck, callDeadline)
	}
}
