package config

import (
	"bytes"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	logsapi "k8s.io/component-base/logs/api/v1"
	"k8s.io/kube-proxy/config/v1alpha1"
	"sigs.k8s.io/yaml"
)

var errWrongKind = fmt.Errorf("not a kube-proxy configuration; it needs \"apiVersion: %s\" and \"kind: %s\" in its first document",
	v1alpha1.SchemeGroupVersion, configKind)

func syntaxError(err error) error { return fmt.Errorf("%w; correct the file's syntax", err) }

// explain words a decoding error for the file's author. Kubernetes' decoder names no field for a bad
// duration or size, so the file is decoded again by the mirror of encoding/json/v2, which does.
func explain(data []byte, err error) error {
	if runtime.IsMissingKind(err) || runtime.IsMissingVersion(err) || runtime.IsNotRegisteredError(err) {
		return errWrongKind
	}
	document, syntaxErr := yaml.YAMLToJSON(data)
	if syntaxErr != nil {
		return syntaxError(syntaxErr)
	}
	mismatch, found := errors.AsType[*json.SemanticError](json.Unmarshal(document, &v1alpha1.KubeProxyConfiguration{}))
	if !found {
		return err
	}
	if mismatch.JSONPointer == "" {
		return errWrongKind
	}
	field := strings.Join(slices.Collect(mismatch.JSONPointer.Tokens()), ".")
	// The offset is that of a value in valid JSON, so this cannot fail.
	value, _ := jsontext.NewDecoder(bytes.NewReader(document[mismatch.ByteOffset:])).ReadValue()
	return fmt.Errorf("%s: cannot use %.100s; %s", field, value, remedy(mismatch))
}

func remedy(mismatch *json.SemanticError) string {
	switch mismatch.GoType {
	case reflect.TypeFor[metav1.Duration](), reflect.TypeFor[logsapi.TimeOrMetaDuration]():
		return "give a duration with its unit, such as 30s or 1h30m"
	case reflect.TypeFor[resource.QuantityValue]():
		return "give a size, such as 512 or 64Ki"
	}
	switch kind := mismatch.GoType.Kind(); kind {
	case reflect.Bool:
		return "give true or false, without quotes"
	case reflect.Int32, reflect.Uint32:
		return "give a whole number that fits " + kind.String() + ", without quotes"
	case reflect.Float32:
		return "give a number, without quotes"
	case reflect.String:
		return "give text, in quotes"
	case reflect.Slice:
		return "give a list, such as [a, b]"
	case reflect.Struct, reflect.Map:
		return "give keys and values, indented below it"
	}
	return mismatch.Error()
}
