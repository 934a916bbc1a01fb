//go:build lab && long

package e2e

import (
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/test/lab"
)

// listing returns those of the frontends that have the pod as a real server, at any weight.
func listing(t *testing.T, n *lab.Node, frontends lab.Frontends, pod *lab.Host) lab.Frontends {
	t.Helper()
	return slices.DeleteFunc(slices.Clone(frontends), func(f lab.Frontend) bool {
		_, listed := n.LookUpServer(t, f).RealServers[realServerOf(pod, f)]
		return !listed
	})
}

func TestDrainingUnderEveryScheduler(t *testing.T) {
	t.Parallel()
	c := lab.NewCluster(t, lab.ClusterOptions{})
	leaves, stays := c.B.Pods[0], c.B.Pods[1]
	for _, scheduler := range []string{"rr", "wrr", "lc", "wlc", "sed", "nq", "sh", "dh", "mh", "fo", "ovf", "lblc", "lblcr", "twos"} {
		t.Run(scheduler, func(t *testing.T) {
			// Debian builds Linux 6.1 without twos.
			if _, status := c.A.Exec(t, c.A.Command("modprobe", "--dry-run", "ip_vs_"+scheduler)); status != 0 {
				output, status := c.A.RunProxy(t, flags("--ipvs-scheduler="+scheduler))
				if scheduler != "twos" || status != 1 || !strings.Contains(output, "install the module ip_vs_twos") {
					t.Fatalf("the kernel lacks it, and the proxy ended with status %d: %s", status, output)
				}
				return
			}
			svc := lab.CreateService(t, lab.Ready(leaves), overTCP, lab.LoadBalancer)
			// Several addresses on both sides, so that some hash to the pod that leaves.
			frontends := slices.Concat(svc.ClusterIP(), svc.LoadBalancerIP())
			c.A.StartProxy(t, flags("--ipvs-scheduler="+scheduler))
			c.A.Sync(t)
			expectScheduler(t, c.A, c.A.Balancers(t, svc), scheduler)
			conns := connectAll(t, c, frontends)

			svc.SetEndpoints(t, lab.Ready(stays)...)
			c.A.Sync(t)
			lab.Verify(t, allReach(c, frontends, stays)...)
			verifyEcho(t, conns, 100)
		})
	}
}

// The three cases share one test so that their waits overlap.
func TestDrainingEnds(t *testing.T) {
	t.Parallel()
	c := lab.Shared(t)
	old, fresh := c.B.Pods[0], c.B.Pods[1]
	closed := lab.CreateService(t, lab.Ready(old), overTCP)
	vanished := lab.CreateService(t, lab.Ready(old), overTCP)
	relabelled := lab.CreateService(t, lab.Ready(old), overTCP)
	c.A.Sync(t)
	conns := map[*lab.Service][]*lab.Conn{}
	for _, svc := range []*lab.Service{closed, vanished, relabelled} {
		conns[svc] = hold(t, c.A.Client, svc.ClusterIP())
	}
	vanished.SetEndpoints(t, lab.Endpoint{Host: old, State: lab.StateTerminating}, lab.Endpoint{Host: fresh})
	c.A.Sync(t)

	left := time.Now()
	for _, svc := range []*lab.Service{relabelled, closed, vanished} {
		svc.SetEndpoints(t, lab.Ready(fresh)...)
	}
	c.A.Sync(t)
	verifyEcho(t, slices.Concat(slices.Collect(maps.Values(conns))...), 100)
	awaitDeletion := func(svc *lab.Service) time.Duration {
		for len(listing(t, c.A, svc.ClusterIP(), old)) > 0 {
			if time.Since(left) > 75*time.Second+lab.Patience {
				t.Fatalf("%s is still a real server of %s", old, svc.Name)
			}
			time.Sleep(time.Second)
		}
		return time.Since(left).Round(time.Second)
	}

	for _, conn := range conns[closed] {
		conn.Abort(t)
	}
	t.Logf("a real server whose connections ended was deleted after %v", awaitDeletion(closed))

	took := awaitDeletion(vanished)
	t.Logf("a real server whose terminating endpoint left the API was deleted after %v", took)
	if took < time.Minute {
		t.Errorf("want it to drain for a minute, got %v", took)
	}
	for _, conn := range conns[vanished] {
		if conn.Echo(1) == nil {
			t.Errorf("a connection through %s outlived its real server", conn.Frontend)
		}
	}

	// This endpoint was never terminating, so its pod may live on.
	verifyEcho(t, conns[relabelled], 100)
}
