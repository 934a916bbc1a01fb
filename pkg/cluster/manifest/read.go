// Package manifest reads Services, EndpointSlices, Endpoints and Nodes from files,
// as a stand-in for the API server.
package manifest

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kubejson "sigs.k8s.io/json"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/internal/yamlsize"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/model"
)

// MaxSize is the largest file that is read, in bytes. Its YAML aliases may add as much again.
const MaxSize = 32 << 20

// Objects are those of the files read so far. Of two with one name, the later counts.
type Objects struct {
	services  map[model.ServiceName]*corev1.Service
	slices    map[model.ServiceName]*discoveryv1.EndpointSlice
	nodes     map[model.ServiceName]*corev1.Node
	endpoints map[model.ServiceName]*legacyEndpoints
	// Mistakes are what a cluster would refuse.
	Mistakes []error
	Notes    Notes
}

// New returns no objects.
func New() *Objects {
	return &Objects{
		services: map[model.ServiceName]*corev1.Service{}, slices: map[model.ServiceName]*discoveryv1.EndpointSlice{},
		nodes: map[model.ServiceName]*corev1.Node{}, endpoints: map[model.ServiceName]*legacyEndpoints{},
	}
}

// Read adds the objects of a file of YAML or JSON. It fails only if the file as a whole cannot be read.
func (o *Objects) Read(name string, file io.Reader) error {
	content, err := io.ReadAll(io.LimitReader(file, MaxSize+1))
	switch {
	case err != nil:
		return fmt.Errorf("reading %s: %w", name, err)
	case len(content) > MaxSize:
		return fmt.Errorf("%s is larger than %d MiB: split it, and give -f for each part", name, MaxSize>>20)
	}
	text, err := textOf(content)
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	number, isEmpty := 0, true
	for document, err := range documents(text) {
		number++
		where := fmt.Sprintf("%s, document %d", name, number)
		switch {
		case errors.Is(err, yamlsize.ErrTooLarge):
			return fmt.Errorf("%s: %w: together they may add %d MiB to a file, so use fewer", where, err, MaxSize>>20)
		case err != nil:
			return fmt.Errorf("%s: %w: correct its syntax", where, err)
		}
		if string(document.json) != "null" && !isHelmPreamble(document.json) {
			isEmpty = false
			o.add(where, document, metav1.TypeMeta{}, 0)
		}
	}
	if isEmpty {
		o.report(name, errors.New("it has no objects: check the command that wrote it"))
	}
	return nil
}

func (o *Objects) report(where string, mistakes ...error) {
	for _, mistake := range mistakes {
		o.Mistakes = append(o.Mistakes, fmt.Errorf("%s: %w", where, mistake))
	}
}

// head is what tells a document's type.
type head struct {
	metav1.TypeMeta
	Items json.RawMessage `json:"items"`
}

// add takes the type that a typed list implies for its items.
func (o *Objects) add(where string, in document, implied metav1.TypeMeta, nesting int) {
	var h head
	repeated, err := kubejson.UnmarshalStrict(in.json, &h, kubejson.DisallowDuplicateFields)
	// This holds for every kind, since the last "kind" may hide a Service before it.
	if err := cmp.Or(repeatedKey(in.yaml), errors.Join(repeated...)); err != nil {
		o.report(where, fmt.Errorf(`%w: put a "---" line between objects, and give each key once`, err))
		return
	}
	typ := metav1.TypeMeta{Kind: cmp.Or(h.Kind, implied.Kind), APIVersion: cmp.Or(h.APIVersion, implied.APIVersion)}
	switch {
	case err != nil || typ.Kind == "" || typ.APIVersion == "":
		o.report(where, errors.New("it is not a Kubernetes object: give it an apiVersion and a kind"))
	case strings.HasSuffix(typ.Kind, "List") && (h.Items != nil || ourGroups().Recognizes(typ.GroupVersionKind())):
		o.addList(where, in, typ, nesting)
	case typ == serviceType:
		o.report(where, decode(o.services, in, validateService, &o.Notes)...)
	case typ == sliceType:
		o.report(where, decode(o.slices, in, validateSlice, &o.Notes)...)
	case typ == endpointsType:
		o.report(where, decode(o.endpoints, in, validateEndpoints, &o.Notes)...)
	case typ == nodeType:
		o.report(where, decode(o.nodes, in, validateNode, &o.Notes)...)
	default:
		if err := checkSkipped(typ); err != nil {
			o.report(where, err)
		}
	}
}

// maxNesting bounds lists within lists, each of which is decoded anew.
const maxNesting = 3

func (o *Objects) addList(where string, in document, typ metav1.TypeMeta, nesting int) {
	if nesting == maxNesting {
		o.report(where, errors.New("its lists are nested too deeply: put the objects in one List"))
		return
	}
	var list struct {
		metav1.TypeMeta
		Metadata json.RawMessage   `json:"metadata"`
		Items    []json.RawMessage `json:"items"`
	}
	unknown, err := kubejson.UnmarshalStrict(in.json, &list)
	if err != nil {
		o.report(where, fmt.Errorf("%w: make its items a list", err))
	}
	o.report(where, unknown...)
	typ.Kind = strings.TrimSuffix(typ.Kind, "List")
	for i, item := range list.Items {
		if string(item) != "null" {
			o.add(fmt.Sprintf("%s, item %d", where, i+1), document{item, itemNode(in.yaml, i)}, typ, nesting+1)
		}
	}
}
