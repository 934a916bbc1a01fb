package manifest

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/cluster/tracker"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/model"
)

// What a cluster would allocate is taken from ranges that are reserved for documentation and tests.
var (
	firstClusterIPs = [2]netip.Addr{netip.MustParseAddr("198.18.0.1"), netip.MustParseAddr("2001:db8:5::1")}
	standInNodeIPs  = [2]netip.Addr{netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("2001:db8::1")}
)

const firstNodePort = 30000

// Cluster returns the objects as the node's proxy would see them once they are
// applied. The notes say what had to be made up.
func (o *Objects) Cluster(nodeName string) (cluster *tracker.Tracker, notes []string) {
	families := model.Families()
	cluster = tracker.New(families[:], func(model.Family) {})
	a := o.newAllocator()
	hasNodePorts := false
	for _, name := range slices.SortedFunc(maps.Keys(o.services), model.ServiceName.Compare) {
		service := o.services[name].DeepCopy()
		a.complete(&service.Spec)
		if service.CreationTimestamp.IsZero() {
			// It is yet to be created, and so loses every conflict with one that exists.
			service.CreationTimestamp = metav1.Unix(1<<40, 0)
		}
		hasNodePorts = hasNodePorts || slices.ContainsFunc(service.Spec.Ports, func(p corev1.ServicePort) bool { return p.NodePort != 0 })
		cluster.SetService(name, tracker.ServiceFrom(service))
	}
	for name, slice := range o.slices {
		slice = slice.DeepCopy()
		for i, port := range slice.Ports {
			slice.Ports[i].Name = cmp.Or(port.Name, new(""))
		}
		cluster.SetSlice(name, tracker.SliceFrom(slice))
	}
	if a.madeUp > 0 {
		notes = append(notes, fmt.Sprintf("%d ClusterIPs and NodePorts are not in the files, so they were made up", a.madeUp))
	}

	var node tracker.Node
	if object := o.nodes[model.ServiceName{Namespace: metav1.NamespaceDefault, Name: nodeName}]; object != nil {
		node = tracker.NodeFrom(object)
	} else {
		node.Zone = o.zoneOf(nodeName)
	}
	if node.IPs == [2]netip.Addr{} {
		node.IPs = standInNodeIPs
		if hasNodePorts {
			notes = append(notes, fmt.Sprintf("The files have no Node %+q with an address, so its addresses were made up", nodeName))
		}
	}
	cluster.SetNode(node)
	cluster.SetAddresses(slices.DeleteFunc(slices.Clone(node.IPs[:]), func(addr netip.Addr) bool { return !addr.IsValid() }))
	return cluster, notes
}

// zoneOf goes by the node's endpoints.
func (o *Objects) zoneOf(nodeName string) (zone string) {
	for _, slice := range o.slices {
		for _, e := range slice.Endpoints {
			if e.NodeName != nil && *e.NodeName == nodeName && e.Zone != nil {
				zone = max(zone, *e.Zone)
			}
		}
	}
	return zone
}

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
		for _, ip := range slices.Concat([]string{s.Spec.ClusterIP}, s.Spec.ClusterIPs, s.Spec.ExternalIPs) {
			a.takenIPs[ip] = true
		}
		for _, ingress := range s.Status.LoadBalancer.Ingress {
			a.takenIPs[ingress.IP] = true
		}
		for _, port := range s.Spec.Ports {
			a.takenPorts[port.NodePort] = true
		}
	}
	return a
}

// complete applies those of the API's defaults that the tracker does not.
func (a *allocator) complete(spec *corev1.ServiceSpec) {
	if spec.Type == corev1.ServiceTypeExternalName {
		return
	}
	if spec.ClusterIP == "" && len(spec.ClusterIPs) == 0 {
		for _, family := range familiesOf(spec) {
			for a.takenIPs[a.nextIPs[family].String()] {
				a.nextIPs[family] = a.nextIPs[family].Next()
			}
			spec.ClusterIPs = append(spec.ClusterIPs, a.nextIPs[family].String())
			a.takenIPs[a.nextIPs[family].String()] = true
			a.madeUp++
		}
	}
	if spec.ClusterIP == "" {
		spec.ClusterIP = spec.ClusterIPs[0]
	}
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
	if len(spec.IPFamilies) > 0 && spec.IPFamilies[0] == corev1.IPv6Protocol {
		first = model.IPv6
	}
	if len(spec.IPFamilies) > 1 || spec.IPFamilyPolicy != nil && *spec.IPFamilyPolicy != corev1.IPFamilyPolicySingleStack {
		return []model.Family{first, 1 - first}
	}
	return []model.Family{first}
}
