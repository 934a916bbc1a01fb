//go:build lab

package e2e

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/ipvs-proxy/ipvs-proxy/test/lab"
	"github.com/ipvs-proxy/ipvs-proxy/test/monitoring"
)

func scrape(t *testing.T, n *lab.Node) string {
	t.Helper()
	response, err := n.GetLocal(metricsPort, "/metrics")
	check(t, err)
	return response.Body
}

func TestServiceMetrics(t *testing.T) {
	t.Parallel()
	c := startOnA(t, flags("--service-metrics=endpoints", "--service-metrics-opt-in", "--service-metrics-namespaces=default,other"))
	a, b := c.A.Pods[0], c.B.Pods[0]
	svc := lab.CreateService(t, lab.Ready(a, b), overTCP, lab.Annotated("metrics=true", "weights=pod:pod-a1=3"))
	diverted := lab.CreateService(t, lab.Ready(a, b), overTCP, lab.LoadBalancer, lab.Annotated("metrics=true", "weights=pod:pod-a1=3"))
	silent := lab.CreateService(t, lab.Ready(a), overTCP)
	c.Sync(t)
	verifyTrafficIsCounted(t, c, svc, c.A.Client, svc.ClusterIP())
	verifyTrafficIsCounted(t, c, diverted, c.Outside.Via(c.A), diverted.LoadBalancerIP())
	if got := sumOfMetric(t, c.A, "ipvsproxy_endpoint_weight", fmt.Sprintf("service_name=%q", svc.Name), fmt.Sprintf("endpoint_pod=%q", a.Name)); got != 6 {
		t.Errorf("the weights of %s add up to %v, want 6", a, got)
	}
	page := scrape(t, c.A)
	if strings.Contains(page, silent.Name+`"`) {
		t.Errorf("a Service that did not opt in has series")
	}
	if strings.Contains(scrape(t, lab.Shared(t).A), "ipvsproxy_service_") {
		t.Errorf("a proxy without the flag has series for Services")
	}
	verifyQueriesAreServed(t, page)
}

// verifyTrafficIsCounted takes a Service that sends 3 of 4 connections to the first pod of node A.
func verifyTrafficIsCounted(t *testing.T, c *lab.Cluster, svc *lab.Service, client *lab.Host, frontends lab.Frontends) {
	t.Helper()
	const size = 10_000
	a, b := c.A.Pods[0], c.B.Pods[0]
	for _, to := range frontends {
		verifyEcho(t, verifyLanding(t, client, to, tally{a.Name: 3, b.Name: 1}), size)
	}
	ofService, ofPod := fmt.Sprintf("service_name=%q", svc.Name), fmt.Sprintf("endpoint_pod=%q", a.Name)
	lab.Eventually(t, func() error {
		for _, want := range []struct {
			name, label string
			least, most float64
		}{
			{"service_active_connections", ofService, 8, 8}, {"service_inactive_connections", ofService, 0, 0},
			{"service_connections_total", ofService, 8, 8}, {"service_received_packets_total", ofService, 24, 400}, {"service_sent_packets_total", ofService, 24, 400},
			{"service_received_bytes_total", ofService, 8 * size, 12 * size}, {"service_sent_bytes_total", ofService, 8 * size, 12 * size},
			{"endpoint_active_connections", ofPod, 6, 6}, {"endpoint_connections_total", ofPod, 6, 6},
			{"endpoint_received_bytes_total", ofPod, 6 * size, 9 * size}, {"endpoint_sent_bytes_total", ofPod, 6 * size, 9 * size},
		} {
			if got := sumOfMetric(t, c.A, "ipvsproxy_"+want.name, ofService, want.label); got < want.least || got > want.most {
				return fmt.Errorf("%s of %s is %v, want %v to %v", want.name, svc.Name, got, want.least, want.most)
			}
		}
		return nil
	})
}

var (
	seriesName = regexp.MustCompile(`\b(?:kubeproxy|ipvsproxy)_\w+`)
	labelName  = regexp.MustCompile(`(\w+)=~?"|by \(([^)]*)\)`)
)

// verifyQueriesAreServed wants each series of the dashboard and the alerts on the page, with each label that they use.
func verifyQueriesAreServed(t *testing.T, page string) {
	t.Helper()
	queries, err := monitoring.Queries()
	check(t, err)
	for _, query := range queries {
		var labels []string
		for _, match := range labelName.FindAllStringSubmatch(query, -1) {
			labels = append(labels, strings.Split(match[1]+match[2], ", ")...)
		}
		// Prometheus adds this one.
		labels = slices.DeleteFunc(labels, func(label string) bool { return label == "instance" })
		names := seriesName.FindAllString(query, -1)
		if len(names) == 0 {
			t.Errorf("no series of ours is in %s", query)
		}
		for _, name := range names {
			line := regexp.MustCompile(`(?m)^` + name + `[{ ].*`).FindString(page)
			if line == "" || slices.ContainsFunc(labels, func(label string) bool { return !strings.Contains(line, label+`="`) }) {
				t.Errorf("%s is not served with the labels %v: %q", name, labels, line)
			}
		}
	}
}
