//go:build lab

package e2e

import (
	"testing"

	"github.com/ipvs-proxy/ipvs-proxy/test/lab"
)

func TestNodePortAddresses(t *testing.T) {
	t.Parallel()
	// The node's addresses are its main ones and its gateway addresses.
	type served struct{ main, gateway bool }
	for _, tc := range []struct {
		name, value string
		want        [2]served
	}{
		{"Primary", "primary", [2]served{{main: true}, {main: true}}},
		{"All", "all", [2]served{{true, true}, {true, true}}},
		{"LocalhostAndCIDRs", "localhost," + lab.PodRange.String(), [2]served{{gateway: true}, {gateway: true}}},
		{"NoCIDROfOneFamily", lab.PodRange[lab.IPv4].String(), [2]served{{gateway: true}, {true, true}}},
	} {
		t.Run(tc.name, func(t *testing.T) {
			t.Parallel()
			c := startOnA(t, flags("--nodeport-addresses="+tc.value))
			pod := c.B.Pods[0]
			svc := lab.CreateService(t, lab.Ready(pod), lab.NodePort)
			c.Sync(t)

			outcome := func(to lab.Frontends, served bool) lab.Check {
				if served {
					return lab.From(c.Neighbour).To(to).Reaches(pod).Probes(1)
				}
				return lab.From(c.Neighbour).To(to).IsRefused()
			}
			for _, family := range lab.Families {
				lab.Verify(t,
					outcome(svc.NodePort(c.A).In(family), tc.want[family].main),
					outcome(svc.NodePortOn(c.A.Gateway).In(family), tc.want[family].gateway),
				)
			}
		})
	}
}

func TestNodePortsFollowAddresses(t *testing.T) {
	t.Parallel()
	// With a long period, only the kernel's events can tell the proxy.
	c := startOnA(t, flags("--ipvs-sync-period=1h"))
	pod, floating := c.B.Pods[0], c.LAN.At(200)
	svc := lab.CreateService(t, lab.Ready(pod), lab.NodePort)
	c.Sync(t)

	c.A.AddAddrs(t, "eth0", floating)
	lab.Expect(t, lab.From(c.Outside).To(svc.NodePortOn(floating)).Reaches(pod))

	// The address moves to another machine, which the node must then reach.
	c.A.DeleteAddrs(t, "eth0", floating)
	c.Neighbour.AddAddrs(t, "eth0", floating)
	c.Neighbour.Serve(t, uint16(svc.Spec.Ports[0].NodePort))
	lab.Expect(t, lab.From(c.A).To(svc.NodePortOn(floating)).Reaches(c.Neighbour))
}

func TestNodePortOnLoopbackIsRefused(t *testing.T) {
	t.Parallel()
	c := lab.Shared(t)
	cluster := lab.CreateService(t, lab.Ready(c.A.Pods[0]), lab.NodePort)
	local := lab.CreateService(t, lab.Ready(c.B.Pods[0]), lab.NodePort, lab.ExternalLocal)
	c.Sync(t)

	lab.Verify(t, lab.From(c.A).To(cluster.NodePortOn(lab.Loopback), local.NodePortOn(lab.Loopback)).IsRefused())
}

func TestMasqueradedReplyIsNeverTakenForANodePortRequest(t *testing.T) {
	t.Parallel()
	c := lab.Shared(t)
	pod := c.B.Pods[0]
	svc := lab.CreateService(t, lab.Ready(pod), lab.NodePort)
	c.Sync(t)

	// Masquerade would rather keep the client's port, so start with a NodePort.
	// The pod replies to whichever it picks, on the node's address.
	const firstNodePort, lastNodePort = 30000, 32767
	for _, to := range svc.NodePort(c.A) {
		options := lab.DialOptions{LocalPort: to.Addr.Port()}
		for range 20 {
			conn, err := c.Stranger.Dial(to, options)
			if err != nil {
				t.Fatalf("from port %d to %s: %v", options.LocalPort, to, err)
			}
			conn.Close()
			if got := conn.Answer; got.Backend != pod.Name || got.Source.Port() >= firstNodePort && got.Source.Port() <= lastNodePort {
				t.Fatalf("want %s to see a port that is no NodePort, but %s", pod, got)
			}
			options.LocalPort = 0
		}
	}
}
