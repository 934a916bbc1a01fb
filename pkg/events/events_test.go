package events

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
	"unicode/utf8"

	eventsv1 "k8s.io/api/events/v1"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/model"
)

func TestNodesShareTheEventOfAProblemThatAllSee(t *testing.T) {
	for onEveryNode, want := range map[bool]int{true: 1, false: 2} {
		synctest.Test(t, func(t *testing.T) {
			stored := map[string]*eventsv1.Event{}
			for _, node := range []string{"a", "b"} {
				away := true
				Start(t.Context(), node, func() int { return 2 }, func(_ context.Context, event *eventsv1.Event) error {
					if away {
						away = false
						return errors.New("connection refused")
					}
					stored[event.Name] = event
					return nil
				}).Warn(Warning{Service: model.ServiceName{Namespace: "ns", Name: "web"}, Reason: "R", Message: "x" + strings.Repeat("é", 600), OnEveryNode: onEveryNode})
				time.Sleep(time.Minute)
				synctest.Wait()
			}
			if len(stored) != want {
				t.Errorf("got %d Events, want %d", len(stored), want)
			}
			for _, event := range stored {
				if len(event.Note) != 1023 || !utf8.ValidString(event.Note) || event.Regarding.Name != "web" || event.Namespace != "ns" {
					t.Errorf("got %+v", event)
				}
			}
		})
	}
}

func TestThousandsOfNodesDoNotFloodTheAPIServer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const nodes, mistakes = 3000, 10
		var mu sync.Mutex
		requests, stored := 0, map[string]bool{}
		for node := range nodes {
			recorder := Start(t.Context(), fmt.Sprint(node), func() int { return nodes }, func(_ context.Context, event *eventsv1.Event) error {
				mu.Lock()
				defer mu.Unlock()
				requests, stored[event.Name] = requests+1, true
				return nil
			})
			for i := range mistakes {
				recorder.Warn(Warning{Service: model.ServiceName{Namespace: "ns", Name: fmt.Sprint(i)}, Reason: "R", OnEveryNode: true})
			}
		}
		time.Sleep(time.Minute)
		mu.Lock()
		defer mu.Unlock()
		if len(stored) != mistakes || requests > 20*60 {
			t.Errorf("the first minute stored %d Events with %d requests, want %d with at most 20 a second", len(stored), requests, mistakes)
		}
	})
}
