//go:build lab

package lab

import (
	"cmp"
	"context"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// State is the condition of an endpoint.
type State int

// The states that a pod passes through.
const (
	// StateReady is ready and serving.
	StateReady State = iota
	// StateNotReady is neither ready nor serving.
	StateNotReady
	// StateTerminating is terminating, and still serving.
	StateTerminating
	// StateStopped is terminating, and no longer serving.
	StateStopped
)

// Endpoint is one entry of an EndpointSlice. A node as its host makes a
// host-network endpoint.
type Endpoint struct {
	Host  Party
	State State
	// NoNodeName leaves nodeName out, as hand-written slices often do.
	NoNodeName bool
	// ForZone and ForNode are topology hints.
	ForZone, ForNode string
}

// Ready returns a ready endpoint for each host.
func Ready(hosts ...Party) []Endpoint {
	endpoints := make([]Endpoint, len(hosts))
	for i, h := range hosts {
		endpoints[i] = Endpoint{Host: h}
	}
	return endpoints
}

// Slice describes an EndpointSlice in each of a Service's families.
type Slice struct {
	// Name tells the slices of one Service apart.
	Name      string
	Endpoints []Endpoint
	// Edit, if set, changes each object before it is written.
	Edit func(*discoveryv1.EndpointSlice)
}

// SetEndpoints replaces the endpoints that the Service was created with.
func (s *Service) SetEndpoints(t T, endpoints ...Endpoint) {
	t.Helper()
	s.SetSlice(t, Slice{Name: "main", Endpoints: endpoints})
}

// SetSlice creates or replaces a slice. The lab runs no controllers, so a
// Service has only the slices that its test writes.
func (s *Service) SetSlice(t T, slice Slice) {
	t.Helper()
	client := API().DiscoveryV1().EndpointSlices(s.Namespace)
	for _, family := range Families {
		if !s.hasFamily(family) {
			continue
		}
		object := s.buildSlice(slice, family)
		var err error
		if s.slices[object.Name] {
			_, err = client.Update(context.Background(), object, metav1.UpdateOptions{})
		} else {
			_, err = client.Create(context.Background(), object, metav1.CreateOptions{})
		}
		must(t, err, "writing EndpointSlice "+object.Name)
		s.slices[object.Name] = true
	}
}

// DeleteSlice undoes SetSlice.
func (s *Service) DeleteSlice(t T, name string) {
	t.Helper()
	for _, family := range Families {
		deleteObject(t, API().DiscoveryV1().EndpointSlices(s.Namespace).Delete, s.sliceName(name, family))
		delete(s.slices, s.sliceName(name, family))
	}
}

func (s *Service) hasFamily(family Family) bool {
	return slices.Contains(s.Spec.IPFamilies, corev1.IPFamily(family.String()))
}

func (s *Service) sliceName(name string, family Family) string {
	return strings.ToLower(s.Name + "-" + name + "-" + family.String())
}

func (s *Service) buildSlice(slice Slice, family Family) *discoveryv1.EndpointSlice {
	object := &discoveryv1.EndpointSlice{
		ObjectMeta: metav1.ObjectMeta{
			Name:   s.sliceName(slice.Name, family),
			Labels: map[string]string{discoveryv1.LabelServiceName: s.Name},
		},
		AddressType: discoveryv1.AddressType(family.String()),
	}
	for _, port := range s.Spec.Ports {
		// A named target port has no number, and gets the usual one.
		target := cmp.Or(port.TargetPort.IntVal, int32(TargetPort))
		object.Ports = append(object.Ports, discoveryv1.EndpointPort{Name: &port.Name, Protocol: &port.Protocol, Port: &target})
	}
	for _, e := range slice.Endpoints {
		object.Endpoints = append(object.Endpoints, e.build(family))
	}
	if slice.Edit != nil {
		slice.Edit(object)
	}
	return object
}

func (e Endpoint) build(family Family) discoveryv1.Endpoint {
	host := e.Host.host()
	endpoint := discoveryv1.Endpoint{
		Addresses: []string{host.Addrs[family].String()},
		Conditions: discoveryv1.EndpointConditions{
			Ready:       new(e.State == StateReady),
			Serving:     new(e.State == StateReady || e.State == StateTerminating),
			Terminating: new(e.State == StateTerminating || e.State == StateStopped),
		},
	}
	if host.Node != nil && !e.NoNodeName {
		endpoint.NodeName, endpoint.Zone = &host.Node.Name, &host.Node.Zone
		endpoint.TargetRef = &corev1.ObjectReference{Kind: "Pod", Namespace: metav1.NamespaceDefault, Name: host.Name}
	}
	if e.ForZone != "" || e.ForNode != "" {
		endpoint.Hints = &discoveryv1.EndpointHints{}
	}
	if e.ForZone != "" {
		endpoint.Hints.ForZones = []discoveryv1.ForZone{{Name: e.ForZone}}
	}
	if e.ForNode != "" {
		endpoint.Hints.ForNodes = []discoveryv1.ForNode{{Name: e.ForNode}}
	}
	return endpoint
}
