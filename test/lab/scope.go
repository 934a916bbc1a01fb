//go:build lab

package lab

import (
	"fmt"
	"sync/atomic"
	"time"
)

// quiet is a program whose failure is not followed by the kernel's state, which
// takes minutes to list on a large node.
type quiet struct{ *program }

func (quiet) Failed() bool { return false }

// Scope calls f with a T of its own, and then runs that T's clean-ups. It
// reports whether both passed.
func Scope(name string, f func(T)) bool {
	p := &program{name: name}
	p.run(func() { f(quiet{p}) })
	p.cleanUp()
	return !p.Failed()
}

var witnessesMade atomic.Uint32

// Witness tells when the kernel has freed a namespace, which it does lazily.
// It is a link whose peer is in there.
type Witness struct{ link string }

// Witness returns a witness of the namespace's end.
func (ns *Namespace) Witness(t T) Witness {
	t.Helper()
	w := Witness{fmt.Sprint("witness", witnessesMade.Add(1))}
	firstNamespace.connect(t, w.link, ns, "witness")
	return w
}

// AwaitFreed waits until the namespace and all its tables are gone.
func (w Witness) AwaitFreed(t T, limit time.Duration) {
	t.Helper()
	w.awaitUnlinked(t, limit)
	// Links go before tables. But one worker frees all namespaces, so once a
	// later one has lost its links, the earlier one is done.
	var later Witness
	if !Scope("witness", func(t T) { later = newNamespace(t).Witness(t) }) {
		t.Fatalf("cannot tell whether a namespace is gone")
	}
	later.awaitUnlinked(t, limit)
}

func (w Witness) awaitUnlinked(t T, limit time.Duration) {
	t.Helper()
	must(t, poll(limit, func() error {
		if _, err := firstNamespace.Netlink.LinkByName(w.link); err == nil {
			return fmt.Errorf("something still holds it after %v", limit)
		}
		return nil
	}), "waiting for a namespace to be freed")
}
