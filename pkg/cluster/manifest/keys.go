package manifest

import (
	"fmt"

	"go.yaml.in/yaml/v3"
)

// This file finds repeated YAML keys, of which JSON keeps only the last. The library's
// strict conversion cannot: it also refuses a key that overrides a merged one.

// repeatedKey looks at the keys of one mapping. The node is nil for a document that was JSON.
func repeatedKey(node *yaml.Node) error {
	if node == nil || node.Kind != yaml.MappingNode {
		return nil
	}
	seen := map[string]bool{}
	for i := 0; i < len(node.Content); i += 2 {
		key := node.Content[i]
		if seen[key.Value] && key.Tag != "!!merge" {
			return fmt.Errorf("line %d: the key %+.64q is repeated", key.Line, key.Value)
		}
		seen[key.Value] = true
	}
	return nil
}

// repeatedKeysWithin looks at every depth.
func repeatedKeysWithin(node *yaml.Node) (mistakes []error) {
	if node == nil {
		return nil
	}
	if err := repeatedKey(node); err != nil {
		mistakes = append(mistakes, fmt.Errorf("%w: remove one", err))
	}
	for _, child := range node.Content {
		mistakes = append(mistakes, repeatedKeysWithin(child)...)
	}
	return mistakes
}

// itemNode returns the node of a List's item, or nil.
func itemNode(list *yaml.Node, index int) *yaml.Node {
	if list == nil {
		return nil
	}
	for i := 0; i+1 < len(list.Content); i += 2 {
		key, items := list.Content[i], list.Content[i+1]
		if key.Value == "items" && index < len(items.Content) {
			return items.Content[index]
		}
	}
	return nil
}
