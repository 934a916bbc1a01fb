//go:build lab

package lab

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"
)

// Check says what must happen when a client dials some frontends. Start one
// with From, and run it with Expect or Verify.
type Check struct {
	client    *Host
	frontends Frontends

	// Either failure or backends is set.
	failure  error
	backends []*Host
	// sources holds, by backend name, the host whose address it must see.
	sources map[string]*Host
	port    uint16
	probes  int
}

// From starts a Check with its client.
func From(client Party) Check { return Check{client: client.host()} }

// To names the frontends. The check must hold for each of them.
func (c Check) To(frontends ...Frontends) Check {
	c.frontends = slices.Concat(frontends...)
	return c
}

// Reaches wants every probe answered by one of these backends, and each of
// them to answer some.
func (c Check) Reaches(backends ...Party) Check {
	c.backends = nil
	for _, b := range backends {
		c.backends = append(c.backends, b.host())
	}
	return c
}

// Showing wants all backends to see an address of source. A node as the source
// of someone else's traffic means masquerade.
func (c Check) Showing(source Party) Check {
	for _, b := range c.backends {
		c = c.ShowingTo(b, source)
	}
	return c
}

// ShowingTo is Showing for one backend.
func (c Check) ShowingTo(backend, source Party) Check {
	sources := map[string]*Host{}
	maps.Copy(sources, c.sources)
	sources[backend.host().Name] = source.host()
	c.sources = sources
	return c
}

// OnPort wants the backends to be reached on this port.
func (c Check) OnPort(port uint16) Check {
	c.port = port
	return c
}

// Probes sets the least number of probes for each frontend. The default of 6
// finds one unwanted backend among a few that take turns.
func (c Check) Probes(n int) Check {
	c.probes = n
	return c
}

// IsRefused wants a reset or an ICMP port unreachable.
func (c Check) IsRefused() Check {
	c.failure = ErrRefused
	return c
}

// IsDropped wants silence.
func (c Check) IsDropped() Check {
	c.failure = ErrDropped
	return c
}

// Expect waits until each check holds, and ends the test if one never does.
// Silence proves nothing while a proxy may still be writing, so for a drop use
// Sync and Verify.
func Expect(t T, checks ...Check) {
	t.Helper()
	err := runChecks(checks, func(c Check, to Frontend) error {
		// A probe that is sent too early is lost: give up on it soon at first.
		wait := 250 * time.Millisecond
		return poll(Patience, func() error {
			wait = min(2*wait, retryWait)
			return c.try(to, wait)
		})
	})
	if err != nil {
		t.Fatalf("still after %v:\n%v", Patience, err)
	}
}

// Verify wants each check to hold at the first attempt. Call Sync before it.
func Verify(t T, checks ...Check) {
	t.Helper()
	if err := Try(checks...); err != nil {
		t.Fatalf("\n%v", err)
	}
}

// Try is Verify for callers that handle the error themselves.
func Try(checks ...Check) error {
	return runChecks(checks, func(c Check, to Frontend) error { return c.try(to, answerWait) })
}

// runChecks probes different frontends at the same time, and waits for all
// drops together. Checks of one frontend take turns, so that they do not
// disturb each other's round robin.
func runChecks(checks []Check, run func(Check, Frontend) error) error {
	var (
		wg       sync.WaitGroup
		mu       sync.Mutex
		problems []error
		queues   = map[Frontend][]Check{}
	)
	runOne := func(c Check, to Frontend) {
		if err := run(c, to); err != nil {
			mu.Lock()
			defer mu.Unlock()
			problems = append(problems, fmt.Errorf("%s to %s: %w", c.client, to, err))
		}
	}
	for _, c := range checks {
		if len(c.frontends) == 0 || (c.failure == nil) == (len(c.backends) == 0) {
			return fmt.Errorf("a check from %s needs frontends and exactly one outcome", c.client)
		}
	}
	for _, c := range checks {
		for _, to := range c.frontends {
			if c.failure != nil {
				wg.Go(func() { runOne(c, to) })
			} else {
				queues[to] = append(queues[to], c)
			}
		}
	}
	for to, queue := range queues {
		wg.Go(func() {
			for _, c := range queue {
				runOne(c, to)
			}
		})
	}
	wg.Wait()
	return errors.Join(problems...)
}

func (c Check) try(to Frontend, wait time.Duration) error {
	if c.failure == nil {
		return c.tryBackends(to, wait)
	}
	if errors.Is(c.failure, ErrDropped) {
		wait = dropWait
	}
	answer, err := c.client.probe(to, wait)
	if errors.Is(err, c.failure) {
		return nil
	}
	return fmt.Errorf("want %s, got %s", describe(Answer{}, c.failure), describe(answer, err))
}

// maxProbes is enough for a proxy that picks at random to pick each backend.
const maxProbes = 100

func (c Check) tryBackends(to Frontend, wait time.Duration) error {
	least := cmp.Or(c.probes, 6)
	seen := map[string]int{}
	for n := 0; n < least || len(seen) < len(c.backends); n++ {
		if n >= max(least, maxProbes) {
			return fmt.Errorf("want all of %v, got only %v", c.backends, seen)
		}
		answer, err := c.client.probe(to, wait)
		if err != nil || !slices.ContainsFunc(c.backends, func(b *Host) bool { return b.Name == answer.Backend }) {
			return fmt.Errorf("want %v, but probe %d got %s", c.backends, n+1, describe(answer, err))
		}
		if source := c.sources[answer.Backend]; source != nil && !source.Owns(answer.Source.Addr()) {
			return fmt.Errorf("want the source to be %s, but %s", source, answer)
		}
		if c.port != 0 && answer.Port != c.port {
			return fmt.Errorf("want port %d, but %s", c.port, answer)
		}
		seen[answer.Backend]++
	}
	return nil
}

func describe(answer Answer, err error) string {
	switch {
	case err == nil:
		return "an answer: " + answer.String()
	case errors.Is(err, ErrRefused):
		return "a refusal"
	case errors.Is(err, ErrDropped):
		return "silence"
	}
	return "an error: " + err.Error()
}
