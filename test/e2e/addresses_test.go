//go:build lab

package e2e

import (
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/ipvs-proxy/ipvs-proxy/test/lab"
)

func TestOnlyServicePortsAreCapturedOnAnAddressThatHasAnOwner(t *testing.T) {
	t.Parallel()
	c := lab.Shared(t)
	pod := c.A.Pods[0]
	var checks []lab.Check
	// For node A these are its own address, another node's and a neighbour's.
	for _, owner := range []*lab.Host{c.A.Host, c.B.Host, c.Neighbour} {
		byIP := lab.CreateService(t, lab.Ready(pod), onPort(lab.NewPort()), lab.ExternalIPs(owner.Addrs))
		byBalancer := lab.CreateService(t, lab.Ready(pod), onPort(lab.NewPort()), lab.LoadBalancerOn(owner.Addrs))
		clients := []*lab.Host{c.A.Client, c.A.Host, c.B.Client, c.B.Host}
		if owner.Node != nil {
			clients = append(clients, c.Outside.Host)
		}
		for _, client := range clients {
			checks = append(checks, lab.From(client).To(byIP.ExternalIP(), byBalancer.LoadBalancerIP()).Reaches(pod).Probes(1))
		}
	}
	c.Sync(t)

	lab.Verify(t, checks...)
	// The hosts' own backends stand for SSH and the kubelet.
	verifyPlainTraffic(t, c)
}

func TestNodesDoNotAnswerNeighbourDiscoveryForExternalAddresses(t *testing.T) {
	t.Parallel()
	c := lab.Shared(t)
	pod, onLink := c.B.Pods[0], c.LAN.At(200)
	svc := lab.CreateService(t, lab.Ready(pod), lab.LoadBalancerOn(onLink))
	c.Sync(t)

	// The probes only make the neighbour ask who has the addresses.
	for _, to := range svc.LoadBalancerIP().Over(lab.TCP) {
		if conn, err := c.Neighbour.Dial(to, lab.DialOptions{Wait: 1500 * time.Millisecond}); err == nil {
			conn.Close()
			t.Errorf("%s was answered by %s", to, conn.Answer.Backend)
		}
	}
	entries, err := c.Neighbour.Netlink.NeighList(0, netlink.FAMILY_ALL)
	check(t, err)
	for _, entry := range entries {
		if addr, _ := netip.AddrFromSlice(entry.IP); slices.Contains(onLink[:], addr.Unmap()) && len(entry.HardwareAddr) > 0 {
			t.Errorf("%s claims %s", entry.HardwareAddr, addr)
		}
	}

	// Packets that are sent to a node are served all the same.
	c.Neighbour.AddRoute(t, onLink.Prefixes(), c.A.Addrs)
	t.Cleanup(func() {
		for _, addr := range onLink {
			check(t, c.Neighbour.Netlink.RouteDel(&netlink.Route{Dst: netlink.NewIPNet(addr.AsSlice())}))
		}
	})
	lab.Verify(t, lab.From(c.Neighbour).To(svc.LoadBalancerIP()).Reaches(pod))
}

// verifyNoHostDaemon wants a ClusterIP's other ports refused, though node A
// listens on TargetPort on every address.
func verifyNoHostDaemon(t *testing.T, c *lab.Cluster, svc *lab.Service) {
	t.Helper()
	lab.Verify(t, fromEverywhere(c, func(from lab.Check) lab.Check {
		return from.To(svc.ClusterAddrs().Port(lab.TargetPort)).IsRefused()
	})...)
}

func TestNoHostDaemonAnswersOnAClusterIP(t *testing.T) {
	t.Parallel()
	c := lab.Shared(t)
	svc := lab.CreateService(t, lab.Ready(c.B.Pods[0]))
	c.Sync(t)
	verifyNoHostDaemon(t, c, svc)
}

func isBound(t *testing.T, n *lab.Node, addr netip.Addr) bool {
	t.Helper()
	link, err := n.Netlink.LinkByName("kube-ipvs0")
	check(t, err)
	var addrs []netlink.Addr
	// Other tests' Services come and go, which interrupts a listing.
	lab.Eventually(t, func() (err error) {
		addrs, err = n.Netlink.AddrList(link, netlink.FAMILY_ALL)
		return err
	})
	return slices.ContainsFunc(addrs, func(a netlink.Addr) bool { return a.IP.Equal(addr.AsSlice()) })
}
