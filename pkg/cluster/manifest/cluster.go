package manifest

import (
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/cluster/tracker"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/model"
)

// Cluster returns the objects as the node's proxy would see them once they are
// applied. It adds to the Notes what had to be made up, and what is not used.
func (o *Objects) Cluster(nodeName string) *tracker.Tracker {
	families := model.Families()
	cluster := tracker.New(families[:], func(model.Family) {})
	a := o.newAllocator()
	hasNodePorts := false
	for _, name := range slices.SortedFunc(maps.Keys(o.services), model.ServiceName.Compare) {
		service := o.services[name].DeepCopy()
		a.complete(service)
		grantAddresses(service, &o.Notes)
		if service.CreationTimestamp.IsZero() {
			// It is yet to be created, and so loses every conflict with one that exists.
			service.CreationTimestamp = metav1.Unix(1<<40, 0)
		}
		hasNodePorts = hasNodePorts || slices.ContainsFunc(service.Spec.Ports, func(p corev1.ServicePort) bool { return p.NodePort != 0 })
		tracked := tracker.ServiceFrom(service)
		switch {
		case tracked == nil:
			o.Notes.Add("A headless or ExternalName Service needs no proxy, and is not listed", name.String())
		case tracked.OtherProxy:
			o.Notes.Add("A Service with the label service-proxy-name is another proxy's, and is not listed", name.String())
		}
		cluster.SetService(name, tracked)
	}
	if a.madeUp > 0 {
		o.Notes.Add(fmt.Sprintf("%d ClusterIPs and NodePorts are not in the files, so they were made up", a.madeUp))
	}
	for _, slice := range o.appliedSlices() {
		cluster.SetSlice(nameOf(slice), tracker.SliceFrom(slice))
	}
	node, addresses := o.node(nodeName, hasNodePorts)
	cluster.SetNode(node)
	cluster.SetAddresses(addresses)
	return cluster
}
