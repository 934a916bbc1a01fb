//go:build lab

package e2e

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/ipvs-proxy/ipvs-proxy/test/lab"
)

func dropByDefault(t *testing.T, n *lab.Node) {
	t.Helper()
	restore(t, n, "*filter", ":INPUT DROP [0:0]", ":FORWARD DROP [0:0]",
		"-A INPUT -i lo -j ACCEPT", "-A INPUT -p ipv6-icmp -j ACCEPT",
		"-A INPUT -m conntrack --ctstate ESTABLISHED,RELATED -j ACCEPT", "COMMIT")
}

func TestDropPolicies(t *testing.T) {
	t.Parallel()
	c := lab.NewCluster(t, lab.ClusterOptions{})
	dropByDefault(t, c.A)
	c.A.StartProxy(t, lab.ProxyOptions{})
	svc := lab.CreateService(t, lab.Ready(c.A.Pods[0]), lab.LoadBalancer, lab.ExternalLocal)

	verifyRoutingOnA(t, c)
	expectHealth(t, c.Outside.Host, c.A, svc, 1)
	// The policies still hold for all else.
	lab.Verify(t, lab.From(c.Outside).To(c.A.Addrs.Port(lab.TargetPort), c.A.Pods[0].Addrs.Port(lab.TargetPort)).IsDropped())
}

func TestNetworkPolicyVerdictStands(t *testing.T) {
	t.Parallel()
	c := startOnA(t, flags("--ipvs-sync-period=2s"))
	pod, barredClient, barredPod := c.B.Pods[0], c.A.Pods[0], c.B.Pods[1]
	open := lab.CreateService(t, lab.Ready(pod), lab.LoadBalancer)
	closed := lab.CreateService(t, lab.Ready(barredPod), lab.LoadBalancer)
	c.Sync(t)

	// A policy engine that starts after us appends its rules.
	for _, family := range lab.Families {
		c.A.Restore(t, family, "*filter",
			fmt.Sprintf("-A INPUT -s %s ! -p ipv6-icmp -j DROP", barredClient.Addrs[family]),
			fmt.Sprintf("-A FORWARD -s %s -j DROP", barredPod.Addrs[family]), "COMMIT")
	}
	verdicts := []lab.Check{
		lab.From(barredClient).To(every(open, c.A)).IsDropped(),
		lab.From(c.A.Client).To(every(closed, c.A)).IsDropped(),
		lab.From(c.Outside.Via(c.A)).To(every(closed, c.A)).IsDropped(),
	}
	lab.Expect(t, verdicts...)
	lab.Verify(t, append(verdicts, lab.From(c.A.Client).To(every(open, c.A)).Reaches(pod).Probes(1))...)
}

func TestIptablesFirewall(t *testing.T) {
	t.Parallel()
	c := startOnA(t, flags(withIptables))
	verifyRoutingOnA(t, c)
	guarded := lab.CreateService(t, lab.Ready(c.A.Pods[0]), lab.EveryFrontend, lab.ExternalLocal, lab.SourceRanges(c.Outside.Subnet.Strings()...))
	empty := lab.CreateService(t, nil, lab.LoadBalancer)
	c.Sync(t)
	lab.Verify(t, append(fromEverywhere(c, func(from lab.Check) lab.Check { return from.To(every(empty, c.A)).IsRefused() }),
		lab.From(c.Outside.Via(c.A)).To(guarded.LoadBalancerIP()).Reaches(c.A.Pods[0]).Probes(1),
		lab.From(c.Stranger.Via(c.A)).To(guarded.LoadBalancerIP()).IsDropped())...)
	ask(t, c.A, "status", 0, `^Firewall: +iptables, since --firewall asks for it`)

	// A new frontend leaves the DNAT rules of the others alone. One that is written again starts to count from zero.
	counted := func() []string {
		rule := regexp.MustCompile(`(?m)^\[[1-9].* -d ` + regexp.QuoteMeta(guarded.LoadBalancerIP()[0].Addr.Addr().String()) + `/32 .*DNAT.*$`)
		return rule.FindAllString(c.A.Run(t, c.A.IptablesProgram(lab.IPv4, "-save"), "--counters", "-t", "nat"), -1)
	}
	before := counted()
	lab.CreateService(t, lab.Ready(c.A.Pods[0]), lab.EveryFrontend, lab.ExternalLocal)
	c.Sync(t)
	if after := counted(); len(before) == 0 || !slices.Equal(before, after) {
		t.Errorf("the rules were\n%s\nand are now\n%s", strings.Join(before, "\n"), strings.Join(after, "\n"))
	}

	// Old ipset programs must be able to list our sets.
	listing := c.A.Run(t, "ipset", "list", "-terse")
	sets := regexp.MustCompile(`Name: (IPVS-PROXY-\S+)\nType: \S+\nRevision: (\d+)`).FindAllStringSubmatch(listing, -1)
	if len(sets) == 0 {
		t.Fatalf("none of these sets is ours:\n%s", listing)
	}
	for _, set := range sets {
		if name, revision := set[1], set[2]; revision != "0" && revision != "1" {
			t.Errorf("%s has revision %s, want at most 1", name, revision)
		}
	}
}
