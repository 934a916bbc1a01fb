//go:build lab

package lab

import (
	"context"
	"encoding/json"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// ForceNodePort gives all of the Service's ports a NodePort that may be outside
// the API server's range, as in a cluster with another --service-node-port-range.
// It writes to etcd, since a wider range would move every other test's ports.
func (s *Service) ForceNodePort(t T, port uint16) {
	t.Helper()
	object := s.DeepCopy()
	object.APIVersion, object.Kind, object.ResourceVersion = "v1", "Service", ""
	FixedNodePort(int32(port))(object)
	value, err := json.Marshal(object)
	must(t, err, "encoding Service "+s.Name)
	key := fmt.Appendf(nil, "/registry/services/specs/%s/%s", s.Namespace, s.Name)
	callEtcd(t, "put", map[string][]byte{"key": key, "value": value})

	s.Service, err = API().CoreV1().Services(s.Namespace).Get(context.Background(), s.Name, metav1.GetOptions{})
	must(t, err, "reading Service "+object.Name)
	if got := s.Spec.Ports[0].NodePort; got != int32(port) {
		t.Fatalf("Service %s has NodePort %d, not %d", s.Name, got, port)
	}
}
