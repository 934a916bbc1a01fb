//go:build lab

package e2e

import (
	"testing"

	"github.com/ipvs-proxy/ipvs-proxy/test/lab"
)

func TestHandWrittenBaseChainsInTheTablesOfIptables(t *testing.T) {
	t.Parallel()
	c := lab.NewCluster(t, lab.ClusterOptions{Iptables: "nft"})
	for _, n := range c.Nodes() {
		n.Run(t, "nft", `add table ip nat; add chain ip nat postrouting { type nat hook postrouting priority 100; }
			add chain ip mangle output { type route hook output priority -150; }`)
		// A loaded table makes the other backend look used.
		n.Run(t, "iptables-legacy", "-S")
	}
	c.A.StartProxy(t, flags(withNftables))
	c.B.StartProxy(t, flags(withIptables))
	svc := lab.CreateService(t, lab.Ready(c.A.Pods[0]), lab.LoadBalancer)
	c.Sync(t)

	for _, n := range c.Nodes() {
		lab.Verify(t, lab.From(c.Outside.Via(n)).To(every(svc, n)).Reaches(c.A.Pods[0]).Probes(1))
		n.Proxy().ExpectLog(t, `"Found iptables" family="IPv4" program="iptables-nft"`)
		n.Run(t, "iptables-nft", "-t", "nat", "-C", "PREROUTING", "-j", "IPVS-PROXY-PREROUTING")
	}
	ask(t, c.B, "doctor", 0, `^iptables +ok`)
}
