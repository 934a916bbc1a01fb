//go:build lab

package e2e

import (
	"testing"

	"github.com/ipvs-proxy/ipvs-proxy/test/lab"
)

// The test runs alone, because its many Services would slow every other proxy.
func TestTerminatingEndpointsAreTheFallBack(t *testing.T) {
	c := lab.Shared(t)
	local, otherLocal, remote := c.A.Pods[0], c.A.Pods[1], c.B.Pods[0]
	const ready, terminating, stopped = lab.StateReady, lab.StateTerminating, lab.StateStopped
	var checks []lab.Check
	for _, tc := range []struct {
		states [3]lab.State
		// cluster and onA are the sets for the Cluster and the Local policies.
		cluster, onA []lab.Party
	}{
		{[3]lab.State{terminating, ready, terminating}, []lab.Party{otherLocal}, []lab.Party{otherLocal}},
		{[3]lab.State{terminating, stopped, ready}, []lab.Party{remote}, []lab.Party{local}},
		{[3]lab.State{terminating, stopped, terminating}, []lab.Party{local, remote}, []lab.Party{local}},
		{[3]lab.State{stopped, stopped, terminating}, []lab.Party{remote}, nil},
		{[3]lab.State{stopped, stopped, stopped}, nil, nil},
	} {
		outcome := func(check lab.Check, isLocal bool) lab.Check {
			switch {
			case tc.cluster == nil:
				return check.IsRefused()
			case !isLocal:
				return check.Reaches(tc.cluster...).Probes(3)
			case tc.onA == nil:
				return check.IsDropped()
			}
			return check.Reaches(tc.onA...).Probes(3)
		}
		endpoints := []lab.Endpoint{{Host: local, State: tc.states[0]}, {Host: otherLocal, State: tc.states[1]}, {Host: remote, State: tc.states[2]}}
		for _, p := range policies {
			svc := lab.CreateService(t, endpoints, p.options()...)
			checks = append(checks,
				outcome(lab.From(c.A.Client).To(svc.ClusterIP()), p.internalLocal),
				outcome(lab.From(c.A.Client).To(svc.LoadBalancerIP()), false),
				outcome(lab.From(c.Outside.Via(c.A)).To(svc.LoadBalancerIP(), svc.NodePort(c.A)), p.externalLocal),
			)
		}
	}
	c.Sync(t)
	lab.Verify(t, checks...)
}

func TestLocalEndpointComesAndGoesUnderExternalLocal(t *testing.T) {
	t.Parallel()
	c := lab.Shared(t)
	local, remote, outside := c.A.Pods[0], c.B.Pods[0], c.Outside.Via(c.A)
	svc := lab.CreateService(t, lab.Ready(local, remote), lab.EveryFrontend, lab.ExternalLocal)
	c.Sync(t)
	lab.Verify(t,
		lab.From(outside).To(external(svc, c.A)).Reaches(local).Showing(outside).Probes(2),
		lab.From(c.A.Client).To(external(svc, c.A)).Reaches(local, remote).Showing(c.A.Client).Probes(2),
	)

	svc.SetEndpoints(t, lab.Ready(remote)...)
	c.Sync(t)
	lab.Verify(t,
		lab.From(outside).To(external(svc, c.A)).IsDropped(),
		lab.From(c.A.Client).To(external(svc, c.A)).Reaches(remote).Showing(c.A.Client).Probes(2),
		lab.From(c.A).To(external(svc, c.A)).Reaches(remote).Showing(c.A).Probes(2),
	)

	svc.Update(t, lab.ExternalCluster)
	c.Sync(t)
	lab.Verify(t, lab.From(outside).To(external(svc, c.A)).Reaches(remote).Showing(c.A).Probes(2))
}
