//go:build lab

package e2e

import (
	"testing"

	"github.com/ipvs-proxy/ipvs-proxy/test/lab"
)

func TestFlushedRulesetDoesNotWaitForTheNextCheck(t *testing.T) {
	t.Parallel()
	c := startOnA(t, flags("--ipvs-sync-period=1h", "--vip-binding=all"))
	n, pod := c.A, c.A.Pods[0]
	svc := lab.CreateService(t, lab.Ready(pod), lab.LoadBalancer, lab.SourceRanges(c.Outside.Subnet.Strings()...))
	n.Sync(t)
	flushGuards := byFirewall("nft flush chain ip ipvs-proxy-firewall source-ranges; nft flush set ip6 ipvs-proxy-firewall guarded",
		n.IptablesProgram(lab.IPv4, " --wait -t raw -F; ")+n.IptablesProgram(lab.IPv6, " --wait -t raw -F"))
	for _, script := range []string{flushGuards, "nft flush ruleset"} {
		n.Run(t, "sh", "-ec", script)
		lab.Expect(t, lab.From(c.Outside.Via(n)).To(svc.LoadBalancerIP()).Reaches(pod).Probes(1), lab.From(c.Stranger.Via(n)).To(svc.LoadBalancerIP()).IsDropped())
	}
}
