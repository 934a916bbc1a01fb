//go:build lab

package e2e

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/ipvs-proxy/ipvs-proxy/test/lab"
)

func TestZoneHints(t *testing.T) {
	t.Parallel()
	c := lab.Shared(t)
	a, b := c.A.Pods[0], c.B.Pods[0]
	hinted := []lab.Endpoint{{Host: a, ForZone: "zone-a"}, {Host: b, ForZone: "zone-b"}}
	svc := lab.CreateService(t, hinted, lab.LoadBalancer)
	partly := lab.CreateService(t, []lab.Endpoint{hinted[0], {Host: b}})
	// Hints never narrow the local set.
	local := lab.CreateService(t, []lab.Endpoint{{Host: a, ForZone: "zone-b"}, {Host: b, ForZone: "zone-a"}}, lab.InternalLocal)
	c.Sync(t)
	lab.Verify(t,
		lab.From(c.A.Client).To(svc.ClusterIP(), local.ClusterIP()).Reaches(a),
		lab.From(c.B.Client).To(svc.ClusterIP(), local.ClusterIP()).Reaches(b),
		lab.From(c.Outside.Via(c.B)).To(external(svc, c.B)).Reaches(b),
		lab.From(c.A.Client).To(partly.ClusterIP()).Reaches(a, b),
	)

	// No other test of the shared cluster depends on the zone of node B.
	moveB := func(zone string) {
		c.B.Update(t, func(n *corev1.Node) { n.Labels[corev1.LabelTopologyZone] = zone })
	}
	defer moveB("zone-b")
	moveB("zone-a")
	lab.Expect(t, lab.From(c.B.Client).To(svc.ClusterIP()).Reaches(a))
	moveB("zone-without-endpoints")
	lab.Expect(t, lab.From(c.B.Client).To(svc.ClusterIP()).Reaches(a, b))
}

func TestNodeHints(t *testing.T) {
	t.Parallel()
	c := lab.Shared(t)
	a, b1, b2 := c.A.Pods[0], c.B.Pods[0], c.B.Pods[1]
	svc := lab.CreateService(t, []lab.Endpoint{
		{Host: a, ForNode: c.A.Name, ForZone: "zone-a"},
		{Host: b1, ForNode: c.B.Name, ForZone: "zone-a"},
		{Host: b2, ForNode: "another-node", ForZone: "zone-c"},
	})
	c.Sync(t)
	lab.Verify(t,
		lab.From(c.A.Client).To(svc.ClusterIP()).Reaches(a),
		lab.From(c.B.Client).To(svc.ClusterIP()).Reaches(b1),
	)

	// With no endpoint for the node, its zone decides.
	svc.SetEndpoints(t,
		lab.Endpoint{Host: b1, ForNode: c.B.Name, ForZone: "zone-a"},
		lab.Endpoint{Host: b2, ForNode: "another-node", ForZone: "zone-c"},
	)
	c.Sync(t)
	lab.Verify(t, lab.From(c.A.Client).To(svc.ClusterIP()).Reaches(b1))
}
