package config

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	kubeyaml "k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/yaml"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/internal/yamlsize"
)

// source is the text of a configuration, and where it stands. Line numbers count from its start.
type source struct {
	where string
	text  []byte
}

// envelope is as much of a document as tells whether it is a configuration, or may hold one.
type envelope struct {
	Kind string `json:"kind"`
	// Data is a ConfigMap's. Other kinds have that key too, with any shape.
	Data any `json:"data"`
}

// search looks for configurations among the documents of a file, and in its ConfigMaps.
type search struct {
	aliases yamlsize.Budget
	found   []source
	// unreadable is the first syntax error. It matters only if nothing is found.
	unreadable error
}

// embeddedIn returns the configurations in a file, of which there is at least one.
func embeddedIn(file source) ([]source, error) {
	text := transform.NewReader(bytes.NewReader(file.text), unicode.BOMOverride(transform.Nop))
	// The reader loses a last line that has no end, if that exactly fills its buffer.
	documents := kubeyaml.NewYAMLReader(bufio.NewReader(io.MultiReader(text, strings.NewReader("\n"))))
	s := search{aliases: maxFileSize}
	for number := 1; ; number++ {
		where := file.where
		if number > 1 {
			where = fmt.Sprintf("%s, document %d", where, number)
		}
		document, err := documents.Read()
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil && number == 1 {
			// The proxy takes text on a "---" line, which the reader does not.
			s.visit(file)
			break
		}
		if err != nil {
			s.fail(where, err)
			break
		}
		s.visit(source{where, document})
	}
	switch {
	case len(s.found) > 0:
		return s.found, nil
	case s.unreadable != nil:
		return nil, s.unreadable
	}
	return nil, fmt.Errorf("%s: no document or ConfigMap in it has \"kind: %s\"; give a file that holds one", file.where, configKind)
}

func (s *search) visit(document source) {
	var head envelope
	err := s.aliases.Spend(document.text)
	if err == nil {
		err = yaml.Unmarshal(document.text, &head)
	}
	switch {
	case err != nil:
		s.fail(document.where, err)
	case head.Kind == configKind:
		s.found = append(s.found, document)
	case head.Kind == "ConfigMap":
		// Installers differ in the key, so each is tried.
		data, _ := head.Data.(map[string]any)
		for _, key := range slices.Sorted(maps.Keys(data)) {
			text, _ := data[key].(string)
			if strings.Contains(text, configKind) {
				s.visit(source{fmt.Sprintf("%s, key %s", document.where, key), []byte(text)})
			}
		}
	}
}

func (s *search) fail(where string, err error) {
	if s.unreadable == nil {
		s.unreadable = errors.New(oneLine(where + ": " + syntaxError(err).Error()))
	}
}
