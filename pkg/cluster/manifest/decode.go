package manifest

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	kubejson "sigs.k8s.io/json"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/model"
)

// pointerTo is an API object whose struct is Full.
type pointerTo[Full any] interface {
	*Full
	metav1.Object
}

// decode stores an object unless a cluster would refuse it, and returns every mistake.
func decode[Full any, Object pointerTo[Full]](
	into map[model.ServiceName]Object, in document, validate func(Object) field.ErrorList, notes *Notes,
) (mistakes []error) {
	object := Object(new(Full))
	unknown, err := kubejson.UnmarshalStrict(in.json, object)
	if err != nil {
		return []error{fmt.Errorf("%+q: %w: correct that field; the values of annotations and labels need quotes", object.GetName(), err)}
	}
	if object.GetName() == "" && object.GetGenerateName() == "" {
		return []error{errors.New("it has no name: give it a metadata.name")}
	}
	if object.GetName() == "" {
		object.SetName(fmt.Sprint(object.GetGenerateName(), len(into)))
		notes.Add("The files give only a generateName, so the name was made up", object.GetName())
	}
	object.SetNamespace(cmp.Or(object.GetNamespace(), metav1.NamespaceDefault))

	mistakes = repeatedKeysWithin(in.yaml)
	for _, invalid := range validate(object) {
		// The text quotes a value, which may be of any length.
		mistakes = append(mistakes, fmt.Errorf("%.600s", invalid.Error()))
	}
	// What a cluster has stored may have fields that are newer than this program.
	if len(mistakes) == 0 && (len(unknown) == 0 || isStored(object)) {
		name := nameOf(object)
		if earlier, exists := into[name]; exists && !reflect.DeepEqual(earlier, object) {
			notes.Add("The files have differing objects of one kind and name, and the last counts", name.String())
		}
		into[name] = object
	}
	for _, err := range unknown {
		mistakes = append(mistakes, fmt.Errorf("%w: correct its spelling or indentation, or remove it", err))
	}
	for i, mistake := range mistakes {
		mistakes[i] = fmt.Errorf("%+.253q: %w", object.GetName(), mistake)
	}
	return mistakes
}

// isStored tells an object that was dumped from a cluster from one that is yet to be applied.
func isStored(object metav1.Object) bool {
	return object.GetResourceVersion() != "" || !object.GetCreationTimestamp().Time.IsZero()
}

func nameOf(object metav1.Object) model.ServiceName {
	return model.ServiceName{Namespace: object.GetNamespace(), Name: object.GetName()}
}
