package growth

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/apimachinery/pkg/types"
)

var managedFields = []metav1.ManagedFieldsEntry{{
	Manager: "kube-controller-manager", Operation: metav1.ManagedFieldsOperationUpdate, FieldsType: "FieldsV1",
	FieldsV1: metav1.NewFieldsV1(`{"f:` + strings.Repeat("x", 400) + `":{}}`),
}}

func metadata(i int, suffix string) metav1.ObjectMeta {
	name := fmt.Sprintf("service-%06d", i)
	return metav1.ObjectMeta{
		Namespace: fmt.Sprintf("team-%03d", i%100), Name: name + suffix, ResourceVersion: fmt.Sprint(10_000_000 + i),
		UID: types.UID(fmt.Sprintf("00000000-0000-0000-0000-%012d", i)), ManagedFields: managedFields,
		Labels: map[string]string{"app.kubernetes.io/name": name, discoveryv1.LabelServiceName: name},
	}
}

func address(first, n int) string { return fmt.Sprintf("%d.%d.%d.%d", first, n>>16, n>>8&255, n&255) }

func service(i int) runtime.Object {
	return &corev1.Service{ObjectMeta: metadata(i, ""), Spec: corev1.ServiceSpec{
		Type: corev1.ServiceTypeClusterIP, ClusterIP: address(10, i), ClusterIPs: []string{address(10, i)},
		Selector: map[string]string{"app": "web"}, Ports: []corev1.ServicePort{{Name: "http", Port: 80, Protocol: corev1.ProtocolTCP}},
	}}
}

// slice has one endpoint, on one of a hundred nodes.
func slice(i int) runtime.Object {
	return &discoveryv1.EndpointSlice{
		ObjectMeta: metadata(i, "-x7k2p"), AddressType: discoveryv1.AddressTypeIPv4,
		Ports: []discoveryv1.EndpointPort{{Name: new("http"), Port: new(int32(8080)), Protocol: new(corev1.ProtocolTCP)}},
		Endpoints: []discoveryv1.Endpoint{{
			Addresses: []string{address(100, i)}, NodeName: new(fmt.Sprint("node-", i%100)), Zone: new("zone-a"),
			Conditions: discoveryv1.EndpointConditions{Ready: new(true), Serving: new(true), Terminating: new(false)},
			TargetRef:  &corev1.ObjectReference{Kind: "Pod", Namespace: "team", Name: fmt.Sprintf("service-%06d-5d8f7c9b64-q2w4z", i)},
		}},
	}
}

// stream encodes what a watch sends for so many existing objects.
func stream(tb testing.TB, kind metav1.TypeMeta, count int, object func(int) runtime.Object) []byte {
	var out bytes.Buffer
	send := func(event string, o runtime.Object) {
		o.GetObjectKind().SetGroupVersionKind(kind.GroupVersionKind())
		raw, err := runtime.Encode(protobuf.NewSerializer(nil, nil), o)
		frame, frameErr := (&metav1.WatchEvent{Type: event, Object: runtime.RawExtension{Raw: raw}}).Marshal()
		if err != nil || frameErr != nil {
			tb.Fatal(err, frameErr)
		}
		out.Write(binary.BigEndian.AppendUint32(nil, uint32(len(frame))))
		out.Write(frame)
	}
	for i := range count {
		send("ADDED", object(i+1))
	}
	end := object(0)
	end.(metav1.Object).SetAnnotations(map[string]string{metav1.InitialEventsAnnotationKey: "true"})
	send("BOOKMARK", end)
	return out.Bytes()
}

// apiServer plays back watch streams that were encoded beforehand, so that it costs next to nothing.
func apiServer(tb testing.TB, services int) string {
	streams := map[string][]byte{
		"services":       stream(tb, metav1.TypeMeta{APIVersion: "v1", Kind: "Service"}, services, service),
		"endpointslices": stream(tb, metav1.TypeMeta{APIVersion: "discovery.k8s.io/v1", Kind: "EndpointSlice"}, services, slice),
		"nodes":          stream(tb, metav1.TypeMeta{APIVersion: "v1", Kind: "Node"}, 0, func(int) runtime.Object { return &corev1.Node{ObjectMeta: metadata(0, "")} }),
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", runtime.ContentTypeProtobuf+";stream=watch")
		_, _ = w.Write(streams[path.Base(r.URL.Path)])
		w.(http.Flusher).Flush()
		<-r.Context().Done()
	}))
	tb.Cleanup(server.Close)
	return server.URL
}
