//go:build lab

package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/netip"
	"strconv"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/ipvs-proxy/ipvs-proxy/test/lab"
)

func healthURL(svc *lab.Service, addr netip.Addr) string {
	return fmt.Sprintf("http://%s/any/path", netip.AddrPortFrom(addr, uint16(svc.Spec.HealthCheckNodePort)))
}

// expectHealth waits until a node's health-check port, in both families,
// reports this many local endpoints to the client.
func expectHealth(t *testing.T, client *lab.Host, n *lab.Node, svc *lab.Service, endpoints int) {
	t.Helper()
	type reply struct {
		Status                       int
		ContentType, Options, Weight string
		Body                         map[string]any
	}
	want := reply{http.StatusOK, "application/json", "nosniff", strconv.Itoa(endpoints), map[string]any{
		"service":             map[string]any{"namespace": svc.Namespace, "name": svc.Name},
		"localEndpoints":      float64(endpoints),
		"serviceProxyHealthy": true,
	}}
	if endpoints == 0 {
		want.Status = http.StatusServiceUnavailable
	}
	for _, addr := range n.Addrs {
		lab.Eventually(t, func() error {
			r, err := client.Get(healthURL(svc, addr))
			if err != nil {
				return err
			}
			got := reply{
				Status: r.Status, ContentType: r.Header.Get("Content-Type"),
				Options: r.Header.Get("X-Content-Type-Options"), Weight: r.Header.Get("X-Load-Balancing-Endpoint-Weight"),
			}
			if err := json.Unmarshal([]byte(r.Body), &got.Body); err != nil {
				return fmt.Errorf("body %q: %w", r.Body, err)
			}
			if diff := cmp.Diff(want, got); diff != "" {
				return fmt.Errorf("%s (-want +got):\n%s", healthURL(svc, addr), diff)
			}
			return nil
		})
	}
}

func TestHealthCheckNodePort(t *testing.T) {
	t.Parallel()
	c := lab.Shared(t)
	balancer := c.Outside.Host
	svc := lab.CreateService(t, lab.Ready(c.A.Pods[0], c.A.Pods[1]), lab.LoadBalancer, lab.ExternalLocal)
	expectHealth(t, balancer, c.A, svc, 2)
	expectHealth(t, balancer, c.B, svc, 0)

	// A terminating endpoint still serves, but the load balancer must turn away.
	svc.SetEndpoints(t, lab.Endpoint{Host: c.A.Pods[0], State: lab.StateTerminating}, lab.Endpoint{Host: c.B.Pods[0]})
	expectHealth(t, balancer, c.A, svc, 0)
	expectHealth(t, balancer, c.B, svc, 1)

	port := c.A.Addrs.Port(uint16(svc.Spec.HealthCheckNodePort)).Over(lab.TCP)
	svc.Update(t, lab.ExternalCluster)
	lab.Expect(t, lab.From(balancer).To(port).IsRefused())
}
