//go:build lab && long

package e2e

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/test/lab"
)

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

func TestSecondInstanceWaitsForTheFirst(t *testing.T) {
	t.Parallel()
	c := startOnA(t, lab.ProxyOptions{})
	first := c.A.Proxy()
	svc := lab.CreateService(t, lab.Ready(c.A.Pods[0], c.B.Pods[0]), overTCP, lab.EveryFrontend)
	c.A.Sync(t)
	load := lab.StartLoad(t, c.Paths(c.A, every(svc, c.A)), 1)

	// The scheduler shows which of the two has written.
	second := c.A.StartProxy(t, flags("--ipvs-scheduler=lc", "--bind-address-hard-fail"))
	second.ExpectLog(t, "waiting for it to exit")
	c.A.Sync(t)
	expectScheduler(t, c.A, c.A.Balancers(t, svc), "rr")
	if strings.Contains(second.Log(), "Synced") {
		t.Error("the second instance has synced beside the first")
	}

	first.Kill(t)
	expectScheduler(t, c.A, c.A.Balancers(t, svc), "lc")
	expectStatus(t, c.A, "/livez", http.StatusOK)
	load.VerifyNoLoss(t)
}
