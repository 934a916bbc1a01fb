//go:build lab && long

package e2e

import (
	"strings"
	"testing"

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
