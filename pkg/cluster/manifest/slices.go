package manifest

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/model"
)

// legacyEndpoints is what EndpointSlices replace.
type legacyEndpoints = corev1.Endpoints //nolint:staticcheck // People still write it, and clusters still mirror it.

const (
	mirroringController = "endpointslicemirroring-controller.k8s.io"
	// leaderAnnotation marks an Endpoints object that is only a lock.
	leaderAnnotation = "control-plane.alpha.kubernetes.io/leader"
)

// appliedSlices returns the slices that a cluster would hold: those of the files, and the mirrors of Endpoints.
func (o *Objects) appliedSlices() (applied []*discoveryv1.EndpointSlice) {
	hasSlices := map[model.ServiceName]bool{}
	for name, slice := range o.slices {
		owner := model.ServiceName{Namespace: name.Namespace, Name: slice.Labels[discoveryv1.LabelServiceName]}
		hasSlices[owner] = true
		if slice.Labels[discoveryv1.LabelManagedBy] == mirroringController && o.isMirrored(owner) {
			// A new mirror replaces it.
			continue
		}
		o.noteUnused(slice, owner)
		slice = slice.DeepCopy()
		for i, port := range slice.Ports {
			slice.Ports[i].Name = cmp.Or(port.Name, new(""))
		}
		applied = append(applied, slice)
	}
	for name, endpoints := range o.endpoints {
		switch {
		case o.isMirrored(name):
			applied = append(applied, mirror(endpoints, &o.Notes)...)
		case !hasSlices[name]:
			o.Notes.Add("An Endpoints object is not used: a cluster mirrors it only for a Service of its name that has no selector, "+
				"and not with the label skip-mirror", name.String())
		}
	}
	return applied
}

// noteUnused names what a cluster accepts of a slice, and no proxy acts on.
func (o *Objects) noteUnused(slice *discoveryv1.EndpointSlice, owner model.ServiceName) {
	name := nameOf(slice).String()
	_, forHeadless := slice.Labels[corev1.IsHeadlessService]
	switch {
	case o.services[owner] == nil:
		o.Notes.Add("An EndpointSlice is not used: its label "+discoveryv1.LabelServiceName+" names no Service that was read in its namespace", name)
	case needsNoProxy(&o.services[owner].Spec):
		// The Service has a note of its own.
	case forHeadless:
		o.Notes.Add("An EndpointSlice is not used: its label "+corev1.IsHeadlessService+" hides it from proxies", name)
	case !holdsIPs(slice.AddressType):
		o.Notes.Add("An EndpointSlice is not used: no proxy serves the addressType FQDN", name)
	case slices.ContainsFunc(slice.Endpoints, func(e discoveryv1.Endpoint) bool { return len(e.Addresses) > 1 }):
		o.Notes.Add("Only the first address of an endpoint is used, so give each address an endpoint of its own", name)
	}
}

func (o *Objects) isMirrored(name model.ServiceName) bool {
	service, endpoints := o.services[name], o.endpoints[name]
	if service == nil || endpoints == nil {
		return false
	}
	_, isLock := endpoints.Annotations[leaderAnnotation]
	return len(service.Spec.Selector) == 0 && endpoints.Labels[discoveryv1.LabelSkipMirror] != "true" && !isLock
}

// mirror makes a slice for each subset and family.
func mirror(endpoints *legacyEndpoints, notes *Notes) (mirrors []*discoveryv1.EndpointSlice) {
	for number, subset := range endpoints.Subsets {
		var ports []discoveryv1.EndpointPort
		for _, port := range subset.Ports {
			ports = append(ports, discoveryv1.EndpointPort{Name: &port.Name, Port: &port.Port, Protocol: &port.Protocol})
		}
		addresses := slices.Concat(subset.Addresses, subset.NotReadyAddresses)
		if len(addresses) > maxEndpoints {
			addresses = addresses[:maxEndpoints]
			notes.Add(fmt.Sprintf("A cluster mirrors only the first %d addresses of a subset of Endpoints", maxEndpoints), nameOf(endpoints).String())
		}
		byType := map[discoveryv1.AddressType][]discoveryv1.Endpoint{}
		for i, address := range addresses {
			addressType := addressTypeOf(addrOf(address.IP))
			byType[addressType] = append(byType[addressType], discoveryv1.Endpoint{
				Addresses: []string{address.IP}, NodeName: address.NodeName, TargetRef: address.TargetRef,
				Conditions: discoveryv1.EndpointConditions{Ready: new(i < len(subset.Addresses))},
			})
		}
		for addressType, members := range byType {
			mirrors = append(mirrors, &discoveryv1.EndpointSlice{
				ObjectMeta: metav1.ObjectMeta{
					// No slice of the files can have a slash in its name.
					Name: fmt.Sprintf("%s/%d/%s", endpoints.Name, number, addressType), Namespace: endpoints.Namespace,
					Labels: map[string]string{discoveryv1.LabelServiceName: endpoints.Name},
				},
				AddressType: addressType, Ports: ports, Endpoints: members,
			})
		}
	}
	return mirrors
}

func holdsIPs(addressType discoveryv1.AddressType) bool {
	return addressType == discoveryv1.AddressTypeIPv4 || addressType == discoveryv1.AddressTypeIPv6
}

func addressTypeOf(addr netip.Addr) discoveryv1.AddressType {
	if addr.Is6() {
		return discoveryv1.AddressTypeIPv6
	}
	return discoveryv1.AddressTypeIPv4
}
