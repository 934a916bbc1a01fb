package tracker

import (
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/internal/cidr"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/model"
)

// taintScaleDown is the cluster autoscaler's notice that it will delete a node.
const taintScaleDown = "ToBeDeletedByClusterAutoscaler"

// Node is what Services' plans need of this machine's Node. Its arrays are indexed by family.
type Node struct {
	Zone     string
	IPs      [2]netip.Addr
	PodCIDRs [2]netip.Prefix
}

// NodeFrom shrinks a Node.
func NodeFrom(in *corev1.Node) Node {
	node := Node{Zone: in.Labels[corev1.LabelTopologyZone]}
	for _, kind := range []corev1.NodeAddressType{corev1.NodeInternalIP, corev1.NodeExternalIP} {
		for _, address := range in.Status.Addresses {
			if addr, ok := parseAddr(address.Address); ok && address.Type == kind && !node.IPs[model.FamilyOf(addr)].IsValid() {
				node.IPs[model.FamilyOf(addr)] = addr
			}
		}
	}
	for _, text := range slices.Backward(append([]string{in.Spec.PodCIDR}, in.Spec.PodCIDRs...)) {
		if pods, ok := cidr.Parse(text); ok {
			node.PodCIDRs[model.FamilyOf(pods.Addr())] = pods
		}
	}
	return node
}

// Eligible reports whether load balancers should send traffic to a Node.
func Eligible(node *corev1.Node) bool {
	return node.DeletionTimestamp == nil &&
		!slices.ContainsFunc(node.Spec.Taints, func(taint corev1.Taint) bool { return taint.Key == taintScaleDown })
}
