package manifest

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"iter"
	"regexp"
	"strings"

	yamltree "go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	kubeyaml "k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/yaml"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/internal/yamlsize"
)

// document is one object of a file, or a list of them.
type document struct {
	json json.RawMessage
	// yaml is what it was converted from, or nil if the file has it as JSON.
	yaml *yamltree.Node
}

// loneCR ends a line in YAML, but not for the reader that splits a file at "---".
var loneCR = regexp.MustCompile(`\r[^\r\n]`)

// textOf returns a file's content as UTF-8.
func textOf(content []byte) ([]byte, error) {
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), content)
	if err == nil && loneCR.Match(text) {
		err = errors.New("a line ends with a lone CR: save the file with LF or CRLF line ends")
	}
	return text, err
}

// documents yields each document of a file, and ends after an error. The library's
// decoder for both formats would expand a document's aliases before they could be measured.
func documents(text []byte) iter.Seq2[document, error] {
	return func(yield func(document, error) bool) {
		// The reader loses a last line that has no end, if that exactly fills its buffer.
		parts := kubeyaml.NewYAMLReader(bufio.NewReader(io.MultiReader(bytes.NewReader(text), strings.NewReader("\n"))))
		aliases := yamlsize.Budget(MaxSize)
		for {
			part, err := parts.Read()
			if errors.Is(err, io.EOF) {
				return
			}
			var found []document
			if err == nil {
				found, err = toJSON(part, &aliases)
			}
			for _, document := range found {
				if !yield(document, nil) {
					return
				}
			}
			if err != nil {
				yield(document{}, err)
				return
			}
		}
	}
}

// toJSON reads the text between two "---" lines, which is one YAML document or a series of JSON objects.
// With an error, it returns the documents before it.
func toJSON(part []byte, aliases *yamlsize.Budget) (found []document, err error) {
	if kubeyaml.IsJSONBuffer(part) {
		decoder := json.NewDecoder(bytes.NewReader(part))
		for err == nil {
			var object json.RawMessage
			if err = decoder.Decode(&object); err == nil {
				found = append(found, document{json: object})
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
	tree, err := parseYAML(part)
	if err != nil || tree == nil {
		return found, err
	}
	object, err := yaml.YAMLToJSON(part)
	if err != nil {
		return found, err
	}
	return append(found, document{object, tree}), nil
}

// parseYAML returns nil for a text that has only comments. It fails for what follows
// the first document, which the conversion to JSON would drop.
func parseYAML(part []byte) (*yamltree.Node, error) {
	decoder := yamltree.NewDecoder(bytes.NewReader(part))
	var root yamltree.Node
	switch err := decoder.Decode(&root); {
	case errors.Is(err, io.EOF):
		return nil, nil
	case err != nil:
		return nil, err
	}
	if err := decoder.Decode(new(yamltree.Node)); !errors.Is(err, io.EOF) {
		return nil, errors.New(`more text follows its end, without a "---" line between them`)
	}
	return root.Content[0], nil
}
