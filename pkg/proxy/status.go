package proxy

import (
	"cmp"
	"maps"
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
	// Err is why the family as a whole is not in sync.
	Err                      error
	VirtualServers, Draining int
	// Failures are this node's, and Problems those of the Services themselves.
	Failures map[model.ServiceName]error
	Problems map[model.ServiceName][]plan.Problem
}

func (f *family) publish() {
	virtualServers, draining := f.dataplane.Counts()
	metrics.SetState(f.id, virtualServers, draining, len(f.failures))
	failures := f.dataplane.Failures()
	for name, unbound := range f.unboundChecks {
		failures[name] = cmp.Or(failures[name], unbound.err)
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.status.Err, f.status.VirtualServers, f.status.Draining, f.status.Failures = f.err, virtualServers, draining, failures
}

// Status returns the state of each family that is served.
func (p *Proxy) Status() []Status {
	all := make([]Status, len(p.families))
	for i, f := range p.families {
		f.mu.Lock()
		all[i] = f.status
		all[i].Problems = maps.Clone(f.problems)
		f.mu.Unlock()
	}
	return all
}

// Ramps returns what a Service's latest plan has handed on, or nil.
func (p *Proxy) Ramps(name model.ServiceName, id model.Family) *plan.Ramps {
	for _, f := range p.families {
		if f.id == id {
			f.mu.Lock()
			defer f.mu.Unlock()
			return f.ramps[name]
		}
	}
	return nil
}
