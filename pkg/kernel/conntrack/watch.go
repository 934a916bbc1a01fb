package conntrack

import (
	"context"
	"maps"
	"sync"
	"time"

	"k8s.io/klog/v2"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/kernel/sysctl"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/model"
)

const (
	// stalled is how long a flow must have been quiet with its client's data unacknowledged. A busy flow
	// always has some. A client that backs off this far has had no answer for about twice as long.
	stalled = 5 * time.Second
	// Passes are at least scanGap apart, and rest for scanRest times as long as they took.
	scanGap  = 4 * time.Second
	scanRest = 25
	// interestLasts is how long a real server is watched after the latest question about it.
	interestLasts = 40 * time.Second
)

// watch looks for unanswered flows, for as long as anyone asks.
type watch struct {
	table *table
	wake  chan struct{}

	mu         sync.Mutex
	asked      map[model.Frontend]time.Time
	unanswered map[model.Frontend]time.Time
}

func startWatch(ctx context.Context, t *table) *watch {
	w := &watch{table: t, wake: make(chan struct{}, 1), asked: map[model.Frontend]time.Time{}}
	go func() {
		for {
			select {
			case <-ctx.Done():
				return
			case <-w.wake:
			}
			for started := time.Now(); ctx.Err() == nil && w.scan(); started = time.Now() {
				time.Sleep(max(scanGap, scanRest*time.Since(started)))
			}
		}
	}()
	return w
}

// Unanswered implements Flows.
func (w *watch) Unanswered(realServer model.Frontend) time.Time {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.asked[realServer] = time.Now()
	signal(w.wake)
	return w.unanswered[realServer]
}

// scan reports whether there was anything to watch.
func (w *watch) scan() bool {
	w.mu.Lock()
	maps.DeleteFunc(w.asked, func(_ model.Frontend, at time.Time) bool { return time.Since(at) > interestLasts })
	watched := maps.Clone(w.asked)
	w.mu.Unlock()
	var unanswered map[model.Frontend]time.Time
	if len(watched) > 0 {
		var err error
		if unanswered, err = w.findUnanswered(watched); err != nil {
			klog.ErrorS(err, "Could not look for unanswered connections, will try again", "family", w.table.family)
		}
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.unanswered = unanswered
	return len(watched) > 0
}

// findUnanswered works out when a flow's last packet passed from the time that its entry has left.
func (w *watch) findUnanswered(watched map[model.Frontend]time.Time) (map[model.Frontend]time.Time, error) {
	timeouts, err := sysctl.Host.TCPTimeouts()
	if err != nil {
		return nil, err
	}
	return fold(w.table, map[model.Frontend]time.Time{}, func(found map[model.Frontend]time.Time, f *flow) map[model.Frontend]time.Time {
		if _, isWatched := watched[f.answering]; !isWatched || f.answering == f.dialled {
			return found
		}
		var quiet time.Duration
		switch {
		case f.tcpState == tcpSynSent:
			quiet = timeouts.SynSent - f.timeLeft
		case f.tcpState == tcpEstablished && f.unacknowledged:
			quiet = min(timeouts.Established, timeouts.Unacknowledged) - f.timeLeft
		}
		if sent := time.Now().Add(-quiet); quiet >= stalled && sent.After(found[f.answering]) {
			found[f.answering] = sent
		}
		return found
	})
}
