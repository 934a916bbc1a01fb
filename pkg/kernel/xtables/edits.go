package xtables

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"
)

// ErrReferenced reports chains that were emptied but could not be deleted.
var ErrReferenced = errors.New("another program's rule jumps to these chains")

// edits is the input for iptables-restore --noflush.
type edits map[Table]*edit

// edit is one table's part. Declaring a chain creates or flushes it.
type edit struct {
	declarations, commands bytes.Buffer
}

func (e edits) of(table Table) *edit {
	if e[table] == nil {
		e[table] = &edit{}
	}
	return e[table]
}

func (e *edit) replace(chain string, rules []string) {
	fmt.Fprintf(&e.declarations, ":%s - [0:0]\n", chain)
	for _, rule := range rules {
		e.command("-A", chain, rule)
	}
}

// amend turns one list of rules into another, whose order does not matter.
func (e *edit) amend(chain string, before, after []string) {
	for _, rule := range sets.List(sets.New(before...).Delete(after...)) {
		e.command("-D", chain, rule)
	}
	for _, rule := range sets.List(sets.New(after...).Delete(before...)) {
		e.command("-A", chain, rule)
	}
}

func (e *edit) command(words ...string) {
	e.commands.WriteString(strings.Join(words, " ") + "\n")
}

// remove deletes the matching chains, and also describes those of them that it could only empty.
func (e edits) remove(present *listing, match, shared func(ChainID) bool) (removed []ChainID, held []string) {
	referrer := map[ChainID]string{}
	for _, from := range present.order {
		if match(from) {
			continue
		}
		for _, rule := range present.rules[from] {
			switch to := (ChainID{from.Table, target(rule)}); {
			case !match(to):
			case isBuiltIn(from.Name) && !shared(to):
				e.of(from.Table).command("-D", from.Name, rule)
			default:
				referrer[to] = from.Name
			}
		}
	}
	for _, id := range present.matching(match) {
		from, referenced := referrer[id]
		if referenced && shared(id) {
			continue
		}
		removed = append(removed, id)
		if len(present.rules[id]) > 0 {
			e.of(id.Table).replace(id.Name, nil)
		}
		if referenced {
			held = append(held, fmt.Sprintf("%v (from %s)", id, from))
		} else {
			e.of(id.Table).command("-X", id.Name)
		}
	}
	return removed, held
}

func (e edits) script() []byte {
	var script bytes.Buffer
	order := slices.SortedFunc(maps.Keys(e), func(a, b Table) int { return slices.Index(tables(), a) - slices.Index(tables(), b) })
	for _, table := range order {
		if edit := e[table]; edit.declarations.Len()+edit.commands.Len() > 0 {
			fmt.Fprintf(&script, "*%s\n%s%sCOMMIT\n", table, &edit.declarations, &edit.commands)
		}
	}
	return script.Bytes()
}
