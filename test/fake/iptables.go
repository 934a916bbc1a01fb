package fake

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/kernel/xtables"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/model"
)

// ruleTables is one family's chains, and which of them a built-in chain jumps to.
type ruleTables struct {
	chains map[xtables.ChainID][]string
	jumps  map[xtables.ChainID]bool
}

func newRuleTables() ruleTables {
	return ruleTables{map[xtables.ChainID][]string{}, map[xtables.ChainID]bool{}}
}

func (t ruleTables) clone() ruleTables { return ruleTables{maps.Clone(t.chains), maps.Clone(t.jumps)} }

func (t ruleTables) equal(other ruleTables) bool {
	return maps.EqualFunc(t.chains, other.chains, slices.Equal) && maps.Equal(t.jumps, other.jumps)
}

var (
	setReference   = regexp.MustCompile(`--match-set (\S+)`)
	chainReference = regexp.MustCompile(`-[jg] (` + xtables.Prefix + `\S+)`)
)

func (t ruleTables) refersTo(set string) bool {
	for _, chain := range t.chains {
		for _, rule := range chain {
			if slices.ContainsFunc(setReference.FindAllStringSubmatch(rule, -1), func(match []string) bool { return match[1] == set }) {
				return true
			}
		}
	}
	return false
}

// Chain returns a chain's rules, and whether a built-in chain jumps to it, without counting as a call.
func (k *Kernel) Chain(family model.Family, id xtables.ChainID) (rules []string, hooked bool) {
	return k.tables[family].chains[id], k.tables[family].jumps[id]
}

// CopyChains takes the matching chains from another kernel.
func (k *Kernel) CopyChains(from *Kernel, match func(xtables.ChainID) bool) {
	for family, tables := range from.tables {
		for id, chain := range tables.chains {
			if match(id) {
				k.tables[family].chains[id] = chain
			}
		}
	}
}

type rules struct {
	kernel *Kernel
	tables *ruleTables
	// written is what this process last left, or nil.
	written *ruleTables
}

// Ensure commits table by table, so a failure can leave some written.
func (r *rules) Ensure(chains []xtables.Chain) (xtables.Outcome, error) {
	if err := r.kernel.read("iptables check"); err != nil {
		return xtables.Outcome{}, err
	}
	outcome := xtables.Outcome{Repaired: r.written != nil && !r.written.equal(*r.tables)}
	r.written = nil
	for _, table := range []xtables.Table{xtables.Raw, xtables.Mangle, xtables.Filter, xtables.NAT} {
		next := r.with(table, chains)
		if next.equal(*r.tables) {
			continue
		}
		outcome.Wrote = true
		if err := r.kernel.write("iptables restore", func() error { return r.commit(next) }); err != nil {
			return xtables.Outcome{}, err
		}
	}
	r.written = new(r.tables.clone())
	outcome.Repaired = outcome.Repaired && outcome.Wrote
	return outcome, nil
}

func (r *rules) Read(match func(xtables.ChainID) bool) (map[xtables.ChainID][]string, error) {
	chains := maps.Clone(r.tables.chains)
	maps.DeleteFunc(chains, func(id xtables.ChainID, _ []string) bool { return !match(id) })
	return chains, r.kernel.read("iptables check")
}

func (r *rules) Changed() bool { return r.written != nil && !r.written.equal(*r.tables) }

func (r *rules) Dropping() (map[string]bool, error) {
	return map[string]bool{}, r.kernel.read("iptables check")
}

// AcceptsLast is false, as no chain here has a DROP policy.
func (*rules) AcceptsLast() bool { return false }

func (*rules) Backend() string { return "iptables-fake" }

func (r *rules) Drifted() (drifted []xtables.ChainID, err error) {
	if r.written == nil {
		return nil, errors.New("they have not been written")
	}
	for id, chain := range r.written.chains {
		if present, exists := r.tables.chains[id]; !exists || !slices.Equal(present, chain) || r.written.jumps[id] && !r.tables.jumps[id] {
			drifted = append(drifted, id)
		}
	}
	return drifted, r.kernel.read("iptables save")
}

func (r *rules) with(table xtables.Table, chains []xtables.Chain) ruleTables {
	next := r.tables.clone()
	next.remove(func(id xtables.ChainID) bool {
		return id.Table == table && xtables.IsOurs(id) && !slices.ContainsFunc(chains, func(c xtables.Chain) bool { return c.ChainID == id })
	})
	for _, chain := range chains {
		if chain.Table != table {
			continue
		}
		if _, exists := next.chains[chain.ChainID]; !exists || !chain.Keep {
			next.chains[chain.ChainID] = chain.Rules
		}
		if chain.From != "" && chain.Place != xtables.NotYet {
			next.jumps[chain.ChainID] = true
		}
	}
	return next
}

func (r *rules) commit(next ruleTables) error {
	for id, chain := range next.chains {
		if len(id.Name) > 28 {
			return fmt.Errorf("the name of chain %v is too long", id)
		}
		for _, rule := range chain {
			for _, match := range setReference.FindAllStringSubmatch(rule, -1) {
				if r.kernel.sets[match[1]] == nil {
					return fmt.Errorf("set %s does not exist", match[1])
				}
			}
			if match := chainReference.FindStringSubmatch(rule); match != nil {
				if _, exists := next.chains[xtables.ChainID{Table: id.Table, Name: match[1]}]; !exists {
					return fmt.Errorf("chain %s does not exist", match[1])
				}
			}
		}
	}
	*r.tables = next
	return nil
}

func (t ruleTables) remove(match func(xtables.ChainID) bool) {
	maps.DeleteFunc(t.chains, func(id xtables.ChainID, _ []string) bool { return match(id) })
	maps.DeleteFunc(t.jumps, func(id xtables.ChainID, _ bool) bool { return match(id) })
}

// Find and Remove ignore sharing, as no other program has rules here.
func (r *rules) Find(match, _ func(xtables.ChainID) bool) ([]xtables.ChainID, error) {
	ids := slices.Collect(maps.Keys(r.tables.chains))
	return slices.DeleteFunc(ids, func(id xtables.ChainID) bool { return !match(id) }), r.kernel.read("iptables save")
}

func (r *rules) Remove(match, _ func(xtables.ChainID) bool) error {
	return r.kernel.write("iptables restore", func() error {
		next := r.tables.clone()
		next.remove(match)
		return r.commit(next)
	})
}
