package config

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"reflect"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime"
	serializer "k8s.io/apimachinery/pkg/runtime/serializer/json"
	kubejson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/kube-proxy/config/v1alpha1"
	"sigs.k8s.io/yaml"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/internal/yamlsize"
)

const (
	configKind = "KubeProxyConfiguration"
	// maxFileSize is all that a ConfigMap can hold. The file's YAML aliases may add as much again.
	maxFileSize = 1 << 20
)

// WriteFile writes the effective configuration as YAML. It names the mode, so
// that kube-proxy reads the same settings from it.
func (c *Config) WriteFile(path string) error {
	data, err := yaml.Marshal(c.effective)
	if err == nil {
		err = os.WriteFile(path, data, 0o644)
	}
	if err != nil {
		return fmt.Errorf("--write-config-to: %w", err)
	}
	return nil
}

// readLimited counts what it reads, since a pipe or a device has no size to ask for.
func readLimited(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxFileSize+1))
	if len(data) > maxFileSize {
		return nil, fmt.Errorf("%s is larger than %d MiB", path, maxFileSize>>20)
	}
	return data, err
}

// decode reads YAML or JSON. Unknown and duplicate keys are tolerated, since
// the file may have been written for a newer kube-proxy.
func decode(data []byte) (config *v1alpha1.KubeProxyConfiguration, tolerated []string, err error) {
	switch err := new(yamlsize.Budget(maxFileSize)).Spend(data); {
	case errors.Is(err, yamlsize.ErrTooLarge):
		return nil, nil, fmt.Errorf("%w; together they may add %d MiB to the file, so use fewer", err, maxFileSize>>20)
	case err != nil:
		return nil, nil, syntaxError(err)
	}
	scheme := runtime.NewScheme()
	if err := v1alpha1.AddToScheme(scheme); err != nil {
		return nil, nil, err
	}
	options := serializer.SerializerOptions{Yaml: true, Strict: true}
	object, _, err := serializer.NewSerializerWithOptions(serializer.DefaultMetaFactory, scheme, scheme, options).
		Decode(data, nil, nil)
	if strict, ok := runtime.AsStrictDecodingError(err); ok {
		for _, problem := range strict.Errors() {
			tolerated = append(tolerated, problem.Error()+" (unknown keys are ignored; of duplicate keys the last counts)")
		}
	} else if err != nil {
		return nil, nil, explain(data, err)
	}
	config, ok := object.(*v1alpha1.KubeProxyConfiguration)
	if !ok {
		return nil, nil, errWrongKind
	}
	return config, tolerated, nil
}

var errWrongKind = fmt.Errorf("not a kube-proxy configuration; it needs \"apiVersion: %s\" and \"kind: %s\" in its first document",
	v1alpha1.SchemeGroupVersion, configKind)

func syntaxError(err error) error { return fmt.Errorf("%w; correct the file's syntax", err) }

// explain words a decoding error for the file's author.
func explain(data []byte, err error) error {
	if runtime.IsMissingKind(err) || runtime.IsMissingVersion(err) || runtime.IsNotRegisteredError(err) {
		return errWrongKind
	}
	document, syntaxErr := yaml.YAMLToJSON(data)
	if syntaxErr != nil {
		return syntaxError(syntaxErr)
	}
	path, value, cause := findBadValue(nil, document)
	if len(path) == 0 {
		return errWrongKind
	}
	return fmt.Errorf("%s: cannot use %s; %s", strings.Join(path, "."), value, remedy(path, cause))
}

// findBadValue returns the innermost field at or below path that does not
// decode. The decoder's own errors name no field for a bad duration or size.
func findBadValue(path []string, value json.RawMessage) (badPath []string, badValue json.RawMessage, cause error) {
	cause = decodeAlone(path, value)
	if cause == nil {
		return nil, nil, nil
	}
	var members map[string]json.RawMessage
	if json.Unmarshal(value, &members) == nil && decodeAlone(path, json.RawMessage("{}")) == nil {
		for _, key := range slices.Sorted(maps.Keys(members)) {
			if p, v, err := findBadValue(append(slices.Clip(path), key), members[key]); err != nil {
				return p, v, err
			}
		}
	}
	return path, value, cause
}

// decodeAlone decodes a document that holds nothing but value, at path.
func decodeAlone(path []string, value json.RawMessage) (err error) {
	for _, key := range slices.Backward(path) {
		if value, err = json.Marshal(map[string]json.RawMessage{key: value}); err != nil {
			return err
		}
	}
	return kubejson.Unmarshal(value, &v1alpha1.KubeProxyConfiguration{})
}

func remedy(path []string, cause error) string {
	if decodeAlone(path, json.RawMessage(`"1s"`)) == nil && decodeAlone(path, json.RawMessage(`"text"`)) != nil {
		return "give a duration with its unit, such as 30s or 1h30m"
	}
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](cause); ok {
		switch mismatch.Type.Kind() {
		case reflect.Bool:
			return "give true or false, without quotes"
		case reflect.Int32, reflect.Uint32:
			return "give a whole number that fits " + mismatch.Type.Kind().String() + ", without quotes"
		case reflect.Float32:
			return "give a number, without quotes"
		case reflect.String:
			return "give text, in quotes"
		case reflect.Slice:
			return "give a list, such as [a, b]"
		case reflect.Struct, reflect.Map:
			return "give keys and values, indented below it"
		}
	}
	return cause.Error()
}
