package fake

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/dataplane/iptables"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/model"
)

// ruleTables is one family's chains, and which of them a built-in chain jumps to.
type ruleTables struct {
	chains map[iptables.ChainID][]string
	jumps  map[iptables.ChainID]bool
}

func newRuleTables() ruleTables {
	return ruleTables{map[iptables.ChainID][]string{}, map[iptables.ChainID]bool{}}
}

func (t ruleTables) clone() ruleTables { return ruleTables{maps.Clone(t.chains), maps.Clone(t.jumps)} }

func (t ruleTables) equal(other ruleTables) bool {
	return maps.EqualFunc(t.chains, other.chains, slices.Equal) && maps.Equal(t.jumps, other.jumps)
}

var (
	setReference   = regexp.MustCompile(`--match-set (\S+)`)
	chainReference = regexp.MustCompile(`-[jg] (` + iptables.Prefix + `\S+)`)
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
func (k *Kernel) Chain(family model.Family, id iptables.ChainID) (rules []string, hooked bool) {
	return k.tables[family].chains[id], k.tables[family].jumps[id]
}

// CopyChains takes the matching chains from another kernel.
func (k *Kernel) CopyChains(from *Kernel, match func(iptables.ChainID) bool) {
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
func (r *rules) Ensure(chains []iptables.Chain) (iptables.Outcome, error) {
	if err := r.kernel.read("iptables check"); err != nil {
		return iptables.Outcome{}, err
	}
	outcome := iptables.Outcome{Repaired: r.written != nil && !r.written.equal(*r.tables)}
	r.written = nil
	for _, table := range []iptables.Table{iptables.Raw, iptables.Mangle, iptables.Filter, iptables.NAT} {
		next := r.with(table, chains)
		if next.equal(*r.tables) {
			continue
		}
		outcome.Wrote = true
		if err := r.kernel.write("iptables restore", func() error { return r.commit(next) }); err != nil {
			return iptables.Outcome{}, err
		}
	}
	r.written = new(r.tables.clone())
	outcome.Repaired = outcome.Repaired && outcome.Wrote
	return outcome, nil
}

func (r *rules) Read(match func(iptables.ChainID) bool) (map[iptables.ChainID][]string, error) {
	chains := maps.Clone(r.tables.chains)
	maps.DeleteFunc(chains, func(id iptables.ChainID, _ []string) bool { return !match(id) })
	return chains, r.kernel.read("iptables check")
}

func (*rules) Backend() string { return "iptables-fake" }

func (r *rules) Drifted() (drifted []iptables.ChainID, err error) {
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

func (r *rules) with(table iptables.Table, chains []iptables.Chain) ruleTables {
	next := r.tables.clone()
	next.remove(func(id iptables.ChainID) bool {
		return id.Table == table && iptables.IsOurs(id) && !slices.ContainsFunc(chains, func(c iptables.Chain) bool { return c.ChainID == id })
	})
	for _, chain := range chains {
		if chain.Table != table {
			continue
		}
		if _, exists := next.chains[chain.ChainID]; !exists || !chain.Keep {
			next.chains[chain.ChainID] = chain.Rules
		}
		if chain.From != "" && chain.Place != iptables.NotYet {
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
				if _, exists := next.chains[iptables.ChainID{Table: id.Table, Name: match[1]}]; !exists {
					return fmt.Errorf("chain %s does not exist", match[1])
				}
			}
		}
	}
	*r.tables = next
	return nil
}

func (t ruleTables) remove(match func(iptables.ChainID) bool) {
	maps.DeleteFunc(t.chains, func(id iptables.ChainID, _ []string) bool { return match(id) })
	maps.DeleteFunc(t.jumps, func(id iptables.ChainID, _ bool) bool { return match(id) })
}

// Find and Remove ignore sharing, as no other program has rules here.
func (r *rules) Find(match, _ func(iptables.ChainID) bool) ([]iptables.ChainID, error) {
	ids := slices.Collect(maps.Keys(r.tables.chains))
	return slices.DeleteFunc(ids, func(id iptables.ChainID) bool { return !match(id) }), r.kernel.read("iptables save")
}

func (r *rules) Remove(match, _ func(iptables.ChainID) bool) error {
	return r.kernel.write("iptables restore", func() error {
		next := r.tables.clone()
		next.remove(match)
		return r.commit(next)
	})
}
