// Package abandoned counts the calls that were given up at their deadline and
// have not ended since. A call that hangs in the kernel cannot be stopped, and
// keeps a thread and a socket, or a process, so only a few may be left behind.
package abandoned

import "sync/atomic"

// Limit is how many abandoned calls one caller may have.
const Limit = 3

// callersAtLimit counts across the whole process.
var callersAtLimit atomic.Int32

// Calls are those of one caller, so that one facility that hangs does not stop
// the calls to another. The zero value has none. It is safe for concurrent use.
type Calls struct {
	running atomic.Int32
}

// AtLimit reports whether the caller must wait for a call to end before it makes another.
func (c *Calls) AtLimit() bool { return c.running.Load() >= Limit }

// Add counts a call until awaitEnd, which it runs in the background, has returned.
func (c *Calls) Add(awaitEnd func()) {
	if c.running.Add(1) == Limit {
		callersAtLimit.Add(1)
	}
	go func() {
		awaitEnd()
		if c.running.Add(-1) == Limit-1 {
			callersAtLimit.Add(-1)
		}
	}()
}

// AnyAtLimit reports whether some caller in this process can make no more calls.
func AnyAtLimit() bool { return callersAtLimit.Load() > 0 }
