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

// killOnLog starts a proxy that logs each write, and kills it as soon as it has printed text.
func killOnLog(t *testing.T, n *lab.Node, text string) {
	t.Helper()
	proxy := n.StartProxy(t, flags("-v=4"))
	for deadline := time.Now().Add(2 * lab.Patience); !strings.Contains(proxy.Log(), text); time.Sleep(10 * time.Millisecond) {
		if proxy.Exited() || time.Now().After(deadline) {
			t.Fatalf("the proxy has not printed %q", text)
		}
	}
	proxy.Kill(t)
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

func TestStartAfterSIGKILLFinishesTheWork(t *testing.T) {
	t.Parallel()
	c := lab.NewCluster(t, lab.ClusterOptions{})
	old, fresh := c.A.Pods[0], c.A.Pods[1]
	changed := lab.CreateService(t, lab.Ready(old), overTCP, lab.EveryFrontend)
	deleted := lab.CreateService(t, lab.Ready(old), lab.EveryFrontend, lab.FixedNodePort(30072), lab.ExternalLocal, lab.SourceRanges(c.Outside.Subnet.Strings()...))
	killOnLog(t, c.A, byFirewall("writing nftables table", "creating ipset"))
	killOnLog(t, c.A, "adding virtual server")
	c.A.StartProxy(t, lab.ProxyOptions{})
	c.A.Sync(t)
	lab.Verify(t, lab.From(c.Outside.Via(c.A).With(lab.Resetting)).To(external(deleted, c.A)).Reaches(old).Probes(1))
	load := lab.StartLoad(t, c.Paths(c.A, every(changed, c.A)), 1)

	c.A.Proxy().Kill(t)
	changed.SetEndpoints(t, lab.Ready(fresh)...)
	deleted.Delete(t)
	created := lab.CreateService(t, lab.Ready(fresh), lab.EveryFrontend, lab.ExternalLocal, lab.SourceRanges(c.Outside.Subnet.Strings()...))
	killOnLog(t, c.A, "adding real server")
	load.Round()

	c.A.StartProxy(t, lab.ProxyOptions{})
	c.A.Sync(t)
	load.VerifyNoLoss(t)
	lab.Verify(t, append(allReach(c, every(changed, c.A), fresh),
		lab.From(c.Outside.Via(c.A)).To(every(created, c.A)).Reaches(fresh).Probes(1),
		lab.From(c.Stranger.Via(c.A)).To(created.LoadBalancerIP()).IsDropped())...)
	expectNoTrace(t, c.A, deleted)
}
