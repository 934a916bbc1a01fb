//go:build lab && long

package e2e

import (
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/test/lab"
)

func TestNoRepairIsCountedWhenNobodyInterferes(t *testing.T) {
	t.Parallel()
	c := startOnA(t, flags("--ipvs-sync-period=1s"))
	verifyNoRepair := func() {
		t.Helper()
		awaitChecks(t, c.A)
		if count := sumOfMetric(t, c.A, repairsTotal); count != 0 || strings.Contains(c.A.Proxy().Log(), repairLogged) {
			t.Fatalf("want no repair counted or logged, got %v counted", count)
		}
	}
	services, frontends := servicesOfEveryPolicy(t, c)
	lab.CreateService(t, nil, lab.EveryFrontend, lab.SourceRanges(c.Outside.Subnet.Strings()...))
	c.A.Sync(t)
	conns := hold(t, c.A.Client, frontends)
	services[0].Update(t, lab.ExternalLocal, lab.Affinity(60))
	services[1].SetEndpoints(t, lab.Ready(c.A.Pods[1])...)
	services[2].Update(t, lab.ExternalCluster)
	// Rules of its own are every program's right.
	restore(t, c.A, "*filter", "-I FORWARD -p tcp --dport 23 -j LOG", "COMMIT")
	verifyNoRepair()

	c.A.Proxy().Restart(t)
	c.A.Sync(t)
	verifyEcho(t, conns, 100)
	services[0].Delete(t)
	verifyNoRepair()
}

func TestWhileRulesCannotBeWritten(t *testing.T) {
	t.Parallel()
	c := lab.NewCluster(t, lab.ClusterOptions{})
	n, old, fresh, outside := c.A, c.A.Pods[0], c.A.Pods[1], c.Outside.Via(c.A)
	restorer := newStandIn(t, n, "-restore")
	broken := string(restorer) + ".broken"
	n.StartProxy(t, restorer.before("--ipvs-sync-period=4s", withIptables))
	served := lab.CreateService(t, lab.Ready(old), lab.LoadBalancer, lab.ExternalLocal)
	n.Sync(t)

	check(t, os.WriteFile(broken, nil, 0o600))
	unwritten := lab.CreateService(t, lab.Ready(old), overTCP, lab.LoadBalancer, lab.ExternalLocal)
	// This one gains a frontend that needs a rule, in the same step as it loses an endpoint.
	served.Update(t, lab.ExternalIPs(lab.NewExternalAddrs()))
	served.SetEndpoints(t, lab.Ready(fresh)...)
	n.Sync(t)
	lab.Verify(t, allReach(c, served.LoadBalancerIP(), fresh)...)

	lab.Eventually(t, func() error {
		if r, err := outside.Get(healthURL(unwritten, n.Addrs[lab.IPv4])); err != nil || r.Status != 503 {
			return fmt.Errorf("want 503 from the health-check port, got %d %s, %v", r.Status, r.Body, fmt.Sprint(err))
		}
		return nil
	})
	ask(t, n, explain(unwritten.LoadBalancerIP(), outside), 0, "untouched", "does not have this frontend")

	check(t, os.Remove(broken))
	expectHealth(t, outside, n, unwritten, 1)
	lab.Verify(t, lab.From(outside).To(unwritten.LoadBalancerIP()).Reaches(old).Probes(1))
}

func TestHangingIptablesShowsOnLivez(t *testing.T) {
	t.Parallel()
	c := lab.NewCluster(t, lab.ClusterOptions{})
	saver := newStandIn(t, c.A, "-save")
	c.A.StartProxy(t, saver.before("--ipvs-sync-period=1s"))
	svc := lab.CreateService(t, lab.Ready(c.B.Pods[0]))
	c.A.Sync(t)
	expectStatus(t, c.A, "/livez", http.StatusOK)

	release := saver.hang(t)
	// Any change to the rules makes the proxy list them.
	c.A.Restore(t, lab.IPv4, "*filter", ":ANOTHER-PROGRAM - [0:0]", "COMMIT")
	started := time.Now()
	expectStatus(t, c.A, "/livez", http.StatusServiceUnavailable)
	t.Logf("/livez failed after %v", time.Since(started).Round(time.Millisecond))
	lab.Verify(t, lab.From(c.A.Client).To(svc.ClusterIP()).Reaches(c.B.Pods[0]).Probes(1))

	release()
	expectStatus(t, c.A, "/livez", http.StatusOK)
	c.A.Sync(t)
}
