package proxy

import (
	"errors"
	"fmt"
	"slices"

	"k8s.io/klog/v2"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/events"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/kernel/ipset"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/model"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/plan"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/reconcile"
)

// The reasons of Events that are not about a plan. The second is kube-proxy's.
const (
	reasonProgrammingFailed plan.Reason = "ProgrammingFailed"
	reasonHealthPortBusy    plan.Reason = "FailedToStartServiceHealthcheck"
)

// lastingRetries is how often an error must come back to be worth an Event.
const lastingRetries = 3

// Applied is the record of how far one Service is served. Its health-check port, the
// metrics, Events and the commands all follow from it. It is zero for most Services.
type Applied struct {
	// Failure is zero if the kernel has the Service as planned.
	Failure reconcile.Failure

	// These are from its latest plan.
	planProblems []plan.Problem
	check        model.HealthCheck
	noLocal      plan.NoLocal

	// checkErr is why its health-check port could not be opened.
	checkErr error
	// retries counts those of the Failure, and reported says that it has had its Event.
	retries  int
	reported bool
}

// Problems returns all that keeps the Service from being fully served.
func (a Applied) Problems() []plan.Problem {
	problems := slices.Clone(a.planProblems)
	// The family's own status has the error that holds up all Services.
	if err := a.Failure.Err; err != nil && !a.Failure.HeldUp && !a.Failure.Pending {
		problems = append(problems, plan.Problem{Reason: reasonFor(err), Message: err.Error()})
	}
	if a.checkErr != nil {
		problems = append(problems, plan.Problem{Reason: reasonHealthPortBusy, Message: a.checkErr.Error()})
	}
	return problems
}

// healthCheck claims no endpoint while a frontend is not served, so that the load balancer turns to other nodes.
func (a Applied) healthCheck() model.HealthCheck {
	check := a.check
	if len(a.Failure.Unserved) > 0 {
		check.LocalEndpoints = 0
	}
	return check
}

func reasonFor(err error) plan.Reason {
	if errors.Is(err, reconcile.ErrTooManyServices) || errors.Is(err, ipset.ErrFull) {
		return plan.LimitExceeded
	}
	return reasonProgrammingFailed
}

// recordPlan takes a plan that has been handed to the reconciler, and how that went.
func (f *family) recordPlan(p *planned, failure reconcile.Failure) {
	a := f.applied[p.name]
	for _, problem := range p.Problems {
		if !slices.Contains(a.planProblems, problem) {
			f.warn(events.Warning{Service: p.name, Reason: string(problem.Reason), Message: problem.Message, OnEveryNode: true})
		}
	}
	f.noLocal.Internal += p.NoLocal.Internal - a.noLocal.Internal
	f.noLocal.External += p.NoLocal.External - a.noLocal.External
	a.planProblems, a.check, a.noLocal = p.Problems, p.Health, p.NoLocal
	f.store(p.name, f.withFailure(p.name, a, failure))
}

// recordFailures brings the records up to date that have a failure, or had one.
func (f *family) recordFailures(failures map[model.ServiceName]reconcile.Failure, retried bool) {
	for name := range failures {
		f.troubled.Insert(name)
	}
	for _, name := range f.troubled.UnsortedList() {
		a := f.applied[name]
		if retried && a.Failure.Err != nil {
			a.retries++
		}
		f.store(name, f.withFailure(name, a, failures[name]))
	}
}

// withFailure logs a failure as it begins, and raises an Event once it has lasted.
func (f *family) withFailure(name model.ServiceName, a Applied, failure reconcile.Failure) Applied {
	err, isNew := failure.Err, a.Failure.Err == nil || a.Failure.HeldUp || a.Failure.Pending
	if failure.Pending && f.applied[name].healthCheck().LocalEndpoints > 0 {
		// Every node writes the new frontend at the same time, so a load balancer would be left with none.
		failure.Unserved = nil
	}
	if a.Failure = failure; err == nil || failure.HeldUp || failure.Pending {
		a.retries, a.reported = 0, false
		return a
	}
	if isNew {
		f.newlyFailing = true
		klog.ErrorS(err, "Could not program a Service, will try again", "service", name, "family", f.id)
	}
	reason := reasonFor(err)
	if !a.reported && (a.retries >= lastingRetries || reason != reasonProgrammingFailed || errors.Is(err, reconcile.ErrForeign)) {
		a.reported = true
		f.warn(events.Warning{Service: name, Reason: string(reason), Message: f.onThisNode(err)})
	}
	return a
}

// store makes the health-check port answer by a record, and keeps the record unless it has nothing to say.
func (f *family) store(name model.ServiceName, a Applied) {
	if err := f.Ports.Set(name, f.id, a.healthCheck()); err != nil && a.checkErr == nil {
		f.newlyFailing, a.checkErr = true, err
		f.warn(events.Warning{Service: name, Reason: string(reasonHealthPortBusy), Message: f.onThisNode(err)})
	} else {
		a.checkErr = err
	}
	isTroubled := a.Failure.Err != nil || a.checkErr != nil
	if f.troubled.Delete(name); isTroubled {
		f.troubled.Insert(name)
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if isTroubled || len(a.planProblems) > 0 || a.check.Port != 0 || a.noLocal != (plan.NoLocal{}) {
		f.applied[name] = a
	} else {
		delete(f.applied, name)
	}
}

func (f *family) onThisNode(err error) string {
	return fmt.Sprintf("On node %s: %v", f.Settings.NodeName, err)
}

func (f *family) warn(warning events.Warning) {
	klog.ErrorS(nil, "A Service is not fully served", "service", warning.Service, "reason", warning.Reason, "detail", warning.Message)
	warning.UID = f.Tracker.UID(warning.Service)
	f.Warn(warning)
}
