package watch

import (
	"bufio"
	"bytes"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
)

func TestAListIsReadWholeOrNotAtAll(t *testing.T) {
	sent := &corev1.ServiceList{
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "ServiceList"}, ListMeta: metav1.ListMeta{ResourceVersion: "42", Continue: "next"},
		Items: []corev1.Service{{ObjectMeta: metav1.ObjectMeta{Name: "first"}}, {ObjectMeta: metav1.ObjectMeta{Name: "second"}}},
	}
	encoded, err := runtime.Encode(protobuf.NewSerializer(nil, nil), sent)
	if err != nil {
		t.Fatal(err)
	}
	decode := func(item []byte) (runtime.Object, error) {
		service := &corev1.Service{}
		return service, service.Unmarshal(item)
	}
	// The envelope ends in two empty fields, of two bytes each.
	whole := len(encoded) - 4
	for size := range len(encoded) + 1 {
		list, err := readList(bufio.NewReader(bytes.NewReader(encoded[:size])), decode)
		if size < whole {
			if err == nil {
				t.Fatalf("%d of %d bytes passed for a list of %d", size, whole, len(list.Items))
			}
			continue
		}
		if err != nil || list.ResourceVersion != "42" || list.Continue != "next" || len(list.Items) != 2 ||
			list.Items[0].(*corev1.Service).Name != "first" || list.Items[1].(*corev1.Service).Name != "second" {
			t.Fatalf("got %+v and %v", list, err)
		}
	}
}
