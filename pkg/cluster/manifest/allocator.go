package manifest

import (
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/model"
)

// firstClusterIPs are in ranges that are reserved for documentation and tests.
var firstClusterIPs = [2]netip.Addr{netip.MustParseAddr("198.18.0.1"), netip.MustParseAddr("2001:db8:5::1")}

const firstNodePort = 30000

// allocator hands out what the files leave to the API server.
type allocator struct {
	nextIPs      [2]netip.Addr
	nextNodePort int32
	takenIPs     map[string]bool
	takenPorts   map[int32]bool
	madeUp       int
}

func (o *Objects) newAllocator() *allocator {
	a := &allocator{nextIPs: firstClusterIPs, nextNodePort: firstNodePort, takenIPs: map[string]bool{}, takenPorts: map[int32]bool{}}
	for _, s := range o.services {
		_, requested := requestedAddresses(s)
		for _, ip := range slices.Concat(clusterIPsOf(&s.Spec), s.Spec.ExternalIPs, requested) {
			a.takenIPs[ip] = true
		}
		for _, ingress := range s.Status.LoadBalancer.Ingress {
			a.takenIPs[ingress.IP] = true
		}
		a.takenPorts[s.Spec.HealthCheckNodePort] = true
		for _, port := range s.Spec.Ports {
			a.takenPorts[port.NodePort] = true
		}
	}
	return a
}

// complete applies those of the API's defaults that the tracker does not.
func (a *allocator) complete(service *corev1.Service) {
	spec := &service.Spec
	if needsNoProxy(spec) {
		return
	}
	spec.ClusterIPs = clusterIPsOf(spec)
	// A cluster with one family leaves a PreferDualStack Service with one address.
	if len(spec.ClusterIPs) == 0 || !isStored(service) {
		for _, family := range familiesOf(spec)[len(spec.ClusterIPs):] {
			for a.takenIPs[a.nextIPs[family].String()] {
				a.nextIPs[family] = a.nextIPs[family].Next()
			}
			spec.ClusterIPs = append(spec.ClusterIPs, a.nextIPs[family].String())
			a.takenIPs[a.nextIPs[family].String()] = true
			a.madeUp++
		}
	}
	spec.ClusterIP = spec.ClusterIPs[0]
	allocates := spec.Type == corev1.ServiceTypeNodePort ||
		spec.Type == corev1.ServiceTypeLoadBalancer && (spec.AllocateLoadBalancerNodePorts == nil || *spec.AllocateLoadBalancerNodePorts)
	for i := range spec.Ports {
		if allocates && spec.Ports[i].NodePort == 0 {
			for a.takenPorts[a.nextNodePort] {
				a.nextNodePort++
			}
			spec.Ports[i].NodePort, a.takenPorts[a.nextNodePort] = a.nextNodePort, true
			a.madeUp++
		}
	}
}

// familiesOf takes the cluster for a dual-stack one whose first family is IPv4.
func familiesOf(spec *corev1.ServiceSpec) []model.Family {
	first := model.IPv4
	if len(spec.IPFamilies) > 0 && spec.IPFamilies[0] == corev1.IPv6Protocol || len(spec.ClusterIPs) > 0 && addrOf(spec.ClusterIPs[0]).Is6() {
		first = model.IPv6
	}
	if len(spec.IPFamilies) > 1 || len(spec.ClusterIPs) > 1 || spec.IPFamilyPolicy != nil && *spec.IPFamilyPolicy != corev1.IPFamilyPolicySingleStack {
		return []model.Family{first, 1 - first}
	}
	return []model.Family{first}
}
