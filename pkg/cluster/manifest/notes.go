package manifest

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Notes say what was assumed, or is not used. Each is one line, however many objects it is about.
// The zero value has none.
type Notes struct {
	subjects map[string][]string
}

// Add records a statement, and what it is about.
func (n *Notes) Add(statement string, subjects ...string) {
	if n.subjects == nil {
		n.subjects = map[string][]string{}
	}
	n.subjects[statement] = append(n.subjects[statement], subjects...)
}

// Lines returns the notes in order, each with its first few subjects.
func (n *Notes) Lines() (lines []string) {
	const most = 5
	for _, line := range slices.Sorted(maps.Keys(n.subjects)) {
		subjects := slices.Compact(slices.Sorted(slices.Values(n.subjects[line])))
		switch {
		case len(subjects) > most:
			line += fmt.Sprintf(" (%s and %d more)", strings.Join(subjects[:most], ", "), len(subjects)-most)
		case len(subjects) > 0:
			line += " (" + strings.Join(subjects, ", ") + ")"
		}
		lines = append(lines, line)
	}
	return lines
}
