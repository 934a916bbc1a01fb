package metrics

import (
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	clientmetrics "k8s.io/client-go/tools/metrics"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/model"
)

func reset(families ...model.Family) {
	current = newSeries()
	Init(families)
}

func call(o Options, method, path, body string) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	Handler(o).ServeHTTP(w, httptest.NewRequest(method, path, strings.NewReader(body)))
	return w
}

func scrape() []string {
	return strings.Split(call(Options{}, http.MethodGet, "/metrics", "").Body.String(), "\n")
}

func TestKubeProxySeriesAreThereFromTheStart(t *testing.T) {
	reset(model.IPv4)
	var got []string
	for _, line := range scrape() {
		if rest, ok := strings.CutPrefix(line, "# TYPE kubeproxy_"); ok {
			got = append(got, rest)
		}
		if strings.Contains(line, `"IPv6"`) {
			t.Errorf("a family that does not run has a series: %s", line)
		}
	}
	want := []string{
		"conntrack_reconciler_deleted_entries_total counter",
		"conntrack_reconciler_sync_duration_seconds histogram",
		"network_programming_duration_seconds histogram",
		"proxy_healthz_total counter",
		"proxy_livez_total counter",
		"sync_proxy_rules_duration_seconds histogram",
		"sync_proxy_rules_endpoint_changes_pending gauge",
		"sync_proxy_rules_endpoint_changes_total counter",
		"sync_proxy_rules_iptables_restore_failures_total counter",
		"sync_proxy_rules_last_queued_timestamp_seconds gauge",
		"sync_proxy_rules_no_local_endpoints_total gauge",
		"sync_proxy_rules_service_changes_pending gauge",
		"sync_proxy_rules_service_changes_total counter",
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestRecordedValues(t *testing.T) {
	reset(model.IPv4, model.IPv6)
	synctest.Test(t, func(*testing.T) { // The fake clock starts at 946684800.
		Queued(model.IPv6)
		time.Sleep(2 * time.Second)
		Synced(model.IPv6, 250*time.Millisecond)
	})
	ServiceChanged()
	EndpointsChanged()
	EndpointsChanged()
	SetPending(3, 4)
	Programmed(model.IPv4, 1500*time.Millisecond)
	Programmed(model.IPv4, -time.Minute)
	SetNoLocalEndpoints(model.IPv4, 5, 6)
	RestoreFailed(model.IPv6)
	ConntrackCleaned(model.IPv4, 7, 500*time.Millisecond)
	Wrote(model.IPv4, model.KindRealServer, false)
	Wrote(model.IPv6, model.KindRoute, true)
	SetState(model.IPv4, 8, 9, 10)
	SetFailingWatches(2, 1)
	SetNodeMissing(true)
	HealthzAnswered(503)
	LivezAnswered(200)
	clientmetrics.RequestResult.Increment(t.Context(), "200", "GET", "api")

	lines := scrape()
	for _, want := range []string{
		`kubeproxy_sync_proxy_rules_last_queued_timestamp_seconds{ip_family="IPv6"} 9.466848e+08`,
		`kubeproxy_sync_proxy_rules_last_timestamp_seconds{ip_family="IPv6"} 9.46684802e+08`,
		`kubeproxy_sync_proxy_rules_duration_seconds_sum{ip_family="IPv6"} 0.25`,
		`kubeproxy_sync_proxy_rules_duration_seconds_count{ip_family="IPv4"} 0`,
		`kubeproxy_sync_proxy_rules_service_changes_total 1`,
		`kubeproxy_sync_proxy_rules_endpoint_changes_total 2`,
		`kubeproxy_sync_proxy_rules_service_changes_pending 3`,
		`kubeproxy_sync_proxy_rules_endpoint_changes_pending 4`,
		`kubeproxy_network_programming_duration_seconds_sum{ip_family="IPv4"} 1.5`,
		`kubeproxy_network_programming_duration_seconds_count{ip_family="IPv4"} 2`,
		`kubeproxy_sync_proxy_rules_no_local_endpoints_total{ip_family="IPv4",traffic_policy="internal"} 5`,
		`kubeproxy_sync_proxy_rules_no_local_endpoints_total{ip_family="IPv4",traffic_policy="external"} 6`,
		`kubeproxy_sync_proxy_rules_iptables_restore_failures_total{ip_family="IPv6"} 1`,
		`kubeproxy_conntrack_reconciler_deleted_entries_total{ip_family="IPv4"} 7`,
		`kubeproxy_conntrack_reconciler_sync_duration_seconds_sum{ip_family="IPv4"} 0.5`,
		`kubeproxy_proxy_healthz_total{code="503"} 1`,
		`kubeproxy_proxy_livez_total{code="200"} 1`,
		`ipvsproxy_kernel_writes_total{ip_family="IPv4",kind="real_server"} 1`,
		`ipvsproxy_repairs_total{ip_family="IPv6",kind="route"} 1`,
		`ipvsproxy_repairs_total{ip_family="IPv4",kind="sysctl"} 0`,
		`ipvsproxy_virtual_servers{ip_family="IPv4"} 8`,
		`ipvsproxy_draining_real_servers{ip_family="IPv4"} 9`,
		`ipvsproxy_failing_services{ip_family="IPv4"} 10`,
		`ipvsproxy_failing_watches{cause="silence"} 2`,
		`ipvsproxy_failing_watches{cause="error"} 1`,
		`ipvsproxy_node_missing 1`,
		`# TYPE go_goroutines gauge`,
		`# TYPE process_resident_memory_bytes gauge`,
		`# TYPE rest_client_requests_total counter`,
		`# TYPE kubernetes_build_info gauge`,
	} {
		if !slices.Contains(lines, want) {
			t.Errorf("missing: %s", want)
		}
	}
}

func TestBuckets(t *testing.T) {
	const doubling = "0.001 0.002 0.004 0.008 0.016 0.032 0.064 0.128 0.256 0.512 1.024 2.048 4.096 8.192 16.384 +Inf"
	reset(model.IPv4)
	lines := scrape()
	for name, want := range map[string]string{
		"kubeproxy_sync_proxy_rules_duration_seconds":          doubling,
		"kubeproxy_conntrack_reconciler_sync_duration_seconds": doubling,
		"kubeproxy_network_programming_duration_seconds": "0.25 0.5 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 " +
			"21 22 23 24 25 26 27 28 29 30 31 32 33 34 35 36 37 38 39 40 41 42 43 44 45 46 47 48 49 50 51 52 53 54 55 " +
			"56 57 58 59 60 65 70 75 80 85 90 95 100 105 110 115 120 150 180 210 240 270 300 +Inf",
	} {
		var bounds []string
		for _, line := range lines {
			if rest, ok := strings.CutPrefix(line, name+`_bucket{ip_family="IPv4",le="`); ok {
				bounds = append(bounds, strings.TrimSuffix(rest, `"} 0`))
			}
		}
		if got := strings.Join(bounds, " "); got != want {
			t.Errorf("%s:\ngot  %s\nwant %s", name, got, want)
		}
	}
}
