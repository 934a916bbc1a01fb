// Package loop decides when to sync: at once after a quiet spell, spaced out in
// a burst, again after a failure, and in between for the audit and for draining.
package loop

import (
	"context"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/model"
)

// Work is what the loop drives. All its methods run on the loop's goroutine.
type Work interface {
	// Sync writes the pending changes, and with retry also what failed before.
	Sync(retry bool) Outcome
	// Check makes the cheap checks for drift, and starts a round of the deep audit.
	Check() Outcome
	// Investigate follows up the kernel's reports of lost objects, and looks for losses that cannot wait for a Check.
	Investigate() Outcome
	// NeedsVigil reports whether such a loss can happen without a report.
	NeedsVigil() bool
	// Audit takes one short step of the deep audit, and reports whether the round goes on.
	Audit() (more bool, outcome Outcome)
	// Advance does what falls due with time, such as draining and slow starts, for about budget at most.
	Advance(budget time.Duration) Outcome
	// AdvanceDue returns when Advance next has work, or the zero time.
	AdvanceDue() time.Time
}

// Outcome says whether anything is left to retry.
type Outcome uint8

// The outcomes, from best to worst.
const (
	Settled Outcome = iota
	StillFailing
	// NewlyFailing starts the back-off afresh, so that a lasting failure does not slow the retry of a passing one.
	NewlyFailing
)

// Watchdog is told when a step begins and ends.
type Watchdog interface {
	Busy()
	Idle()
}

const (
	firstRetry = 100 * time.Millisecond
	// slice is the longest that background work keeps a change waiting, give or take a few Services.
	slice = 2 * time.Millisecond
	// auditRest is how many times as long as it worked the deep audit then rests.
	auditRest = 1000
	// eagerAudits is how many steps of the audit are taken right after each check, so
	// that a wiped table is noticed, and a small cluster is covered whole.
	eagerAudits = 6
	// investigationGap bounds the cost of a program that keeps deleting what we add.
	investigationGap = 500 * time.Millisecond
	// In a vigil, investigations are vigilGap apart, and rest for vigilRest times as long as they took.
	vigilGap  = time.Second
	vigilRest = 20
)

// Loop runs Work. Any goroutine may call the methods that signal it.
type Loop struct {
	period, minGap                     time.Duration
	changed, disturbed, hinted, nudged chan struct{}

	work    Work
	backOff time.Duration
	eager   int
	// Each is when a step is next due, or zero for never.
	syncAt, retryAt, checkAt, investigateAt, auditAt time.Time
	lastSync, lastInvestigation                      time.Time
	investigationTook                                time.Duration
}

// New returns a loop that repairs drift within period, and leaves minGap between syncs.
func New(period, minGap time.Duration) *Loop {
	newSignal := func() chan struct{} { return make(chan struct{}, 1) }
	return &Loop{period: period, minGap: minGap, changed: newSignal(), disturbed: newSignal(), hinted: newSignal(), nudged: newSignal()}
}

// Changed asks for a sync.
func (l *Loop) Changed() { signal(l.changed) }

// Disturbed asks for an investigation.
func (l *Loop) Disturbed() { signal(l.disturbed) }

// Hint is Disturbed for what is often our own doing. It leaves the look to a vigil, if there is one.
func (l *Loop) Hint() { signal(l.hinted) }

// Nudge says that AdvanceDue may have become earlier.
func (l *Loop) Nudge() { signal(l.nudged) }

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// Run syncs at once, and goes on until ctx ends.
func (l *Loop) Run(ctx context.Context, work Work, watchdog Watchdog) {
	l.work = work
	// Checking twice a period leaves the other half for the repair.
	l.syncAt, l.checkAt = time.Now(), time.Now().Add(l.period/2)
	select {
	case <-l.changed:
	default:
	}
	timer := time.NewTimer(0)
	defer timer.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-l.changed:
			l.scheduleSync()
		case <-l.disturbed:
			l.scheduleInvestigation()
		case <-l.hinted:
			if l.investigateAt.IsZero() {
				l.scheduleInvestigation()
			}
		case <-l.nudged:
		case <-timer.C:
		}
		watchdog.Busy()
		l.step()
		if l.investigateAt.IsZero() && work.NeedsVigil() {
			l.investigateAt = time.Now().Add(max(vigilGap, vigilRest*l.investigationTook))
		}
		watchdog.Idle()
		timer.Reset(time.Until(l.nextDue()))
	}
}

func (l *Loop) scheduleSync() { l.syncAt = later(l.lastSync.Add(l.minGap), time.Now()) }

func (l *Loop) scheduleInvestigation() {
	l.investigateAt = later(l.lastInvestigation.Add(investigationGap), time.Now())
}

// step gives changes the first turn, and then one chore, so that neither starves the other.
func (l *Loop) step() {
	select {
	case <-l.changed:
		l.scheduleSync()
	default:
	}
	if due(l.syncAt) {
		l.syncAt, l.lastSync = time.Time{}, time.Now()
		l.note(l.work.Sync(false))
	}
	switch {
	case due(l.checkAt):
		l.checkAt = time.Now().Add(l.period / 2)
		l.note(l.work.Check())
		l.auditAt, l.eager = time.Now(), eagerAudits
	case due(l.retryAt):
		l.retryAt = time.Time{}
		l.note(l.work.Sync(true))
	case due(l.investigateAt):
		l.lastInvestigation = time.Now()
		l.note(l.work.Investigate())
		l.investigateAt, l.investigationTook = time.Time{}, time.Since(l.lastInvestigation)
	case due(l.auditAt):
		l.audit()
	case due(l.work.AdvanceDue()):
		l.note(l.work.Advance(slice))
	}
}

func (l *Loop) audit() {
	started := time.Now()
	for {
		more, outcome := l.work.Audit()
		l.note(outcome)
		l.eager--
		took := time.Since(started)
		switch {
		case !more:
			l.auditAt = time.Time{}
		case took < slice && len(l.changed) == 0:
			continue
		case l.eager > 0:
			l.auditAt = time.Now()
		default:
			l.auditAt = time.Now().Add(took * auditRest)
		}
		return
	}
}

func (l *Loop) note(outcome Outcome) {
	switch {
	case outcome == Settled:
		l.retryAt, l.backOff = time.Time{}, 0
	case outcome == NewlyFailing && l.backOff != firstRetry || l.retryAt.IsZero():
		if outcome == NewlyFailing {
			l.backOff = 0
		}
		l.backOff = min(max(2*l.backOff, firstRetry), l.period)
		l.retryAt = time.Now().Add(l.backOff)
	}
}

func (l *Loop) nextDue() time.Time {
	return model.Earliest(l.checkAt, l.syncAt, l.retryAt, l.investigateAt, l.auditAt, l.work.AdvanceDue())
}

func due(at time.Time) bool { return !at.IsZero() && !at.After(time.Now()) }

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
