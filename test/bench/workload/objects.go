package workload

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
)

const (
	// Namespaces is the number of namespaces that the Services are spread over.
	Namespaces = 50
	// fullSlice is the number of endpoints at which the controller starts another slice.
	fullSlice  = 100
	nodes      = 500
	namePrefix = "storefront-"
)

// Namespace returns the name of the n-th namespace.
func Namespace(n int) string { return fmt.Sprintf("team-%02d", n%Namespaces) }

// Name returns the Service's name.
func (s Service) Name() string { return namePrefix + strconv.Itoa(s.ID) }

// IDOf undoes Name.
func IDOf(name string) (id int, ok bool) {
	digits, ours := strings.CutPrefix(name, namePrefix)
	id, err := strconv.Atoi(digits)
	return id, ours && err == nil
}

func (s Service) labels() map[string]string {
	return map[string]string{
		"app.kubernetes.io/name":       "storefront",
		"app.kubernetes.io/instance":   s.Name(),
		"app.kubernetes.io/version":    "2.14.1",
		"app.kubernetes.io/managed-by": "Helm",
		"helm.sh/chart":                "storefront-1.8.0",
	}
}

// Object returns the Service as a chart would write it. The API server adds the managed fields.
func (s Service) Object() *corev1.Service {
	target := intstr.FromInt32(int32(TargetPort))
	object := &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{
			Name: s.Name(), Namespace: Namespace(s.ID), Labels: s.labels(),
			Annotations: map[string]string{"meta.helm.sh/release-name": s.Name(), "meta.helm.sh/release-namespace": Namespace(s.ID)},
		},
		Spec: corev1.ServiceSpec{
			ClusterIP: s.ClusterIP().String(),
			Selector:  map[string]string{"app.kubernetes.io/name": "storefront", "app.kubernetes.io/instance": s.Name()},
			Ports:     []corev1.ServicePort{{Name: "http", Port: int32(Port), TargetPort: target, NodePort: int32(s.NodePort())}},
		},
	}
	switch {
	case s.Fixed > 0:
		object.Spec.Ports = append(object.Spec.Ports, corev1.ServicePort{Name: "side", Port: int32(SidePort), TargetPort: target})
	case s.LocalPorts > 0:
		object.Spec.Type, object.Spec.ExternalTrafficPolicy = corev1.ServiceTypeLoadBalancer, corev1.ServiceExternalTrafficPolicyLocal
		object.Spec.AllocateLoadBalancerNodePorts, object.Spec.Ports = new(false), nil
		for i, name := range s.localPortNames() {
			object.Spec.Ports = append(object.Spec.Ports, corev1.ServicePort{Name: name, Port: int32(Port) + int32(i), TargetPort: target})
		}
	case s.LoadBalancerIP() != 0:
		object.Spec.Type = corev1.ServiceTypeLoadBalancer
	case s.NodePort() != 0:
		object.Spec.Type = corev1.ServiceTypeNodePort
	}
	return object
}

func (s Service) localPortNames() (names []string) {
	for i := range s.LocalPorts {
		names = append(names, "port-"+strconv.Itoa(i))
	}
	return names
}

// ChangingSlice returns the slice that holds Endpoints.
func (s Service) ChangingSlice(owner types.UID) *discoveryv1.EndpointSlice {
	if s.LocalPorts > 0 {
		return s.slice(owner, 0, s.Endpoints[:], s.localPortNames()...)
	}
	if s.Fixed > 0 {
		return s.slice(owner, 0, s.Endpoints[:], "http", "side")
	}
	return s.slice(owner, 0, s.Endpoints[:], "http")
}

// Slices returns all of the Service's slices.
func (s Service) Slices(owner types.UID) []*discoveryv1.EndpointSlice {
	all := []*discoveryv1.EndpointSlice{s.ChangingSlice(owner)}
	for addrs := range slices.Chunk(s.FixedEndpoints(), fullSlice) {
		all = append(all, s.slice(owner, len(all), addrs, "http"))
	}
	return all
}

// slice writes what the EndpointSlice controller would. All pods are on other nodes.
func (s Service) slice(owner types.UID, number int, addrs []Addr, ports ...string) *discoveryv1.EndpointSlice {
	object := &discoveryv1.EndpointSlice{
		ObjectMeta: metav1.ObjectMeta{
			Name: fmt.Sprintf("%s-%05d", s.Name(), number), Namespace: Namespace(s.ID), Labels: s.labels(),
			GenerateName: s.Name() + "-",
			Annotations:  map[string]string{corev1.EndpointsLastChangeTriggerTime: time.Now().UTC().Format(time.RFC3339)},
			OwnerReferences: []metav1.OwnerReference{{
				APIVersion: "v1", Kind: "Service", Name: s.Name(), UID: owner, Controller: new(true), BlockOwnerDeletion: new(true),
			}},
		},
		AddressType: discoveryv1.AddressTypeIPv4,
	}
	object.Labels[discoveryv1.LabelServiceName] = s.Name()
	object.Labels[discoveryv1.LabelManagedBy] = "endpointslice-controller.k8s.io"
	for _, name := range ports {
		object.Ports = append(object.Ports, discoveryv1.EndpointPort{Name: &name, Port: new(int32(TargetPort)), Protocol: new(corev1.ProtocolTCP)})
	}
	for _, addr := range addrs {
		n := uint32(addr)
		object.Endpoints = append(object.Endpoints, discoveryv1.Endpoint{
			Addresses:  []string{addr.String()},
			Conditions: discoveryv1.EndpointConditions{Ready: new(true), Serving: new(true), Terminating: new(false)},
			NodeName:   new(fmt.Sprintf("worker-pool-1-%03d", n%nodes)),
			Zone:       new(fmt.Sprintf("zone-%c", 'a'+n%nodes%3)),
			TargetRef: &corev1.ObjectReference{
				Kind: "Pod", Namespace: object.Namespace, Name: fmt.Sprintf("%s-7d9c6b5f84-%06x", s.Name(), n&0xffffff),
				UID: types.UID(fmt.Sprintf("%08x-5b1e-4c7a-9d20-%012x", n, s.ID)),
			},
		})
	}
	return object
}
