//go:build lab && long

package e2e

import (
	"errors"
	"fmt"
	"net/netip"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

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
	// These two keep state in every namespace, so loading them waits for all that other tests have ended to be freed.
	check(t, exec.Command("modprobe", "-a", "ip_vs_lblc", "ip_vs_lblcr").Run())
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

// TestDrainingEnds has several cases at once, so that their waits overlap.
func TestDrainingEnds(t *testing.T) {
	t.Parallel()
	c := startOnA(t, lab.ProxyOptions{})
	n, lives, fresh, dies := c.A, c.B.Pods[0], c.B.Pods[1], c.B.AddPod(t, "dies")
	closed := lab.CreateService(t, lab.Ready(lives), overTCP)
	blueGreen := lab.CreateService(t, lab.Ready(lives), overTCP, lab.LoadBalancer)
	dead := lab.CreateService(t, lab.Ready(dies), overTCP, lab.LoadBalancer)
	deadLocal := lab.CreateService(t, lab.Ready(dies), overTCP, lab.LoadBalancer, lab.ExternalLocal)
	n.Sync(t)
	closing, busy, idle := hold(t, n.Client, closed.ClusterIP()), connectAll(t, c, every(blueGreen, n)), connectAll(t, c, every(blueGreen, n))
	orphans := slices.Concat(connectAll(t, c, every(dead, n)), hold(t, n.Client, deadLocal.LoadBalancerIP()))
	blueGreen.SetEndpoints(t, lab.Endpoint{Host: lives, State: lab.StateTerminating}, lab.Endpoint{Host: fresh})
	n.Sync(t)
	for _, svc := range []*lab.Service{closed, blueGreen, dead, deadLocal} {
		svc.SetEndpoints(t, lab.Ready(fresh)...)
	}
	n.Sync(t)
	for _, conn := range closing {
		conn.Abort(t)
	}

	// The pod goes without a word, and the proxy that saw it leave goes too.
	for _, family := range lab.Families {
		c.B.Restore(t, family, "*filter", fmt.Sprintf("-I FORWARD -d %s -j DROP", dies.Addrs[family]), "COMMIT")
	}
	proxy := n.Proxy().Restart(t)
	n.Sync(t)
	stop := repeat(t, 5*time.Second, func(int) { forEach(t, busy, (*lab.Conn).Use) })
	began := time.Now()
	forEach(t, orphans, func(conn *lab.Conn) error {
		if _, err := conn.AskWith(100, 75*time.Second); !errors.Is(err, unix.ECONNRESET) {
			return fmt.Errorf("want a reset, got %w", err)
		}
		return nil
	})
	t.Logf("the last client of a dead pod was reset after %v", time.Since(began).Round(time.Second))
	proxy.ExpectLog(t, `reason="unanswered"`)
	if got := sumOfMetric(t, n, "ipvsproxy_ended_connections_total", `reason="unanswered"`); int(got) != len(orphans) {
		t.Errorf("%v connections are counted as ended, want %d", got, len(orphans))
	}

	time.Sleep(80*time.Second - time.Since(began))
	stop()
	verifyEcho(t, slices.Concat(busy, idle), 100)
	if still := listing(t, n, closed.ClusterIP(), lives); len(still) > 0 {
		t.Errorf("a real server whose connections have ended is still in %v", still)
	}
}

func TestHashingBehindHundredsOfDrainingServers(t *testing.T) {
	t.Parallel()
	c := startOnA(t, lab.ProxyOptions{})
	n, stays := c.A, c.B.Pods[1]
	const count = 300
	// One pod stands for many, on as many addresses. An address that is added later takes the first slots.
	many := c.B.AddPod(t, "many")
	crowded := lab.Prefixes{netip.MustParsePrefix("10.245.0.0/16"), netip.MustParsePrefix("fd00:245::/64")}
	var crowd []lab.Endpoint
	for i := range uint16(count) {
		addrs := crowded.At(i + 1)
		many.AddAddrs(t, "eth0", addrs)
		crowd = append(crowd, lab.Endpoint{Host: many.SendingFrom(addrs)})
	}
	n.AddRoute(t, crowded, c.B.Addrs)
	c.B.AddRoute(t, crowded, many.Addrs)

	svc := lab.CreateService(t, lab.Ready(stays), overTCP, lab.SingleStack(lab.IPv4))
	n.Sync(t)
	svc.SetEndpoints(t, append(crowd, lab.Ready(stays)...)...)
	n.Sync(t)
	var conns []*lab.Conn
	for range count + 1 {
		conns = append(conns, hold(t, n.Client, svc.ClusterIP())...)
	}
	svc.SetEndpoints(t, lab.Ready(stays)...)
	for _, scheduler := range []string{"sh", "mh"} {
		svc.Update(t, lab.Annotated("scheduler="+scheduler))
		n.Sync(t)
		lab.Verify(t, allReach(c, svc.ClusterIP(), stays)...)
	}
	forEach(t, conns, (*lab.Conn).Use)
}
