// Package yamlsize bounds what YAML aliases add to a file. The YAML library counts only
// the nodes that they repeat, so a long scalar with many aliases can still fill the memory.
package yamlsize

import (
	"bytes"
	"errors"
	"fmt"

	"go.yaml.in/yaml/v3"
)

// ErrTooLarge reports aliases that repeat more than a Budget has left.
var ErrTooLarge = errors.New("aliases repeat too much")

// nodeSize is counted for each node besides its text, since even an empty one takes memory.
const nodeSize = 8

// Budget is how many bytes the aliases of one file may still repeat.
type Budget int

// Spend takes from the budget what the aliases of the first document repeat, without expanding them.
// Any error but ErrTooLarge is a mistake in the document's syntax.
func (b *Budget) Spend(document []byte) error {
	// This spares most documents a second parse. It holds for UTF-16 too.
	if !bytes.ContainsRune(document, '&') || !bytes.ContainsRune(document, '*') {
		return nil
	}
	var root yaml.Node
	if err := yaml.Unmarshal(document, &root); err != nil {
		return err
	}
	_, err := b.measure(&root, map[*yaml.Node]int{})
	return err
}

// measure returns a node's size with its aliases written out. An anchor comes before
// its aliases, so its size is known by then, unless the alias is inside it.
func (b *Budget) measure(node *yaml.Node, anchors map[*yaml.Node]int) (size int, err error) {
	if node.Kind == yaml.AliasNode {
		size, known := anchors[node.Alias]
		if !known || size > int(*b) {
			return 0, fmt.Errorf("line %d: %w", node.Line, ErrTooLarge)
		}
		*b -= Budget(size)
		return size, nil
	}
	size = nodeSize + len(node.Value)
	for _, child := range node.Content {
		childSize, err := b.measure(child, anchors)
		if err != nil {
			return 0, err
		}
		size += childSize
	}
	if node.Anchor != "" {
		anchors[node] = size
	}
	return size, nil
}
