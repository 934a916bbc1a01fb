package manifest

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"iter"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	kubeyaml "k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/yaml"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/internal/yamlsize"
)

// documents yields each document of a file as JSON, and ends after an error. The library's
// decoder for both formats would expand a document's aliases before they could be measured.
func documents(content []byte) iter.Seq2[json.RawMessage, error] {
	return func(yield func(json.RawMessage, error) bool) {
		text := transform.NewReader(bytes.NewReader(content), unicode.BOMOverride(transform.Nop))
		// The reader loses a last line that has no end, if that exactly fills its buffer.
		parts := kubeyaml.NewYAMLReader(bufio.NewReader(io.MultiReader(text, strings.NewReader("\n"))))
		aliases := yamlsize.Budget(MaxSize)
		for {
			part, err := parts.Read()
			if errors.Is(err, io.EOF) {
				return
			}
			var found []json.RawMessage
			if err == nil {
				found, err = toJSON(part, &aliases)
			}
			for _, document := range found {
				if !yield(document, nil) {
					return
				}
			}
			if err != nil {
				yield(nil, err)
				return
			}
		}
	}
}

// toJSON reads the text between two "---" lines, which is one YAML document or a series of JSON objects.
// With an error, it returns the documents before it.
func toJSON(part []byte, aliases *yamlsize.Budget) (found []json.RawMessage, err error) {
	if kubeyaml.IsJSONBuffer(part) {
		decoder := json.NewDecoder(bytes.NewReader(part))
		for err == nil {
			var document json.RawMessage
			if err = decoder.Decode(&document); err == nil {
				found = append(found, document)
			}
		}
		if errors.Is(err, io.EOF) {
			return found, nil
		}
		if len(found) > 1 {
			return found, err
		}
		// YAML can start with a brace too, and a comment can follow an object.
		part = part[decoder.InputOffset():]
	}
	if err := aliases.Spend(part); err != nil {
		return found, err
	}
	document, err := yaml.YAMLToJSON(part)
	if err != nil {
		return found, err
	}
	return append(found, document), nil
}
