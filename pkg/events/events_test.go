package events

import (
	"context"
	"errors"
	"strings"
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
				Start(t.Context(), node, func(_ context.Context, event *eventsv1.Event) error {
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
