package events

import (
	"context"
	"math/rand/v2"
	"sync"
	"time"

	eventsv1 "k8s.io/api/events/v1"
)

const (
	// clusterGap is the mean time between requests for shared Events from all nodes together.
	clusterGap = 50 * time.Millisecond
	// sharedPatience is how long one may wait. By then another node has long sent it.
	sharedPatience = 15 * time.Minute
)

// sharedQueue holds the Events that every node raises. A proxy may not read
// Events, and so cannot see that another has sent one. Instead each waits in
// proportion to the cluster's size, and picks at random. The first node is then
// quick, and the API server gets 20 requests a second however many nodes and mistakes there are.
type sharedQueue struct {
	mu      sync.Mutex
	waiting []*eventsv1.Event
	added   chan struct{}
}

func (q *sharedQueue) add(event *eventsv1.Event) (fits bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.waiting) == queueSize {
		return false
	}
	q.waiting = append(q.waiting, event)
	select {
	case q.added <- struct{}{}:
	default:
	}
	return true
}

func (q *sharedQueue) empty() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return len(q.waiting) == 0
}

// take removes one Event at random, and drops those on the way that are too old. It may return nil.
func (q *sharedQueue) take() *eventsv1.Event {
	q.mu.Lock()
	defer q.mu.Unlock()
	for last := len(q.waiting) - 1; last >= 0; last-- {
		at := rand.IntN(last + 1)
		event := q.waiting[at]
		q.waiting[at], q.waiting = q.waiting[last], q.waiting[:last]
		if time.Since(event.EventTime.Time) < sharedPatience {
			return event
		}
	}
	return nil
}

func (q *sharedQueue) run(ctx context.Context, countNodes func() int, send func(*eventsv1.Event)) {
	for {
		var turn <-chan time.Time
		added := q.added
		if !q.empty() {
			turn, added = time.After(rand.N(2*clusterGap*time.Duration(max(countNodes(), 1)))), nil
		}
		select {
		case <-ctx.Done():
			return
		case <-added:
		case <-turn:
			if event := q.take(); event != nil {
				send(event)
			}
		}
	}
}
