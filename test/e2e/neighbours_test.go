//go:build lab

package e2e

import (
	"fmt"
	"net/netip"
	"testing"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/test/lab"
)

// TestBesideOtherProgramsOfTheNode puts several neighbours on one node, since starting a proxy is dear.
func TestBesideOtherProgramsOfTheNode(t *testing.T) {
	t.Parallel()
	c := startOnA(t, lab.ProxyOptions{})
	c.Sync(t)

	t.Run("PortmapFindsItsMarkChain", func(t *testing.T) {
		port, pod := lab.NewPort(), c.A.Pods[1]
		for family, addr := range pod.Addrs {
			match := fmt.Sprintf("-A PREROUTING -p tcp --dport %d", port)
			c.A.Restore(t, lab.Family(family), "*nat", match+" -j KUBE-MARK-MASQ",
				fmt.Sprintf("%s -j DNAT --to-destination %s", match, netip.AddrPortFrom(addr, lab.TargetPort)), "COMMIT")
		}
		lab.Verify(t, lab.From(c.Outside).To(c.A.Addrs.Port(port).Over(lab.TCP)).Reaches(pod).Showing(c.A).Probes(1))
	})

	t.Run("ADHCPClientRenewsAnAddress", func(t *testing.T) {
		// The kernel itself ends flows that are masqueraded to an address that goes, so these are not.
		pod, leased := c.A.Pods[0], c.LAN.At(201)
		svc := lab.CreateService(t, lab.Ready(pod), lab.NodePort, lab.ExternalLocal)
		c.A.AddAddrs(t, "eth0", leased)
		lab.Expect(t, lab.From(c.Outside).To(svc.NodePortOn(leased)).Reaches(pod))
		conns := hold(t, c.Outside.Host, svc.NodePortOn(leased))

		c.A.DeleteAddrs(t, "eth0", leased)
		time.Sleep(time.Second)
		c.A.AddAddrs(t, "eth0", leased)
		verifyEcho(t, conns, 1<<10)
	})

	t.Run("CalicoAndAnIngressOnTheLoadBalancerIP", func(t *testing.T) {
		restore(t, c.A, "*mangle", "-I PREROUTING -m conntrack --ctstate ESTABLISHED,RELATED -j ACCEPT", "COMMIT")
		// The frontend is its own endpoint: node B's address, on the port that it listens on.
		port := lab.NewPort()
		c.B.Serve(t, port)
		svc := lab.CreateService(t, lab.Ready(c.B), lab.Ports(lab.Port(lab.TCP, port, port)), lab.LoadBalancerOn(c.B.Addrs), lab.ExternalLocal)
		c.Sync(t)
		verifyEcho(t, hold(t, c.A.Client, svc.LoadBalancerIP()), 1<<10)
		verifyEcho(t, hold(t, c.A.Host, svc.LoadBalancerIP()), 1<<10)
		verifyEcho(t, hold(t, c.A.Client, svc.ClusterIP()), 1<<10)
		verifyEcho(t, hold(t, c.A.Host, svc.ClusterIP()), 1<<10)
	})
}

// enableFirewallLikeUfw drops what is not addressed to the node, and then whatever no rule has accepted.
func enableFirewallLikeUfw(t *testing.T, n *lab.Node) {
	t.Helper()
	restore(t, n, "*filter", ":ufw-not-local - [0:0]", "-A INPUT -i lo -j ACCEPT", "-A INPUT -p ipv6-icmp -j ACCEPT",
		"-A ufw-not-local -m addrtype --dst-type LOCAL -j RETURN", "-A ufw-not-local -j DROP",
		"-A INPUT -m conntrack --ctstate ESTABLISHED,RELATED -j ACCEPT", "-A INPUT -j ufw-not-local",
		`-A INPUT -m comment --comment "drop all" -j DROP`, "-A FORWARD -j REJECT", "COMMIT")
}

func TestBehindAFirewallLikeUfw(t *testing.T) {
	t.Parallel()
	c := lab.NewCluster(t, lab.ClusterOptions{})
	// Node A has the firewall before its proxy starts, and node B gets it later.
	enableFirewallLikeUfw(t, c.A)
	for _, n := range c.Nodes() {
		n.StartProxy(t, flags("--ipvs-sync-period=4s"))
	}
	svc := lab.CreateService(t, lab.Ready(c.A.Pods[0], c.B.Pods[0]), lab.EveryFrontend, lab.ExternalLocal)
	c.A.Sync(t)
	c.B.Sync(t)
	enableFirewallLikeUfw(t, c.B)

	for _, n := range c.Nodes() {
		lab.Expect(t, lab.From(c.Outside.Via(n)).To(external(svc, n)).Reaches(n.Pods[0]).Probes(1))
		lab.Verify(t, lab.From(c.Outside).To(n.Addrs.Port(lab.TargetPort)).IsDropped())
	}
}
