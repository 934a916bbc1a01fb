package loop

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

// recorder notes when each step ran, on the test's own clock.
type recorder struct {
	started  time.Time
	at       map[string][]time.Duration
	outcome  Outcome
	services int
	left     int
	drainDue time.Time
	// reported says that every loss is, so that no vigil is needed.
	reported bool
}

func (r *recorder) note(step string) Outcome {
	r.at[step] = append(r.at[step], time.Since(r.started))
	outcome := r.outcome
	r.outcome = min(outcome, StillFailing)
	return outcome
}

func (r *recorder) Sync(retry bool) Outcome {
	return r.note(map[bool]string{false: "sync", true: "retry"}[retry])
}

func (r *recorder) Check() Outcome {
	if r.left == 0 {
		r.left = r.services
	}
	return r.note("check")
}

func (r *recorder) Audit() (bool, Outcome) {
	if r.left > 0 {
		r.left--
		time.Sleep(time.Millisecond)
	}
	return r.left > 0, r.note("audit")
}

func (r *recorder) Advance(time.Duration) Outcome {
	r.drainDue = time.Time{}
	return r.note("drain")
}

func (r *recorder) Investigate() Outcome  { return r.note("investigate") }
func (r *recorder) AdvanceDue() time.Time { return r.drainDue }
func (r *recorder) NeedsVigil() bool      { return !r.reported }
func (r *recorder) Busy()                 {}
func (r *recorder) Idle()                 {}

// run drives a loop with a period of 30 s and a least gap of 1 s, while script plays.
func run(t *testing.T, r *recorder, script func(*Loop)) {
	synctest.Test(t, func(t *testing.T) {
		ctx, stop := context.WithCancel(t.Context())
		r.started, r.at = time.Now(), map[string][]time.Duration{}
		l := New(30*time.Second, time.Second)
		go l.Run(ctx, r, r)
		script(l)
		stop()
		time.Sleep(time.Second)
	})
}

func (r *recorder) want(t *testing.T, step string, milliseconds ...int) {
	t.Helper()
	var times []time.Duration
	for _, count := range milliseconds {
		times = append(times, time.Duration(count)*time.Millisecond)
	}
	if !slices.Equal(r.at[step], times) {
		t.Errorf("%s ran at %v, want %v", step, r.at[step], times)
	}
}

func TestFirstChangeIsWrittenAtOnceAndABurstIsSpacedOut(t *testing.T) {
	r := &recorder{}
	run(t, r, func(l *Loop) {
		time.Sleep(5 * time.Second)
		for range 5 {
			l.Changed()
			time.Sleep(300 * time.Millisecond)
		}
		time.Sleep(25 * time.Second)
	})
	r.want(t, "sync", 0, 5000, 6000, 7000)
	r.want(t, "check", 15000, 30000)
	r.want(t, "retry")
}

func TestRetriesBackOffUpToThePeriod(t *testing.T) {
	r := &recorder{outcome: NewlyFailing}
	run(t, r, func(*Loop) { time.Sleep(2 * time.Minute) })
	r.want(t, "retry", 100, 300, 700, 1500, 3100, 6300, 12700, 25500, 51100, 81100, 111100)
}

// turning changes the outcome of the steps that begin after a delay.
type turning struct {
	*recorder
	after   time.Duration
	outcome Outcome
	done    bool
}

func (l *turning) Sync(retry bool) Outcome {
	if !l.done && time.Since(l.started) >= l.after {
		l.recorder.outcome, l.done = l.outcome, true
	}
	return l.recorder.Sync(retry)
}

func TestANewFailureStartsTheBackOffAfreshAndSuccessEndsIt(t *testing.T) {
	for outcome, retries := range map[Outcome][]int{
		NewlyFailing: {100, 300, 700, 1500, 2100, 2300, 2700},
		Settled:      {100, 300, 700, 1500},
	} {
		r := &recorder{outcome: NewlyFailing, at: map[string][]time.Duration{}}
		synctest.Test(t, func(t *testing.T) {
			r.started = time.Now()
			l := New(30*time.Second, 0)
			go l.Run(t.Context(), &turning{recorder: r, after: 2 * time.Second, outcome: outcome}, r)
			time.Sleep(2 * time.Second)
			l.Changed()
			time.Sleep(1400 * time.Millisecond)
		})
		r.want(t, "retry", retries...)
	}
}

func TestDeepAuditTakesLittleOfTheTimeAndYieldsToChanges(t *testing.T) {
	r := &recorder{services: 100_000}
	run(t, r, func(l *Loop) {
		time.Sleep(15*time.Second + 3500*time.Microsecond)
		l.Changed()
		time.Sleep(10 * time.Minute)
	})
	r.want(t, "sync", 0, 15004)
	if share := float64(len(r.at["audit"])) / 600_000; share < 0.001 || share > 0.002 {
		t.Errorf("the audit took %.2f%% of the time, want about a thousandth", 100*share)
	}
}

func TestWithoutAVigilOnlyReportsAreInvestigated(t *testing.T) {
	r := &recorder{reported: true}
	run(t, r, func(l *Loop) {
		time.Sleep(5 * time.Second)
		l.Disturbed()
		time.Sleep(time.Second)
		l.Hint()
		time.Sleep(5 * time.Second)
	})
	r.want(t, "investigate", 5000, 6000)
}

func TestAHintDoesNotHastenAVigil(t *testing.T) {
	r := &recorder{}
	run(t, r, func(l *Loop) {
		time.Sleep(1100 * time.Millisecond)
		l.Hint()
		time.Sleep(time.Second)
	})
	r.want(t, "investigate", 1000, 2000)
}

func TestDisturbancesAreInvestigatedAtOnceButNotWithoutPause(t *testing.T) {
	r := &recorder{}
	run(t, r, func(l *Loop) {
		time.Sleep(time.Second)
		for range 4 {
			l.Disturbed()
			time.Sleep(200 * time.Millisecond)
		}
		time.Sleep(time.Second)
	})
	r.want(t, "investigate", 1000, 1500, 2000)
}

func TestDrainRunsWhenDue(t *testing.T) {
	// The test's clock starts at the turn of the century.
	r := &recorder{drainDue: time.Date(2000, 1, 1, 0, 0, 7, 0, time.UTC)}
	run(t, r, func(*Loop) { time.Sleep(10 * time.Second) })
	r.want(t, "drain", 7000)
}
