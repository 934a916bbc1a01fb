package manifest

import (
	"encoding/json"
	"fmt"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
)

// The types that are read.
var (
	serviceType   = metav1.TypeMeta{APIVersion: "v1", Kind: "Service"}
	endpointsType = metav1.TypeMeta{APIVersion: "v1", Kind: "Endpoints"}
	nodeType      = metav1.TypeMeta{APIVersion: "v1", Kind: "Node"}
	sliceType     = metav1.TypeMeta{APIVersion: discoveryv1.SchemeGroupVersion.String(), Kind: "EndpointSlice"}
)

// ourGroups knows every kind of the API groups that we read from.
var ourGroups = sync.OnceValue(func() *runtime.Scheme {
	scheme := runtime.NewScheme()
	utilruntime.Must(corev1.AddToScheme(scheme))
	utilruntime.Must(discoveryv1.AddToScheme(scheme))
	return scheme
})

// checkSkipped fails for a type that no cluster has, and that may be a misspelling of one that is read.
func checkSkipped(typ metav1.TypeMeta) error {
	kind := typ.GroupVersionKind()
	// A custom resource has a dot in its group, and may be called Service, as Knative's is.
	mayBeCustom := strings.Contains(kind.Group, ".") && !strings.HasSuffix(kind.Group, ".k8s.io")
	for _, ours := range []metav1.TypeMeta{serviceType, endpointsType, nodeType, sliceType} {
		if strings.EqualFold(typ.Kind, ours.Kind) && (!mayBeCustom || ours == sliceType) {
			return fmt.Errorf("a cluster has no kind %+.64q in %+.64q: write \"kind: %s\" and \"apiVersion: %s\"", typ.Kind, typ.APIVersion, ours.Kind, ours.APIVersion)
		}
	}
	if (kind.Group == corev1.GroupName || kind.Group == discoveryv1.GroupName) && !ourGroups().Recognizes(kind) {
		return fmt.Errorf("a cluster has no kind %+.64q in %+.64q: check the spelling of both", typ.Kind, typ.APIVersion)
	}
	return nil
}

// isHelmPreamble recognises what Helm prints ahead of a chart that it pulls from a registry.
func isHelmPreamble(document json.RawMessage) bool {
	var lines map[string]string
	if json.Unmarshal(document, &lines) != nil || lines["Pulled"] == "" {
		return false
	}
	delete(lines, "Pulled")
	delete(lines, "Digest")
	return len(lines) == 0
}
