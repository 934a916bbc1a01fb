package proxy

import (
	"errors"
	"sync"
	"time"

	"k8s.io/klog/v2"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/cluster/tracker"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/dataplane"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/loop"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/metrics"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/model"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/plan"
)

// family is the pipeline of one IP family. A change in one does no work in the other.
type family struct {
	*Options
	id        model.Family
	dataplane *dataplane.Dataplane

	// planned is set once every Service has been handed to the dataplane, and
	// serving once they have been written.
	planned, serving bool
	// err is why the family as a whole is not in sync.
	err          error
	newlyFailing bool
	// triggers are the times of endpoint changes that are not written yet.
	triggers []time.Time

	// These have only the Services that there is something to say about.
	failures      map[model.ServiceName]*failure
	unboundChecks map[model.ServiceName]unboundCheck
	noLocal       map[model.ServiceName]plan.NoLocal
	noLocalTotal  plan.NoLocal
	// rising says when a Service's weights next rise, and rampsDue when the first does.
	rising   map[model.ServiceName]time.Time
	rampsDue time.Time

	// mu guards what other goroutines read. The loop alone writes it, and reads it without the lock.
	mu       sync.Mutex
	status   Status
	problems map[model.ServiceName][]plan.Problem
	ramps    map[model.ServiceName]*plan.Ramps
}

func newFamily(options *Options, kernel Kernel) *family {
	f := &family{
		Options: options, id: kernel.Family,
		problems: map[model.ServiceName][]plan.Problem{}, failures: map[model.ServiceName]*failure{},
		unboundChecks: map[model.ServiceName]unboundCheck{}, noLocal: map[model.ServiceName]plan.NoLocal{},
		rising: map[model.ServiceName]time.Time{}, ramps: map[model.ServiceName]*plan.Ramps{}, status: Status{Family: kernel.Family},
	}
	f.dataplane = dataplane.New(kernel.Kernel, f, options.Now)
	if kernel.Inheritance != nil {
		f.dataplane.Inherit(*kernel.Inheritance)
	}
	return f
}

// planned is a Service's plan on its way to the kernel.
type planned struct {
	name model.ServiceName
	plan.Plan
}

func (f *family) sync(retry bool) {
	changed := !f.planned || f.Tracker.Waiting(f.id)
	if !changed && (!retry || !f.failing()) {
		return
	}
	started := f.Now()
	var plans []planned
	if changed {
		plans = f.plan()
	}
	if retry {
		f.dataplane.Retry()
		for name, unbound := range f.unboundChecks {
			f.serveHealthCheck(name, unbound.check)
		}
	}
	f.settle(f.dataplane.Apply(), retry)
	for i := range plans {
		f.announce(&plans[i])
	}
	f.publish()
	metrics.SetNoLocalEndpoints(f.id, f.noLocalTotal.Internal, f.noLocalTotal.External)
	if f.inSync() {
		f.synced(started)
		klog.V(2).InfoS("Synced", "family", f.id, "services", len(plans), "took", f.Now().Sub(started))
	}
}

// plan hands every changed Service to the dataplane.
func (f *family) plan() (plans []planned) {
	// If this fails, so will the sync, which reports it.
	_ = f.dataplane.ReadDiverts()
	f.Tracker.Take(f.id, func(changes tracker.Changes) {
		node := plan.NewNode(&f.Settings, f.id, changes.Node, changes.Addresses)
		f.dataplane.SetNode(node.Rules())
		f.triggers = append(f.triggers, changes.Triggers...)
		plans = make([]planned, len(changes.Services))
		now := f.Now()
		for i, change := range changes.Services {
			in := plan.Input{Service: change.Service, Slices: change.Slices, Claims: changes.Claims, Ramps: f.ramps[change.Name], Now: now, Diverts: f.dataplane.Diverts()}
			plans[i] = planned{change.Name, node.Service(in)}
			f.keepRamps(change.Name, plans[i].Ramps)
		}
	})
	for _, urgent := range []bool{true, false} {
		for i := range plans {
			if plan.Urgent(plans[i].name) == urgent {
				f.dataplane.Want(plans[i].name, plans[i].Wanted)
			}
		}
	}
	f.planned = true
	return plans
}

func (f *family) check() {
	started := f.Now()
	f.settle(f.dataplane.Check(), false)
	// Alerts on the time of the last sync expect it to advance each period.
	if f.inSync() {
		f.synced(started)
	}
}

// auditing pauses the round while the family fails as a whole, which each step would only find again.
func (f *family) auditing() bool { return f.inSync() && f.dataplane.Auditing() }

func (f *family) audit() {
	if f.auditing() {
		f.settle(f.dataplane.Audit(), false)
	}
}

// inSync overlooks what harms no Service: an object that the kernel will not
// delete, and a family that fails but has nothing to serve.
func (f *family) inSync() bool {
	if f.err == nil || errors.Is(f.err, dataplane.ErrLeftOver) {
		return true
	}
	virtualServers, _ := f.dataplane.Counts()
	return virtualServers == 0
}

func (f *family) synced(started time.Time) {
	now := f.Now()
	metrics.Synced(f.id, now.Sub(started))
	for _, trigger := range f.triggers {
		metrics.Programmed(f.id, now.Sub(trigger))
	}
	f.triggers = nil
	f.mu.Lock()
	f.status.LastSync = now
	f.mu.Unlock()
	f.Monitor.Synced(f.id)
	if f.Tracker.Waiting(f.id) {
		f.Monitor.Queued(f.id)
	}
	if !f.serving && f.err == nil {
		f.serving = true
		virtualServers, _ := f.dataplane.Counts()
		klog.InfoS("Serving", "family", f.id, "virtualServers", virtualServers)
	}
}

// settle records the outcome of a pass over the kernel.
func (f *family) settle(err error, retried bool) {
	if err != nil {
		klog.ErrorS(err, "Sync failed, will try again", "family", f.id)
		f.newlyFailing = f.newlyFailing || f.err == nil
	}
	f.err = err
	f.reportFailures(retried)
	f.publish()
}

func (f *family) failing() bool { return f.err != nil || len(f.failures)+len(f.unboundChecks) > 0 }

// outcome reports each new failure once.
func (f *family) outcome() loop.Outcome {
	newly := f.newlyFailing
	f.newlyFailing = false
	switch {
	case !f.failing():
		return loop.Settled
	case newly:
		return loop.NewlyFailing
	}
	return loop.StillFailing
}

// Wrote implements dataplane.Observer.
func (f *family) Wrote(kind model.Kind, repair bool) {
	metrics.Wrote(f.id, kind, repair)
}

// RulesFailed implements dataplane.Observer.
func (f *family) RulesFailed() { metrics.RestoreFailed(f.id) }
