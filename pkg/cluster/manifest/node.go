package manifest

import (
	"fmt"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/cluster/tracker"
)

// standInNodeIPs are reserved for documentation.
var standInNodeIPs = [2]netip.Addr{netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("2001:db8::1")}

// node returns the Node of this name, and in order the addresses that its machine is taken to hold.
func (o *Objects) node(name string, hasNodePorts bool) (node tracker.Node, addresses []netip.Addr) {
	var object *corev1.Node
	for _, candidate := range o.nodes {
		if candidate.Name == name {
			object = candidate
		}
	}
	if object != nil {
		node, addresses = tracker.NodeFrom(object), o.addressesOf(object, hasNodePorts)
	} else {
		node.Zone = o.zoneOf(name)
		if node.Zone != "" {
			o.Notes.Add(fmt.Sprintf("The zone of %+q is taken from its endpoints, since the files lack that Node", name), node.Zone)
		}
		for other := range o.nodes {
			o.Notes.Add(fmt.Sprintf("--node %+q is none of the Nodes in the files", name), other.Name)
		}
	}
	if len(addresses) == 0 {
		node.IPs, addresses = standInNodeIPs, standInNodeIPs[:]
		if hasNodePorts {
			o.Notes.Add(fmt.Sprintf("The files have no Node %+q with an address, so its addresses were made up", name))
		}
	}
	return node, addresses
}

func (o *Objects) addressesOf(node *corev1.Node, hasNodePorts bool) (addresses []netip.Addr) {
	for _, address := range node.Status.Addresses {
		addr := addrOf(address.Address)
		if address.Type != corev1.NodeInternalIP && address.Type != corev1.NodeExternalIP || !tracker.IsUsable(addr) {
			continue
		}
		addresses = append(addresses, addr)
		if address.Type == corev1.NodeExternalIP && hasNodePorts {
			o.Notes.Add("The machine is assumed to hold its Node's ExternalIP, which behind a cloud's NAT it does not", addr.String())
		}
	}
	slices.SortFunc(addresses, netip.Addr.Compare)
	return slices.Compact(addresses)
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
