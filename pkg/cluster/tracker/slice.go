package tracker

import (
	"net/netip"
	"strings"
	"time"
	"unique"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/utils/ptr"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/model"
)

// Slice is what the proxy needs of an EndpointSlice. Nobody changes one after it is made.
type Slice struct {
	name    string
	Service model.ServiceName
	// Ports has no NodePort. Its numbers are the endpoints' own.
	Ports     []Port
	Endpoints []Endpoint
	// triggered is when the change behind this version happened, in Unix nanoseconds, or 0.
	triggered int64
	Family    model.Family
}

// Endpoint is one backend, with the API's defaults applied to its conditions.
type Endpoint struct {
	Addr netip.Addr
	// Pod is empty unless the endpoint refers to one.
	Pod   string
	place unique.Handle[place]
	// Hints is nil if it has none.
	Hints                       *Hints
	Ready, Serving, Terminating bool
}

// place is shared by all the endpoints of a node.
type place struct {
	node, zone string
}

// Node is empty if the endpoint names none.
func (e *Endpoint) Node() string { return e.place.Value().node }

// Zone is empty if the endpoint names none.
func (e *Endpoint) Zone() string { return e.place.Value().zone }

// Hints name the nodes and zones that should use an endpoint.
type Hints struct {
	Nodes, Zones []string
}

// SliceFrom shrinks an EndpointSlice. It returns nil for one that no proxy uses.
func SliceFrom(in *discoveryv1.EndpointSlice) *Slice {
	service := in.Labels[discoveryv1.LabelServiceName]
	_, headless := in.Labels[corev1.IsHeadlessService]
	if service == "" || headless || in.AddressType != discoveryv1.AddressTypeIPv4 && in.AddressType != discoveryv1.AddressTypeIPv6 {
		return nil
	}
	if strings.HasPrefix(in.Name, service) {
		// It shares that memory.
		service = in.Name[:len(service)]
	}
	s := &Slice{name: in.Name, Service: nameOf(in.Namespace, service), Endpoints: make([]Endpoint, 0, len(in.Endpoints))}
	if in.AddressType == discoveryv1.AddressTypeIPv6 {
		s.Family = model.IPv6
	}
	if triggered, err := time.Parse(time.RFC3339Nano, in.Annotations[corev1.EndpointsLastChangeTriggerTime]); err == nil {
		s.triggered = triggered.UnixNano()
	}
	for _, port := range in.Ports {
		if port.Name != nil && port.Port != nil && portNumber(*port.Port) != 0 {
			protocol := protocolOf(ptr.Deref(port.Protocol, corev1.ProtocolTCP))
			s.Ports = append(s.Ports, Port{Name: intern(*port.Name), Port: portNumber(*port.Port), Protocol: protocol})
		}
	}
	for i := range in.Endpoints {
		if endpoint, ok := endpointFrom(&in.Endpoints[i]); ok && model.FamilyOf(endpoint.Addr) == s.Family {
			s.Endpoints = append(s.Endpoints, endpoint)
		}
	}
	return s
}

func endpointFrom(in *discoveryv1.Endpoint) (Endpoint, bool) {
	if len(in.Addresses) == 0 {
		return Endpoint{}, false
	}
	addr, ok := parseAddr(in.Addresses[0])
	e := Endpoint{
		Addr:        addr,
		place:       unique.Make(place{ptr.Deref(in.NodeName, ""), shortened(ptr.Deref(in.Zone, ""))}),
		Ready:       ptr.Deref(in.Conditions.Ready, true),
		Serving:     ptr.Deref(in.Conditions.Serving, true),
		Terminating: ptr.Deref(in.Conditions.Terminating, false),
	}
	if in.TargetRef != nil && in.TargetRef.Kind == "Pod" {
		e.Pod = shortened(in.TargetRef.Name)
	}
	if in.Hints != nil {
		e.Hints = &Hints{}
		for _, node := range in.Hints.ForNodes {
			e.Hints.Nodes = append(e.Hints.Nodes, intern(node.Name))
		}
		for _, zone := range in.Hints.ForZones {
			e.Hints.Zones = append(e.Hints.Zones, intern(zone.Name))
		}
	}
	return e, ok
}

// shortened bounds a name that the API does not check. No real one is longer.
func shortened(name string) string {
	const longest = 253
	if len(name) <= longest {
		return name
	}
	return strings.Clone(name[:longest])
}
