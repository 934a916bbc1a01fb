package proxy

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"k8s.io/klog/v2"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/dataplane"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/events"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/kernel/ipset"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/model"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/plan"
)

// The reasons of Events that are not about a plan. The second is kube-proxy's.
const (
	reasonProgrammingFailed plan.Reason = "ProgrammingFailed"
	reasonHealthPortBusy    plan.Reason = "FailedToStartServiceHealthcheck"
)

// lastingRetries is how often an error must come back to be worth an Event.
const lastingRetries = 3

// failure is a Service that the kernel does not have as planned.
type failure struct {
	retries  int
	reported bool
}

// unboundCheck is a health-check port that could not be opened.
type unboundCheck struct {
	check model.HealthCheck
	err   error
}

// announce tells the outside about a plan that has been written.
func (f *family) announce(p *planned) {
	f.serveHealthCheck(p.name, p.Health)

	previous := f.noLocal[p.name]
	f.noLocalTotal.Internal += p.NoLocal.Internal - previous.Internal
	f.noLocalTotal.External += p.NoLocal.External - previous.External
	if p.NoLocal != (plan.NoLocal{}) {
		f.noLocal[p.name] = p.NoLocal
	} else {
		delete(f.noLocal, p.name)
	}

	for _, problem := range p.Problems {
		if !slices.Contains(f.problems[p.name], problem) {
			f.warn(events.Warning{Service: p.name, Reason: string(problem.Reason), Message: problem.Message, OnEveryNode: true})
		}
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(p.Problems) > 0 {
		f.problems[p.name] = p.Problems
	} else {
		delete(f.problems, p.name)
	}
}

func (f *family) serveHealthCheck(name model.ServiceName, check model.HealthCheck) {
	err := f.Ports.Set(name, f.id, check)
	if err == nil {
		delete(f.unboundChecks, name)
		return
	}
	if _, known := f.unboundChecks[name]; !known {
		f.newlyFailing = true
		f.warn(events.Warning{Service: name, Reason: string(reasonHealthPortBusy), Message: f.onThisNode(err)})
	}
	f.unboundChecks[name] = unboundCheck{check, err}
}

// reportFailures logs each failure as it begins, and raises an Event once it has lasted.
func (f *family) reportFailures(retried bool) {
	failures := f.dataplane.Failures()
	maps.DeleteFunc(f.failures, func(name model.ServiceName, _ *failure) bool { return failures[name] == nil })
	for name, err := range failures {
		state := f.failures[name]
		if state == nil {
			state = &failure{}
			f.failures[name], f.newlyFailing = state, true
			klog.ErrorS(err, "Could not program a Service, will try again", "service", name, "family", f.id)
		} else if retried {
			state.retries++
		}
		reason := reasonFor(err)
		if !state.reported && (state.retries >= lastingRetries || reason != reasonProgrammingFailed || errors.Is(err, dataplane.ErrForeign)) {
			state.reported = true
			f.warn(events.Warning{Service: name, Reason: string(reason), Message: f.onThisNode(err)})
		}
	}
}

func reasonFor(err error) plan.Reason {
	if errors.Is(err, dataplane.ErrTooManyServices) || errors.Is(err, ipset.ErrFull) {
		return plan.LimitExceeded
	}
	return reasonProgrammingFailed
}

func (f *family) onThisNode(err error) string {
	return fmt.Sprintf("On node %s: %v", f.Settings.NodeName, err)
}

func (f *family) warn(warning events.Warning) {
	klog.ErrorS(nil, "A Service is not fully served", "service", warning.Service, "reason", warning.Reason, "detail", warning.Message)
	warning.UID = f.Tracker.UID(warning.Service)
	f.Warn(warning)
}
