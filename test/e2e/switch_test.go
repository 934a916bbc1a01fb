//go:build lab

package e2e

import (
	"slices"
	"strings"
	"testing"

	"github.com/ipvs-proxy/ipvs-proxy/test/lab"
)

func TestSwitchingTheFirewallLosesNothing(t *testing.T) {
	t.Parallel()
	c := lab.NewCluster(t, lab.ClusterOptions{})
	n, outside := c.A, c.Outside.Via(c.A)
	dropByDefault(t, n)
	services, frontends := servicesOfEveryPolicy(t, c)
	guarded := lab.CreateService(t, lab.Ready(n.Pods[0], n.Pods[1], c.B.Pods[0]), lab.LoadBalancer, lab.SourceRanges(c.Outside.Subnet.Strings()...))
	paths := c.Paths(n, frontends)
	for _, to := range guarded.LoadBalancerIP() {
		paths = append(paths, lab.Path{Client: outside, To: to})
	}
	proxy := n.StartProxy(t, flags(withNftables))
	n.Sync(t)
	views := n.Balancers(t, services[2])
	load := lab.StartLoad(t, pathsOver(paths, lab.TCP), 1)
	verifyFlows := keepFlowsBusy(t, pathsOver(paths, lab.UDP))
	verifyKeptOut := keepKnocking(t, c.Stranger.Via(n), guarded.LoadBalancerIP())

	for _, step := range []struct{ flag, gone string }{{withIptables, "ipvs-proxy-firewall"}, {withNftables, "IPVS-PROXY-4-"}} {
		proxy.Stop(t)
		proxy = n.StartProxy(t, flags(step.flag))
		n.Sync(t)
		proxy.ExpectLog(t, `"Switched the firewall" family="IPv6"`)
		load.Round()
		if left := slices.DeleteFunc(n.State(t), func(line string) bool { return !strings.Contains(line, step.gone) }); len(left) > 0 {
			t.Errorf("%s has left %q", step.flag, left)
		}
		if now := n.Balancers(t, services[2]); !slices.Equal(now, views) {
			t.Errorf("with %s, the virtual servers %v have become %v", step.flag, views, now)
		}
	}
	verifyFlows()
	verifyKeptOut()
	load.VerifyNoLoss(t)
}
