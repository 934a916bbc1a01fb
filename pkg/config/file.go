package config

import (
	"errors"
	"fmt"
	"io"
	"os"

	"k8s.io/apimachinery/pkg/runtime"
	serializer "k8s.io/apimachinery/pkg/runtime/serializer/json"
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
