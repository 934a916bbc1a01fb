//go:build lab && long

package e2e

import (
	"strings"
	"testing"

	"github.com/ipvs-proxy/ipvs-proxy/test/lab"
)

func TestStrictReversePathFiltering(t *testing.T) {
	t.Parallel()
	c := startOnA(t, lab.ProxyOptions{})
	for _, n := range c.Nodes() {
		n.SetSysctl(t, "net.ipv4.conf.all.rp_filter", "1")
	}
	verifyRoutingOnA(t, c)
}

func TestBesideRulesAndMarksLikeCalicos(t *testing.T) {
	t.Parallel()
	c := startOnA(t, lab.ProxyOptions{})
	c.Sync(t)
	const established = "-m conntrack --ctstate ESTABLISHED,RELATED -j ACCEPT"
	// It takes first place in each chain, and owns the upper half of the mark.
	restore(t, c.A,
		"*raw", "-I PREROUTING -j MARK --set-xmark 0x50000/0xffff0000", "COMMIT",
		"*mangle", "-I PREROUTING "+established,
		// Kubelets before 1.27 drop packets with this bit.
		"-A POSTROUTING -m mark --mark 0x8000/0x8000 -j DROP", "COMMIT",
		"*filter", "-I INPUT "+established, "-I FORWARD "+established,
		"-I INPUT -m mark ! --mark 0x50000/0xffff0000 -j DROP",
		"-I FORWARD -m mark ! --mark 0x50000/0xffff0000 -j DROP", "COMMIT")

	verifyRoutingOnA(t, c)
}

func TestFollowsTheKubeletsIptablesBackend(t *testing.T) {
	t.Parallel()
	// The plain iptables on PATH is the other backend, so only the hint tells.
	plain := lab.Shared(t).A.Iptables
	c := lab.NewCluster(t, lab.ClusterOptions{Iptables: map[string]string{"nft": "legacy", "legacy": "nft"}[plain]})
	c.A.StartProxy(t, lab.ProxyOptions{})
	verifyRoutingOnA(t, c)

	if rules := c.A.Run(t, "sh", "-ec", "iptables-save; ip6tables-save"); strings.Contains(rules, "IPVS-PROXY") || strings.Contains(rules, "KUBE-MARK-MASQ") {
		t.Errorf("the hint is in the %s backend, but the %s one holds:\n%s", c.A.Iptables, plain, rules)
	}
}

func TestKernelWithoutIpsetAndIptablesExtensions(t *testing.T) {
	for _, module := range []string{"ip_set", "nft_compat", "x_tables"} {
		lab.RemoveModule(t, module)
	}
	c := lab.NewCluster(t, lab.ClusterOptions{Iptables: "nft"})
	proxy := c.A.StartProxy(t, flags("--firewall=auto"))
	verifyRoutingOnA(t, c)
	ask(t, c.A, "status", 0, `^Firewall: +nftables, since iptables cannot be used`, `^Current: +yes`)
	ask(t, c.A, "doctor", 0, `^firewall +ok`, `^modules +ok`)
	ask(t, c.A, "diff", 0)

	proxy.Stop(t)
	runCleanup(t, c.A)
	if tables := c.A.Run(t, "nft", "list tables"); strings.Contains(tables, "ipvs-proxy") || len(c.A.VirtualServers(t)) > 0 {
		t.Errorf("--cleanup has left %d virtual servers, and these tables:\n%s", len(c.A.VirtualServers(t)), tables)
	}
}

func TestAutoFallsBackToIptables(t *testing.T) {
	lab.RemoveModule(t, "nft_masq")
	c := startOnA(t, flags("--firewall=auto"))
	verifyRoutingOnA(t, c)
	ask(t, c.A, "status", 0, `^Firewall: +iptables, since this kernel's nf_tables cannot run the firewall`)
	ask(t, c.A, "doctor --firewall=nftables", 1, `^firewall +failure`, `^modules +failure +the module nft_masq is kept from loading`)
}

func TestNftablesWithoutItsGateInIptables(t *testing.T) {
	lab.RemoveModule(t, "xt_connlabel")
	c := startOnA(t, flags("--firewall=auto"))
	port, pod := lab.NewPort(), c.B.Pods[0]
	addHostPort(t, c.A, port, c.A.Pods[1])
	svc := lab.CreateService(t, lab.Ready(pod), lab.LoadBalancer, onPort(port))
	c.A.Sync(t)
	ask(t, c.A, "status", 0, `^Firewall: +iptables, since .* xt_connlabel`)
	load := lab.StartLoad(t, pathsOver(c.Paths(c.A, every(svc, c.A)), lab.TCP), 1)

	c.A.Proxy().Stop(t)
	c.A.StartProxy(t, flags(withNftables))
	c.A.Sync(t)
	load.VerifyNoLoss(t)
	lab.Verify(t, allReach(c, every(svc, c.A), pod)...)
	ask(t, c.A, "diff", 0)
	if rules := c.A.Rules(t, lab.IPv4); !strings.Contains(rules, "KUBE-MARK-MASQ") || strings.Contains(rules, "IPVS-PROXY") {
		t.Errorf("want KUBE-MARK-MASQ, and no other chain of ours, in:\n%s", rules)
	}
}
