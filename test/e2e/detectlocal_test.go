//go:build lab

package e2e

import (
	"testing"

	"github.com/ipvs-proxy/ipvs-proxy/test/lab"
)

func TestDetectLocalModes(t *testing.T) {
	t.Parallel()
	for _, tc := range []struct {
		mode, flag string
		// seesOtherNodesPods is set if the mode takes those for pods too.
		seesOtherNodesPods bool
	}{
		{"ClusterCIDR", "--cluster-cidr=" + lab.PodRange.String(), true},
		// The cluster's range must have no say in this mode.
		{"NodeCIDR", "--cluster-cidr=" + lab.PodRange.String(), false},
		{"BridgeInterface", "--pod-bridge-interface=" + lab.PodBridge, false},
		{"InterfaceNamePrefix", "--pod-interface-name-prefix=" + lab.PodLinkPrefix, false},
	} {
		t.Run(tc.mode, func(t *testing.T) {
			t.Parallel()
			c := lab.NewCluster(t, lab.ClusterOptions{PodBridge: tc.mode == "BridgeInterface"})
			c.A.StartProxy(t, flags("--detect-local-mode="+tc.mode, tc.flag))
			near, far, outside := c.A.Pods[0], c.B.Pods[0], c.Outside.Via(c.A)
			here := lab.CreateService(t, lab.Ready(near))
			there := lab.CreateService(t, lab.Ready(far), lab.LoadBalancer, lab.ExternalLocal)
			// Node B has no proxy, and hands this Service's traffic to node A.
			c.B.AddRoute(t, here.ClusterAddrs().Prefixes(), c.A.Addrs)
			c.Sync(t)

			var otherPodShows lab.Party = c.A
			if tc.seesOtherNodesPods {
				otherPodShows = c.B.Client
			}
			lab.Verify(t,
				lab.From(c.A.Client).To(here.ClusterIP()).Reaches(near).Showing(c.A.Client).Probes(1),
				lab.From(c.A.Client).To(every(there, c.A)).Reaches(far).Showing(c.A.Client).Probes(1),
				lab.From(c.A).To(every(there, c.A)).Reaches(far).Showing(c.A).Probes(1),
				lab.From(c.B.Client).To(here.ClusterIP()).Reaches(near).Showing(otherPodShows).Probes(1),
				lab.From(outside).To(here.ClusterIP()).Reaches(near).Showing(c.A).Probes(1),
				lab.From(outside).To(external(there, c.A)).IsDropped(),
			)
		})
	}
}

func TestWithoutADetectorPodsCountAsOutside(t *testing.T) {
	t.Parallel()
	c := startOnA(t, lab.ProxyOptions{Omit: "--cluster-cidr"})
	near, far, outside := c.A.Pods[0], c.B.Pods[0], c.Outside.Via(c.A)
	here := lab.CreateService(t, lab.Ready(near))
	there := lab.CreateService(t, lab.Ready(far), lab.LoadBalancer, lab.ExternalLocal)
	c.Sync(t)

	lab.Verify(t,
		lab.From(outside).To(here.ClusterIP()).Reaches(near).Showing(outside).Probes(1),
		lab.From(c.A.Client).To(there.ClusterIP()).Reaches(far).Showing(c.A.Client).Probes(1),
		lab.From(c.A.Client).To(there.LoadBalancerIP()).IsDropped(),
		lab.From(c.A).To(every(there, c.A)).Reaches(far).Showing(c.A).Probes(1),
	)
}
