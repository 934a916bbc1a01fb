package proxy

import (
	"maps"
	"slices"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/metrics"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/model"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/plan"
)

// This file serves readers beside the sync loop. They never wait for the loop,
// so they get an answer from one that is stuck, and it never waits for them.

// Status is one family's state, as of the loop's latest step.
type Status struct {
	Family model.Family
	// LastSync is zero until the first has succeeded.
	LastSync time.Time
	// Err is why the latest pass failed. The family may be InSync all the same, if no Service is the worse for it.
	Err                      error
	InSync                   bool
	VirtualServers, Draining int
	// Problems has the Services that are not fully served.
	Problems map[model.ServiceName][]plan.Problem
}

func (f *family) publish() {
	virtualServers, draining := f.dataplane.Counts()
	metrics.SetState(f.id, virtualServers, draining, len(f.failures))
	failures := map[model.ServiceName][]plan.Problem{}
	for name, err := range f.dataplane.Failures() {
		failures[name] = append(failures[name], plan.Problem{Reason: reasonFor(err), Message: err.Error()})
	}
	for name, unbound := range f.unboundChecks {
		failures[name] = append(failures[name], plan.Problem{Reason: reasonHealthPortBusy, Message: unbound.err.Error()})
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.status = Status{
		Family: f.id, LastSync: f.status.LastSync, Err: f.err, InSync: f.inSync(),
		VirtualServers: virtualServers, Draining: draining, Problems: failures,
	}
}

// Status returns the state of each family that is served.
func (p *Proxy) Status() []Status {
	all := make([]Status, len(p.families))
	for i, f := range p.families {
		f.mu.Lock()
		all[i] = f.status
		all[i].Problems = maps.Clone(f.problems)
		for name, failures := range f.status.Problems {
			all[i].Problems[name] = slices.Concat(f.problems[name], failures)
		}
		f.mu.Unlock()
	}
	return all
}

// AwaitChanges gives the changes that are on their way the time to be written. A stuck loop delays it by seconds only.
func (p *Proxy) AwaitChanges() {
	const longestWait, writing = 10 * time.Second, time.Second
	began := time.Now()
	waits := func(s Status) bool { return p.Tracker.Waiting(s.Family) && s.LastSync.Before(began) }
	for time.Since(began) < longestWait && slices.ContainsFunc(p.Status(), waits) {
		time.Sleep(100 * time.Millisecond)
	}
	time.Sleep(writing)
}

// Problems returns one Service's part of a family's Status.
func (p *Proxy) Problems(name model.ServiceName, id model.Family) []plan.Problem {
	f := p.family(id)
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Concat(f.problems[name], f.status.Problems[name])
}

// Ramps returns what a Service's latest plan has handed on, or nil.
func (p *Proxy) Ramps(name model.ServiceName, id model.Family) *plan.Ramps {
	f := p.family(id)
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.ramps[name]
}

// Diverts returns those that a family has in the kernel.
func (p *Proxy) Diverts(id model.Family) *model.Diverts { return p.family(id).dataplane.Diverts() }

// family returns one that is served.
func (p *Proxy) family(id model.Family) *family {
	return p.families[slices.IndexFunc(p.families, func(f *family) bool { return f.id == id })]
}
