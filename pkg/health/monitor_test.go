package health

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/internal/abandoned"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/metrics"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/model"
)

var bothFamilies = []model.Family{model.IPv4, model.IPv6}

func get(h http.Handler, path string) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	h.ServeHTTP(w, httptest.NewRequest(http.MethodGet, path, nil))
	return w
}

func TestHealthy(t *testing.T) {
	type step func(*Monitor)
	wait := func(seconds int) step { return func(*Monitor) { time.Sleep(time.Duration(seconds) * time.Second) } }
	queue4 := func(m *Monitor) { m.Queued(model.IPv4) }
	queue6 := func(m *Monitor) { m.Queued(model.IPv6) }
	sync4 := func(m *Monitor) { m.Synced(model.IPv4) }
	busy, idle := (*Monitor).Busy, (*Monitor).Idle

	for _, tt := range []struct {
		name       string
		syncPeriod time.Duration
		steps      []step
		want       bool
	}{
		{"nothing received for an hour", 30 * time.Second, []step{wait(3600)}, true},
		{"change waits less than two periods", 30 * time.Second, []step{queue4, wait(59)}, true},
		{"change waits two periods", 30 * time.Second, []step{queue4, wait(60)}, false},
		{"a newer change does not restart the wait", 30 * time.Second, []step{queue4, wait(40), queue4, wait(20)}, false},
		{"a sync heals", 30 * time.Second, []step{queue4, wait(90), sync4, wait(90)}, true},
		{"the other family's sync does not", 30 * time.Second, []step{queue6, wait(90), sync4}, false},
		{"long step", 30 * time.Second, []step{busy, wait(60)}, true},
		{"stuck step", 30 * time.Second, []step{busy, wait(61)}, false},
		{"stuck step ends", 30 * time.Second, []step{busy, wait(61), idle, wait(90)}, true},
		{"short period allows a 10s step", time.Second, []step{busy, wait(10)}, true},
		{"short period, stuck step", time.Second, []step{busy, wait(11)}, false},
	} {
		t.Run(tt.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				m := NewMonitor(tt.syncPeriod, bothFamilies)
				for _, step := range tt.steps {
					step(m)
				}
				if got := m.Healthy(); got != tt.want {
					t.Errorf("Healthy() = %t, want %t", got, tt.want)
				}
			})
		})
	}
}

func TestProbeAnswers(t *testing.T) {
	const (
		// The fake clock starts with the year 2000.
		synced, now = `"2000-01-01T00:00:00Z"`, `"2000-01-01T00:01:00Z"`
		fresh       = `{"lastUpdated":` + now + `,"currentTime":` + now
		old         = `{"lastUpdated":` + synced + `,"currentTime":` + now
		ipv4        = `"status":{"IPv4":{"lastUpdated":` + synced + `,"healthy":true},`
		healthy     = `"healthy":true,` + ipv4 + `"IPv6":{"lastUpdated":` + synced + `,"healthy":true}}}`
		unhealthy   = `"healthy":false,` + ipv4 + `"IPv6":{"lastUpdated":` + synced + `,"healthy":false}}}`
	)
	local := time.Local
	time.Local = time.UTC
	t.Cleanup(func() { time.Local = local })

	for _, tt := range []struct {
		name, path      string
		eligible, stale bool
		code            int
		body            string
	}{
		{"ready", "/healthz", true, false, 200, fresh + `,"nodeEligible":true,` + healthy},
		{"node is leaving", "/healthz", false, false, 503, old + `,"nodeEligible":false,` + healthy},
		{"stale", "/healthz", true, true, 503, old + `,"nodeEligible":true,` + unhealthy},
		{"alive while the node is leaving", "/livez", false, false, 200, fresh + `,` + healthy},
		{"ready while the node is leaving", "/readyz", false, false, 200, fresh + `,` + strings.TrimSuffix(healthy, "}") + `,"ready":true}`},
		{"not alive", "/livez", true, true, 503, old + `,` + unhealthy},
	} {
		t.Run(tt.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				m := NewMonitor(30*time.Second, bothFamilies)
				m.SetNodeEligible(tt.eligible)
				m.Synced(model.IPv4)
				m.Synced(model.IPv6)
				if tt.stale {
					m.Queued(model.IPv6)
				}
				time.Sleep(time.Minute)

				w := get(m.Handler(), tt.path)
				if body := strings.TrimSpace(w.Body.String()); w.Code != tt.code || body != tt.body {
					t.Errorf("got  %d %s\nwant %d %s", w.Code, body, tt.code, tt.body)
				}
				if h := w.Header(); h.Get("Content-Type") != "application/json" || h.Get("X-Content-Type-Options") != "nosniff" {
					t.Errorf("headers are %v", h)
				}
			})
		})
	}
}

func TestProbesAreCounted(t *testing.T) {
	metrics.Init(nil)
	line := func(series string) string {
		_, rest, _ := strings.Cut(get(metrics.Handler(metrics.Options{}), "/metrics").Body.String(), series)
		value, _, _ := strings.Cut(rest, "\n")
		return value
	}
	// A new monitor's node is not eligible yet.
	handler := NewMonitor(time.Minute, bothFamilies).Handler()
	for path, series := range map[string]string{
		"/healthz": `kubeproxy_proxy_healthz_total{code="503"}`,
		"/livez":   `kubeproxy_proxy_livez_total{code="200"}`,
	} {
		before := line(series)
		get(handler, path)
		if after := line(series); after == before {
			t.Errorf("%s left %s at%s", path, series, after)
		}
	}
}

func TestReadiness(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := NewMonitor(30*time.Second, bothFamilies)
		for _, step := range []struct {
			name            string
			do              func()
			readyz, healthz int
		}{
			{"the Node is seen", func() { m.SetNodeEligible(true) }, 503, 200},
			{"one family has synced", func() { m.Synced(model.IPv4) }, 503, 200},
			{"both have", func() { m.Synced(model.IPv6) }, 200, 200},
			{"a change has waited too long", func() { m.Queued(model.IPv4); time.Sleep(time.Minute) }, 503, 503},
			{"it is written", func() { m.Synced(model.IPv4) }, 200, 200},
			{"the Node is leaving", func() { m.SetNodeEligible(false) }, 200, 503},
			{"it has gone", func() { m.SetNodeMissing(true) }, 503, 503},
		} {
			step.do()
			if readyz, healthz := get(m.Handler(), "/readyz").Code, get(m.Handler(), "/healthz").Code; readyz != step.readyz || healthz != step.healthz {
				t.Errorf("%s: /readyz is %d and /healthz %d, want %d and %d", step.name, readyz, healthz, step.readyz, step.healthz)
			}
		}
	})
}

func TestCallsThatHangFailLivezUntilOneEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		handler := NewMonitor(time.Hour, bothFamilies).Handler()
		wantLivez := func(code int) {
			t.Helper()
			synctest.Wait()
			if w := get(handler, "/livez"); w.Code != code || strings.Contains(w.Body.String(), `"kernelHangs":true`) != (code == 503) {
				t.Errorf("got %d %s, want %d", w.Code, w.Body, code)
			}
		}
		var calls abandoned.Calls
		end := make(chan struct{})
		defer close(end)
		for range abandoned.Limit {
			wantLivez(200)
			calls.Add(func() { <-end })
		}
		wantLivez(503)
		end <- struct{}{}
		wantLivez(200)
	})
}
