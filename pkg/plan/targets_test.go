package plan

import (
	"fmt"
	"runtime"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
)

func TestEachPortFindsItsOwnSlices(t *testing.T) {
	port := func(name string, number int32, protocol corev1.Protocol) discoveryv1.EndpointPort {
		return discoveryv1.EndpointPort{Name: &name, Port: &number, Protocol: &protocol}
	}
	var got []string
	inScene(func(n *Node, in Input) {
		for _, f := range n.Describe(in).Frontends {
			for _, e := range f.Endpoints {
				got = append(got, fmt.Sprintf("%s %v %s", f.PortName, e.Target, e.Excluded))
			}
		}
	}, pods("1"), pods(), pods("2"), pods("3"), func(s *scene) {
		s.service.Spec.Ports = []corev1.ServicePort{{Name: "web", Port: 80}, {Name: "admin", Port: 81}}
		s.slices[0].Ports = []discoveryv1.EndpointPort{port("web", 1, "TCP"), port("admin", 2, "TCP"), port("web", 3, "TCP")}
		s.slices[2].Ports = []discoveryv1.EndpointPort{port("web", 4, "UDP"), port("admin", 5, "TCP")}
		s.slices[3].Ports = []discoveryv1.EndpointPort{port("web", 6, "TCP")}
	})
	want := []string{
		"web 10.244.0.1:1 ", "web 10.244.0.3:6 ", "web 10.244.0.2:0 PortMismatch",
		"admin 10.244.0.1:2 ", "admin 10.244.0.2:5 ", "admin 10.244.0.3:0 PortMismatch",
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestSourceRangesAreNotCopiedForAddressesPastTheLimit(t *testing.T) {
	// The first range admits the node, so each address that is served needs a list of its own.
	ranges := []string{"192.168.0.0/24"}
	for n := range maxSourceRanges - 1 {
		ranges = append(ranges, fmt.Sprintf("11.0.%d.%d/32", n>>8, n&255))
	}
	allocated := func(addresses int) uint64 {
		var before, after runtime.MemStats
		inScene(func(n *Node, in Input) {
			runtime.ReadMemStats(&before)
			n.Service(in)
			runtime.ReadMemStats(&after)
		}, loadBalancer(ranges...), func(s *scene) {
			status := &s.service.Status.LoadBalancer
			for n := range addresses {
				status.Ingress = append(status.Ingress, corev1.LoadBalancerIngress{IP: fmt.Sprintf("12.0.%d.%d", n>>8, n&255)})
			}
		})
		return after.TotalAlloc - before.TotalAlloc
	}
	if few, many := allocated(30), allocated(300); many > 2*few {
		t.Errorf("300 addresses took %d bytes and 30 took %d, although as many are served", many, few)
	}
}
