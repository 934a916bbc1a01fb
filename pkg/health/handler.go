package health

import (
	"encoding/json"
	"net/http"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/metrics"
)

// proxyReport is the body of /healthz, /livez and /readyz.
type proxyReport struct {
	LastUpdated  time.Time               `json:"lastUpdated"`
	CurrentTime  time.Time               `json:"currentTime"`
	NodeEligible *bool                   `json:"nodeEligible,omitempty"`
	Healthy      bool                    `json:"healthy"`
	Status       map[string]familyReport `json:"status"`
	// These are left out where they do not apply, so that the usual answers stay kube-proxy's.
	Ready       *bool `json:"ready,omitempty"`
	KernelHangs bool  `json:"kernelHangs,omitempty"`
}

type familyReport struct {
	LastUpdated time.Time `json:"lastUpdated"`
	Healthy     bool      `json:"healthy"`
}

// Handler serves /livez, which fails while the proxy is unhealthy, /healthz,
// which also fails while the node is not eligible, and /readyz, which fails
// unless the proxy is ready.
func (m *Monitor) Handler() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("/healthz", func(w http.ResponseWriter, _ *http.Request) {
		report, state := m.report()
		report.NodeEligible = &state.NodeEligible
		metrics.HealthzAnswered(report.send(w, state.Healthy && state.NodeEligible))
	})
	mux.HandleFunc("/livez", func(w http.ResponseWriter, _ *http.Request) {
		report, _ := m.report()
		metrics.LivezAnswered(report.send(w, report.Healthy))
	})
	mux.HandleFunc("/readyz", func(w http.ResponseWriter, _ *http.Request) {
		report, state := m.report()
		report.Ready = &state.Ready
		report.send(w, state.Ready)
	})
	return mux
}

// report copies the state, so that no lock is held while a client reads.
func (m *Monitor) report() (proxyReport, State) {
	m.mu.Lock()
	defer m.mu.Unlock()
	now := time.Now()
	state := m.state(now)
	report := proxyReport{CurrentTime: now, Healthy: state.Healthy, KernelHangs: state.KernelHangs, Status: map[string]familyReport{}}
	for _, family := range m.families {
		synced := m.lastSynced[family]
		report.Status[family.String()] = familyReport{LastUpdated: synced, Healthy: m.familyHealthy(family, now)}
		if synced.After(report.LastUpdated) {
			report.LastUpdated = synced
		}
	}
	return report, state
}

func (r proxyReport) send(w http.ResponseWriter, ok bool) (code int) {
	if ok {
		// Some probes compare the two times, and a quiet cluster is not stale.
		r.LastUpdated = r.CurrentTime
	}
	code = writeHeader(w, ok)
	_ = json.NewEncoder(w).Encode(r) // It fails only if the client has gone.
	return code
}

func writeHeader(w http.ResponseWriter, ok bool) (code int) {
	code = http.StatusServiceUnavailable
	if ok {
		code = http.StatusOK
	}
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.WriteHeader(code)
	return code
}
