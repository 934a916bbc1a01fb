//go:build lab

package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/test/lab"
)

// servicesOfEveryPolicy creates a Service for each way in which the policies
// shape the kernel's state, and returns their frontends on node A.
func servicesOfEveryPolicy(t *testing.T, c *lab.Cluster) (services []*lab.Service, frontends lab.Frontends) {
	t.Helper()
	for _, options := range [][]lab.Option{nil, {lab.ExternalLocal}, {lab.ExternalLocal, lab.InternalLocal}} {
		svc := lab.CreateService(t, lab.Ready(c.A.Pods[0], c.B.Pods[0]), append(options, overTCP, lab.EveryFrontend)...)
		services, frontends = append(services, svc), append(frontends, every(svc, c.A)...)
	}
	return services, frontends
}

// expectNoTrace waits until nothing in the node's kernel names an address of the Service.
// It stays while IPVS remembers a connection, which after a reset is 10 s, and otherwise 2 minutes.
func expectNoTrace(t *testing.T, n *lab.Node, svc *lab.Service) {
	t.Helper()
	var addrs []string
	for _, f := range slices.Concat(svc.ClusterIP(), svc.ExternalIP(), svc.LoadBalancerIP()) {
		addrs = append(addrs, f.Addr.Addr().String())
	}
	lab.Eventually(t, func() error {
		for _, line := range n.State(t) {
			for _, word := range strings.FieldsFunc(line, func(r rune) bool { return strings.ContainsRune(" ,/[]", r) }) {
				host, _, _ := strings.Cut(word, ":")
				if slices.Contains(addrs, word) || slices.Contains(addrs, host) {
					return fmt.Errorf("the deleted Service is still in %q", line)
				}
			}
		}
		for _, f := range every(svc, n) {
			if n.LookUpServer(t, f).Scheduler != "" {
				return fmt.Errorf("the deleted Service still has the virtual server %s", f)
			}
		}
		return nil
	})
}

func TestStopAndRestartLoseNothingAndWriteNothing(t *testing.T) {
	t.Parallel()
	c := startOnA(t, lab.ProxyOptions{})
	services, frontends := servicesOfEveryPolicy(t, c)
	services = append(services, lab.CreateService(t, lab.Ready(c.B.Pods[0]), lab.EveryFrontend, lab.Affinity(600)))
	c.A.Sync(t)
	load := lab.StartLoad(t, c.Paths(c.A, frontends), 2)
	// A draining real server must be adopted too.
	draining := lab.CreateService(t, lab.Ready(c.B.Pods[0]), overTCP)
	conns := hold(t, c.A.Client, draining.ClusterIP())
	draining.SetEndpoints(t, lab.Ready(c.B.Pods[1])...)
	c.A.Sync(t)
	recorder := c.A.RecordIPVSWrites(t)

	started := time.Now()
	if status := c.A.Proxy().Stop(t); status != 0 {
		t.Errorf("SIGTERM gave status %d, want 0", status)
	}
	took := time.Since(started)
	t.Logf("SIGTERM ended the proxy in %v", took)
	if took > 15*time.Second {
		t.Errorf("want an end well within a pod's grace period, got %v", took)
	}
	load.Round()
	c.A.Proxy().Restart(t)
	c.A.Sync(t)
	load.VerifyNoLoss(t)
	verifyEcho(t, conns, 100)

	// Other tests' Services come and go meanwhile.
	writes := recorder.Writes(t)
	if len(writes) == 0 {
		t.Error("the recorder has missed the writes of Sync")
	}
	for _, write := range writes {
		isOurs := func(svc *lab.Service) bool {
			return slices.Contains(every(svc, c.A), write.Frontend) || svc.ClusterAddrs()[write.Frontend.Family()] == write.Frontend.Addr.Addr()
		}
		if write.Command == "flush" || isOurs(draining) || slices.ContainsFunc(services, isOurs) {
			t.Errorf("the restart wrote to IPVS: %s %s", write.Command, write.Frontend)
		}
	}
}
