//go:build lab

package e2e

import (
	"fmt"
	"net"
	"testing"

	"github.com/vishvananda/netlink"

	"github.com/ipvs-proxy/ipvs-proxy/test/lab"
)

// narrow gives a host a smaller MTU towards some addresses. Neither end of a
// connection knows, so both depend on ICMP errors or on fragments.
func narrow(t *testing.T, h *lab.Host, towards lab.Addrs) {
	t.Helper()
	for _, addr := range towards {
		ip := net.IP(addr.AsSlice())
		routes, err := h.Netlink.RouteGet(ip)
		check(t, err)
		check(t, h.Netlink.RouteReplace(&netlink.Route{
			Dst: netlink.NewIPNet(ip), Gw: routes[0].Gw, LinkIndex: routes[0].LinkIndex, MTU: 1300, MTULock: true,
		}))
	}
}

func TestSmallerMTU(t *testing.T) {
	t.Parallel()
	for name, narrowPath := range map[string]func(t *testing.T, c *lab.Cluster, client, pod *lab.Host){
		"NodeToClient":   func(t *testing.T, c *lab.Cluster, client, _ *lab.Host) { narrow(t, c.A.Host, client.Addrs) },
		"RouterToClient": func(t *testing.T, c *lab.Cluster, client, _ *lab.Host) { narrow(t, c.Router, client.Addrs) },
		"NodeToPod":      func(t *testing.T, c *lab.Cluster, _, pod *lab.Host) { narrow(t, c.A.Host, pod.Addrs) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := startOnA(t, lab.ProxyOptions{})
			client := c.Outside.Via(c.A)
			// Each frontend gets a pod of its own, which has learnt no MTU yet.
			var frontends lab.Frontends
			for i, tc := range []struct {
				node     *lab.Node
				policy   lab.Option
				nodePort bool
			}{
				{c.A, lab.ExternalLocal, false},
				{c.B, lab.ExternalCluster, false},
				{c.A, lab.ExternalLocal, true},
				{c.B, lab.ExternalCluster, true},
			} {
				pod, addrs := tc.node.AddPod(t, fmt.Sprint("fresh-", i)), lab.NewExternalAddrs()
				narrowPath(t, c, client, pod)
				// The router's own ICMP errors must find the node too.
				c.Router.AddRoute(t, addrs.Prefixes(), c.A.Addrs)
				svc := lab.CreateService(t, lab.Ready(pod), lab.LoadBalancerOn(addrs), tc.policy)
				if tc.nodePort {
					frontends = append(frontends, svc.NodePort(c.A)...)
				} else {
					frontends = append(frontends, svc.LoadBalancerIP()...)
				}
			}
			c.Sync(t)

			verifyEcho(t, hold(t, client, frontends), 64<<10)
		})
	}
}
