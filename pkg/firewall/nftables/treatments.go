package nftables

import (
	"fmt"
	"iter"
	"slices"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/firewall"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/kernel/nft"
)

func (f *Firewall) adopt(found []nft.Element) {
	f.held = holdingsOf(found)
	f.diverts.CompareAndSwap(nil, f.held.diverts)
	f.corrections.Recount(f.held.all())
}

// List implements firewall.Firewall.
func (f *Firewall) List() (iter.Seq[firewall.Treatment], error) {
	if f.held == nil {
		found, err := f.table.List()
		if err != nil {
			return nil, fmt.Errorf("reading nftables table %s: %w", nft.FirewallName, err)
		}
		f.adopt(found)
	}
	return f.held.all(), nil
}

// Has implements firewall.Firewall. The kernel need not be asked, since it tells of every change to the table.
func (f *Firewall) Has(t firewall.Treatment) (bool, error) { return f.known && f.held.has(t), nil }

// Describe implements firewall.Firewall.
func (f *Firewall) Describe(t firewall.Treatment) string {
	if t.Kind == firewall.Diverted {
		return fmt.Sprintf("%v in nftables maps %s and %s", t.Frontend, nft.ToOutside, nft.ToInside)
	}
	return appendElements(nil, t)[0].String()
}

// Add implements firewall.Firewall.
func (f *Firewall) Add(treatments []firewall.Treatment) []error {
	policy, needsRules := f.policy, false
	for _, t := range treatments {
		switch t.Kind {
		case firewall.Guarded:
			policy.Guards = true
		case firewall.Admits:
			policy.RangeLengths[t.Source.Bits()] = true
		case firewall.Entrance:
			needsRules = true
		}
	}
	// Enforce takes away the rules that no source range needs any more.
	var err error
	if needsRules = needsRules || policy != f.policy; needsRules && f.enforced {
		err = f.writeRules(policy)
	} else if needsRules {
		err = firewall.ErrNotEnforced
	}
	if err != nil {
		return slices.Repeat([]error{err}, len(treatments))
	}
	return f.write(treatments, true)
}

// Remove implements firewall.Firewall.
func (f *Firewall) Remove(treatments []firewall.Treatment) []error { return f.write(treatments, false) }

// Busy implements firewall.Firewall. No write is slow enough for the background.
func (*Firewall) Busy() bool { return false }

// Collect implements firewall.Firewall.
func (*Firewall) Collect() error { return nil }

// mostElements is what the replacement of a divert takes.
const mostElements = 4

// write makes as few transactions as it can, each of which holds whole treatments.
func (f *Firewall) write(treatments []firewall.Treatment, present bool) []error {
	outcomes := make([]error, 0, len(treatments))
	for len(outcomes) < len(treatments) {
		var deleted, added []nft.Element
		rest, taken := treatments[len(outcomes):], 0
		for ; taken < len(rest) && len(deleted)+len(added)+mostElements <= nft.PerCommit; taken++ {
			switch t := rest[taken]; {
			case f.held.has(t) == present:
			case present:
				deleted, added = appendElements(deleted, f.replacedBy(t)), appendElements(added, t)
			default:
				deleted = appendElements(deleted, t)
			}
		}
		if err := f.table.Change(deleted, added); err != nil {
			// Prepare undoes whatever has happened.
			f.known = false
			return append(outcomes, slices.Repeat([]error{fmt.Errorf("%w: %w", firewall.ErrUnprepared, err)}, len(rest))...)
		}
		for _, t := range rest[:taken] {
			f.record(t, present)
		}
		outcomes = append(outcomes, make([]error, taken)...)
	}
	return outcomes
}

// replacedBy returns the divert that has to go for a treatment. For most that is one without views.
func (f *Firewall) replacedBy(t firewall.Treatment) firewall.Treatment {
	if t.Kind != firewall.Diverted {
		return firewall.Treatment{Kind: firewall.Diverted}
	}
	return divertOf(t.Frontend, f.held.diverts.Of(t.Frontend))
}

func (f *Firewall) record(t firewall.Treatment, present bool) {
	switch {
	case f.held.has(t) == present:
	case present:
		f.corrections.Count(f.replacedBy(t), -1)
		f.corrections.Count(t, +1)
	default:
		f.corrections.Count(t, -1)
	}
	f.held.set(t, present)
}
