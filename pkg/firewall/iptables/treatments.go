package iptables

import (
	"fmt"
	"iter"
	"net/netip"
	"slices"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/firewall"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/kernel/ipset"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/model"
)

// entryFor returns the set entry that holds a treatment.
func entryFor(t firewall.Treatment) ipset.Entry {
	if t.Kind == firewall.Hairpin {
		// It matches a packet to a real server from that server's own address.
		t.Source = netip.PrefixFrom(t.Addr, t.Addr.BitLen())
	}
	return ipset.Entry{Frontend: t.Frontend, Source: t.Source}
}

// List implements firewall.Firewall.
func (f *Firewall) List() (iter.Seq[firewall.Treatment], error) {
	headers, err := f.headers()
	if err != nil {
		return nil, err
	}
	var entries [setCount][]ipset.Entry
	for s := range setCount {
		if headers[s] == nil {
			continue
		}
		if entries[s], err = f.kernel.Sets.List(s.name(f.kernel.Family)); err != nil {
			return nil, fmt.Errorf("reading ipset %s: %w", s.name(f.kernel.Family), err)
		}
	}
	all := func(yield func(firewall.Treatment) bool) {
		for s := range setCount {
			for _, entry := range entries[s] {
				t := firewall.Treatment{Kind: setDefinitions[s].kind, Frontend: entry.Frontend}
				if s == allowedSet {
					t.Source = entry.Source
				}
				if entryFor(t) == entry && !yield(t) {
					return
				}
			}
		}
		for frontend, views := range f.Diverts().All() {
			if !yield(firewall.Treatment{Kind: firewall.Diverted, Frontend: frontend, Views: views}) {
				return
			}
		}
	}
	for s := range setCount {
		f.sizes[s] = len(entries[s])
	}
	f.countLowGuards(entries[guardedSet])
	f.corrections.Recount(all)
	return all, nil
}

// Has implements firewall.Firewall.
func (f *Firewall) Has(t firewall.Treatment) (bool, error) {
	return f.kernel.Sets.Has(setFor(t.Kind).name(f.kernel.Family), entryFor(t))
}

// Describe implements firewall.Firewall.
func (f *Firewall) Describe(t firewall.Treatment) string {
	if t.Kind == firewall.Diverted {
		return fmt.Sprintf("the DNAT rules of %v", t.Frontend)
	}
	return fmt.Sprintf("%v in ipset %s", entryFor(t), setFor(t.Kind).name(f.kernel.Family))
}

// Add implements firewall.Firewall.
func (f *Firewall) Add(treatments []firewall.Treatment) []error { return f.write(treatments, +1) }

// Remove implements firewall.Firewall.
func (f *Firewall) Remove(treatments []firewall.Treatment) []error { return f.write(treatments, -1) }

// write makes one call for each set, and one for all diverts.
func (f *Firewall) write(treatments []firewall.Treatment, delta int) []error {
	var positions [setCount + 1][]int
	for i, t := range treatments {
		s := setFor(t.Kind)
		positions[s] = append(positions[s], i)
	}
	outcomes := make([]error, len(treatments))
	for s, at := range positions {
		if len(at) == 0 {
			continue
		}
		batch := make([]firewall.Treatment, len(at))
		for j, i := range at {
			batch[j] = treatments[i]
		}
		for j, err := range f.writeBatch(set(s), batch, delta) {
			outcomes[at[j]] = err
		}
	}
	return outcomes
}

// isLow reports whether a port is in one of the ranges that masquerade can do without.
func isLow(e ipset.Entry) bool {
	return slices.ContainsFunc(model.MasqueradePorts, func(r model.PortRange) bool { return r.Chance < 1 && e.Port >= r.First && e.Port <= r.Last })
}

func (f *Firewall) countLowGuards(guarded []ipset.Entry) {
	f.lowGuards = len(slices.DeleteFunc(slices.Clone(guarded), func(e ipset.Entry) bool { return !isLow(e) }))
}

func (f *Firewall) writeBatch(s set, batch []firewall.Treatment, delta int) []error {
	switch {
	case s == setCount:
		return slices.Repeat([]error{f.writeDiverts(batch, delta > 0)}, len(batch))
	case s == entrancesSet && delta > 0 && !f.enforced:
		return slices.Repeat([]error{firewall.ErrNotEnforced}, len(batch))
	}
	entries, write := make([]ipset.Entry, len(batch)), f.kernel.Sets.Add
	for i, t := range batch {
		entries[i] = entryFor(t)
	}
	if delta < 0 {
		write = f.kernel.Sets.Delete
	}
	outcomes := write(s.name(f.kernel.Family), entries...)
	for i, err := range outcomes {
		if err == nil {
			f.sizes[s] += delta
			f.corrections.Count(batch[i], int32(delta))
			if s == guardedSet && isLow(entries[i]) {
				f.lowGuards += delta
			}
		} else if ipset.IsMissing(err) {
			outcomes[i] = fmt.Errorf("%w: %w", firewall.ErrUnprepared, err)
		}
	}
	return outcomes
}
