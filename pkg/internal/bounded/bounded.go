// Package bounded makes calls into the kernel libraries safe for a loop that
// must never stop: they can neither hang it nor panic it.
package bounded

import (
	"errors"
	"fmt"
	"syscall"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/internal/abandoned"
)

// ErrStuck reports a call that was abandoned at its deadline, or not made because earlier ones still hang.
var ErrStuck = errors.New("no answer")

var errAtLimit = fmt.Errorf("%w to %d earlier calls, so this one was not made", ErrStuck, abandoned.Limit)

// abandonedRuns are the calls of Run, which belong to no Conn.
var abandonedRuns abandoned.Calls

// callDeadline is long enough for a dump of a very large table on a busy node.
const callDeadline = 30 * time.Second

// Conn is a library handle that is opened on first use and replaced when it
// misbehaves. It serves one goroutine at a time.
type Conn[Handle any] struct {
	Open  func() (Handle, error)
	Close func(Handle)

	handle    Handle
	worker    *worker
	abandoned abandoned.Calls
}

// Do is Call for a function without a result.
func (c *Conn[Handle]) Do(call func(Handle) error) error {
	_, err := Call(c, func(handle Handle) (struct{}, error) { return struct{}{}, call(handle) })
	return err
}

// Call runs call with the handle, under Run's protection.
func Call[Handle any, Result any](c *Conn[Handle], call func(Handle) (Result, error)) (Result, error) {
	if c.worker == nil {
		handle, err := runOnce(&c.abandoned, c.Open, c.Close)
		if err != nil {
			var none Result
			return none, err
		}
		c.handle, c.worker = handle, startWorker(&c.abandoned)
	}
	handle := c.handle
	result, err := runOn(c.worker, func() (Result, error) { return call(handle) }, nil)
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
	return runOnce(&abandonedRuns, call, nil)
}

func runOnce[Result any](left *abandoned.Calls, call func() (Result, error), discard func(Result)) (Result, error) {
	w := startWorker(left)
	defer close(w.calls)
	return runOn(w, call, discard)
}

// worker is a goroutine that can be abandoned. A Conn keeps its own, since a new
// one for each call must grow its stack each time. Closing calls ends it.
type worker struct {
	calls     chan func() error
	outcomes  chan error
	deadline  *time.Timer
	abandoned *abandoned.Calls
}

func startWorker(left *abandoned.Calls) *worker {
	calls, outcomes := make(chan func() error, 1), make(chan error, 1)
	go func() {
		for call := range calls {
			outcomes <- withoutPanic(call)
		}
	}()
	return &worker{calls, outcomes, time.NewTimer(callDeadline), left}
}

func withoutPanic(call func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("a library panicked: %v", cause)
		}
	}()
	return call()
}

// runOn hands a result that comes after the deadline to discard, unless that is nil.
func runOn[Result any](w *worker, call func() (Result, error), discard func(Result)) (Result, error) {
	var result, none Result
	if w.abandoned.AtLimit() {
		return none, errAtLimit
	}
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
		w.abandoned.Add(func() {
			if err := <-w.outcomes; err == nil && discard != nil {
				discard(result)
			}
		})
		return none, fmt.Errorf("%w within %v", ErrStuck, callDeadline)
	}
}

// Each makes one call for each item, and returns the outcome of each. After one that is stuck it makes no more.
func Each[Handle, Item any](c *Conn[Handle], items []Item, call func(Handle, Item) error) []error {
	outcomes := make([]error, len(items))
	for i, item := range items {
		if i > 0 && errors.Is(outcomes[i-1], ErrStuck) {
			outcomes[i] = outcomes[i-1]
		} else {
			outcomes[i] = c.Do(func(handle Handle) error { return call(handle, item) })
		}
	}
	return outcomes
}
