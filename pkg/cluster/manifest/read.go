// Package manifest reads Services, EndpointSlices and Nodes from files, as a
// stand-in for the API server.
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
	kubejson "k8s.io/apimachinery/pkg/util/json"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/internal/yamlsize"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/model"
)

// MaxSize is the largest file that is read, in bytes. Its YAML aliases may add as much again.
const MaxSize = 32 << 20

// Objects are those of the files read so far. Of two with one name, the later counts.
type Objects struct {
	services map[model.ServiceName]*corev1.Service
	slices   map[model.ServiceName]*discoveryv1.EndpointSlice
	nodes    map[model.ServiceName]*corev1.Node
	// Rejected says why each object that was left out could not be read.
	Rejected []error
}

// New returns no objects.
func New() *Objects {
	return &Objects{
		services: map[model.ServiceName]*corev1.Service{}, slices: map[model.ServiceName]*discoveryv1.EndpointSlice{}, nodes: map[model.ServiceName]*corev1.Node{},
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
	number := 0
	for document, err := range documents(content) {
		number++
		where := fmt.Sprintf("%s, document %d", name, number)
		switch {
		case errors.Is(err, yamlsize.ErrTooLarge):
			return fmt.Errorf("%s: %w: together they may add %d MiB to a file, so use fewer", where, err, MaxSize>>20)
		case err != nil:
			return fmt.Errorf("%s: %w: correct its syntax", where, err)
		}
		o.add(where, document, metav1.TypeMeta{}, 0)
	}
	return nil
}

// maxNesting bounds lists within lists, each of which is decoded anew.
const maxNesting = 3

// add takes the type that a typed list implies for its items.
func (o *Objects) add(where string, document json.RawMessage, implied metav1.TypeMeta, nesting int) {
	if len(document) == 0 || string(document) == "null" {
		return
	}
	var head struct {
		metav1.TypeMeta
		Items json.RawMessage `json:"items"`
	}
	err := kubejson.Unmarshal(document, &head)
	kind, version := cmp.Or(head.Kind, implied.Kind), cmp.Or(head.APIVersion, implied.APIVersion)
	switch itemKind, isList := strings.CutSuffix(kind, "List"); {
	case err != nil || kind == "" || version == "":
		err = errors.New("it is not a Kubernetes object: give it an apiVersion and a kind")
	case isList && head.Items != nil && nesting == maxNesting:
		err = errors.New("its lists are nested too deeply: put the objects in one List")
	case isList && head.Items != nil:
		var items []json.RawMessage
		err = kubejson.Unmarshal(head.Items, &items)
		for i, item := range items {
			o.add(fmt.Sprintf("%s, item %d", where, i+1), item, metav1.TypeMeta{APIVersion: version, Kind: itemKind}, nesting+1)
		}
	case kind == "Service" && version == "v1":
		err = decode(o.services, document)
	case kind == "Node" && version == "v1":
		err = decode(o.nodes, document)
	case kind == "EndpointSlice" && version == discoveryv1.SchemeGroupVersion.String():
		err = decode(o.slices, document)
	case kind == "EndpointSlice" && strings.HasPrefix(version, discoveryv1.GroupName):
		err = fmt.Errorf("%+q is no longer served: use %v", version, discoveryv1.SchemeGroupVersion)
	}
	if err != nil {
		o.Rejected = append(o.Rejected, fmt.Errorf("%s: %w", where, err))
	}
}

// decode tolerates unknown fields, since the file may be from a newer cluster.
func decode[Full any, Object interface {
	*Full
	metav1.Object
}](into map[model.ServiceName]Object, document json.RawMessage) error {
	object := Object(new(Full))
	if err := kubejson.Unmarshal(document, object); err != nil {
		return fmt.Errorf("%+q: %w: correct that field; the values of annotations and labels need quotes", object.GetName(), err)
	}
	name := object.GetName()
	if name == "" && object.GetGenerateName() == "" {
		return errors.New("it has no name: give it a metadata.name")
	}
	object.SetName(cmp.Or(name, fmt.Sprint(object.GetGenerateName(), len(into))))
	object.SetNamespace(cmp.Or(object.GetNamespace(), metav1.NamespaceDefault))
	into[model.ServiceName{Namespace: object.GetNamespace(), Name: object.GetName()}] = object
	return nil
}
