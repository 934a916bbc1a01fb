//go:build lab

package e2e

import (
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/ipvs-proxy/ipvs-proxy/test/lab"
)

func TestSourceRanges(t *testing.T) {
	t.Parallel()
	c := lab.Shared(t)
	pod, allowed, stranger := c.A.Pods[0], c.Outside.Via(c.A), c.Stranger.Via(c.A)
	ranges := lab.SourceRanges(" "+c.Outside.Subnet[lab.IPv4].String()+" ", c.Outside.Subnet[lab.IPv6].String())
	services := []*lab.Service{
		lab.CreateService(t, lab.Ready(pod), lab.EveryFrontend, ranges),
		lab.CreateService(t, lab.Ready(pod), lab.EveryFrontend, ranges, lab.ExternalLocal),
	}
	verifyAll := func(checksFor func(*lab.Service) []lab.Check) {
		t.Helper()
		c.Sync(t)
		lab.Verify(t, append(checksFor(services[0]), checksFor(services[1])...)...)
	}
	verifyAll(func(svc *lab.Service) []lab.Check {
		return []lab.Check{
			lab.From(allowed).To(svc.LoadBalancerIP()).Reaches(pod).Probes(1),
			lab.From(stranger).To(svc.LoadBalancerIP()).IsDropped(),
			lab.From(c.A.Client).To(svc.LoadBalancerIP()).IsDropped(),
			lab.From(c.A).To(svc.LoadBalancerIP()).IsDropped(),
			// Only the load-balancer IP is guarded.
			lab.From(stranger).To(svc.ClusterIP(), svc.NodePort(c.A), svc.ExternalIP()).Reaches(pod).Probes(1),
		}
	})

	for _, svc := range services {
		svc.Update(t, lab.SourceRanges(slices.Concat(c.Stranger.Subnet.Strings(), lab.PodRange.Strings(), c.LAN.Strings())...))
	}
	verifyAll(func(svc *lab.Service) []lab.Check {
		return []lab.Check{
			lab.From(allowed).To(svc.LoadBalancerIP()).IsDropped(),
			lab.From(stranger).To(svc.LoadBalancerIP()).Reaches(pod).Probes(1),
			lab.From(c.A.Client).To(svc.LoadBalancerIP()).Reaches(pod).Probes(1),
			lab.From(c.A).To(svc.LoadBalancerIP()).Reaches(pod).Probes(1),
		}
	})
}

func TestSourceRangesThatAdmitEveryone(t *testing.T) {
	t.Parallel()
	c := lab.Shared(t)
	pod, stranger := c.B.Pods[0], c.Stranger.Via(c.A)
	zero := lab.CreateService(t, lab.Ready(pod), lab.LoadBalancer, lab.SourceRanges("192.0.2.0/24", "0.0.0.0/0", "::/0"))
	oneFamily := lab.CreateService(t, lab.Ready(pod), lab.LoadBalancer, lab.SourceRanges("192.0.2.0/24"))
	c.Sync(t)

	lab.Verify(t,
		lab.From(stranger).To(zero.LoadBalancerIP(), oneFamily.LoadBalancerIP().In(lab.IPv6)).Reaches(pod).Probes(1),
		lab.From(stranger).To(oneFamily.LoadBalancerIP().In(lab.IPv4)).IsDropped(),
	)
}

func TestIPModeProxyLeavesTrafficToTheLoadBalancer(t *testing.T) {
	t.Parallel()
	c := lab.Shared(t)
	pod, balancer, port := c.B.Pods[0], c.Neighbour, lab.NewPort()
	balancer.Serve(t, port)
	ipMode := func(mode corev1.LoadBalancerIPMode) lab.Option {
		return func(s *corev1.Service) {
			for i := range s.Status.LoadBalancer.Ingress {
				s.Status.LoadBalancer.Ingress[i].IPMode = &mode
			}
		}
	}
	svc := lab.CreateService(t, lab.Ready(pod), onPort(port), lab.LoadBalancerOn(balancer.Addrs), ipMode(corev1.LoadBalancerIPModeProxy))
	c.Sync(t)
	lab.Verify(t,
		lab.From(c.A.Client).To(svc.LoadBalancerIP()).Reaches(balancer).Showing(c.A.Client),
		lab.From(c.A).To(svc.LoadBalancerIP()).Reaches(balancer),
		lab.From(balancer).To(svc.NodePort(c.A)).Reaches(pod),
	)

	svc.Update(t, ipMode(corev1.LoadBalancerIPModeVIP))
	lab.Expect(t, lab.From(c.A.Client).To(svc.LoadBalancerIP()).Reaches(pod), lab.From(c.A).To(svc.LoadBalancerIP()).Reaches(pod))
}

func TestLoadBalancerProbesFromItsOwnIP(t *testing.T) {
	t.Parallel()
	c := lab.Shared(t)
	pod, balancer := c.A.Pods[0], c.Neighbour
	svc := lab.CreateService(t, lab.Ready(pod), onPort(lab.NewPort()), lab.LoadBalancerOn(balancer.Addrs), lab.ExternalLocal)
	c.Sync(t)

	expectHealth(t, balancer, c.A, svc, 1)
	lab.Verify(t,
		lab.From(balancer).To(svc.NodePort(c.A)).Reaches(pod).Showing(balancer),
		lab.From(balancer).To(c.A.Addrs.Port(lab.TargetPort)).Reaches(c.A).Showing(balancer),
	)
}
