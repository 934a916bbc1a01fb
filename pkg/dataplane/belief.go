package dataplane

import (
	"fmt"
	"iter"
	"net/netip"
	"slices"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/kernel/ipset"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/kernel/vip"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/model"
)

// readKernel replaces all that is believed, and queues the Services that lack something.
// It changes nothing unless every listing is whole.
func (d *Dataplane) readKernel() error {
	var entries [setCount][]ipset.Entry
	for s := range setCount {
		var err error
		if entries[s], err = d.kernel.Sets.List(s.name(d.kernel.Family)); err != nil {
			return fmt.Errorf("reading ipset %s: %w", s.name(d.kernel.Family), err)
		}
	}
	locals, err := d.kernel.Addresses.List(d.kernel.Family)
	if err != nil {
		return fmt.Errorf("listing addresses and routes: %w", err)
	}
	if err := d.readSteering(); err != nil {
		return err
	}
	d.believeSets(&entries)
	d.believeLocals(locals)
	d.stale = false
	for _, s := range d.services {
		if !s.queued && s.admitted && !d.believedWhole(s) {
			d.enqueue(s)
		} else if !s.queued && d.failing[s] == nil {
			s.written = true
		}
	}
	return nil
}

func (d *Dataplane) believeSets(entries *[setCount][]ipset.Entry) {
	for _, srv := range d.servers {
		srv.member, srv.allowed, srv.filled = 0, nil, false
	}
	d.claimed.forget()
	d.hairpins.forget()
	d.openPorts.forget()
	slices.SortFunc(entries[allowedSet], func(a, b ipset.Entry) int { return a.Source.Compare(b.Source) })
	for s := range setCount {
		d.setSizes[s] = len(entries[s])
		for _, entry := range entries[s] {
			switch s {
			case claimedSet:
				d.claimed.mark(entry.Addr, present)
			case hairpinSet:
				if entry == hairpinEntry(entry.Frontend) {
					d.hairpins.mark(entry.Frontend, present)
				}
			case openSet:
				d.openPorts.mark(entry.Frontend, present)
			case allowedSet:
				srv := d.server(entry.Frontend)
				srv.allowed = append(srv.allowed, entry.Source)
			default:
				srv := d.server(entry.Frontend)
				srv.member, srv.ours = srv.member.with(s, true), srv.ours || s == serversSet
			}
		}
	}
}

// believeLocals ignores addresses that someone else put on the dummy interface.
func (d *Dataplane) believeLocals(found map[vip.Local]netip.Addr) {
	for local := range d.locals.objects {
		if _, there := found[local]; !there {
			d.locals.mark(local, absent)
		}
	}
	for local, source := range found {
		_, known := d.locals.objects[local]
		switch {
		case local.Kind == vip.Routed && source != d.node.NodeIP:
			d.locals.mark(local, uncertain)
		case local.Kind != vip.Bound || local == vip.Anchor || known || d.claimed.presence(local.Addr) == present:
			d.locals.mark(local, present)
		}
	}
}

// believedWhole reports whether a Service has just the entries, addresses and routes that it should.
func (d *Dataplane) believedWhole(s *service) bool {
	for i := range s.wanted.VirtualServers {
		vs := &s.wanted.VirtualServers[i]
		if srv := d.servers[vs.Frontend]; srv.member != setsOf(vs) || srv.hasFormerServer() || !slices.Equal(srv.allowed, vs.SourceRanges) {
			return false
		}
		for addr := range claimsOf(vs) {
			if d.claimed.presence(addr) != present {
				return false
			}
		}
		for local := range localsOf(vs) {
			if d.locals.presence(local) != present {
				return false
			}
		}
		for hairpin := range hairpinsOf(vs) {
			if d.hairpins.presence(hairpin) != present {
				return false
			}
		}
	}
	return !slices.ContainsFunc(s.wanted.OpenPorts, func(port model.Frontend) bool { return d.openPorts.presence(port) != present })
}

// believedEntries yields those of a Service's set entries that we think are there.
func (d *Dataplane) believedEntries(wanted *model.Wanted) iter.Seq2[set, ipset.Entry] {
	return func(yield func(set, ipset.Entry) bool) {
		for i := range wanted.VirtualServers {
			vs := &wanted.VirtualServers[i]
			srv := d.servers[vs.Frontend]
			for s := range frontendSetCount {
				if srv.member.has(s) && !yield(s, ipset.Entry{Frontend: vs.Frontend}) {
					return
				}
			}
			for _, source := range srv.allowed {
				if !yield(allowedSet, ipset.Entry{Frontend: vs.Frontend, Source: source}) {
					return
				}
			}
			for hairpin := range hairpinsOf(vs) {
				if d.hairpins.presence(hairpin) == present && !yield(hairpinSet, hairpinEntry(hairpin)) {
					return
				}
			}
			if d.claimed.presence(vs.Addr) == present && !yield(claimedSet, claimedEntry(vs.Addr)) {
				return
			}
		}
		for _, port := range wanted.OpenPorts {
			if d.openPorts.presence(port) == present && !yield(openSet, openEntry(port)) {
				return
			}
		}
	}
}
