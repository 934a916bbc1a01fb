package dataplane

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/dataplane/ipset"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/dataplane/iptables"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/dataplane/vip"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/model"
)

// checkFoundation keeps the fixed objects: the sets, the interface, the ip rule
// and the chains. If any of them hints at drift, it reads the kernel again.
func (d *Dataplane) checkFoundation() error {
	if !d.doubted && !d.stale {
		return nil
	}
	err := d.ensureSets()
	if err == nil {
		err = d.ensureLink()
	}
	if err == nil && d.stale {
		err = d.readKernel()
	}
	if err != nil {
		return err
	}
	err = cmp.Or(d.ensureSteeringRule(), d.writeRules())
	// Virtual servers of an earlier run show that its rules were written. Their
	// endpoints must not go stale because iptables has broken since.
	d.started = d.started || err == nil || d.setSizes[serversSet] > 0
	d.doubted = err != nil
	return err
}

func (d *Dataplane) ensureSets() error {
	headers, err := d.kernel.Sets.Headers()
	if err != nil {
		return fmt.Errorf("listing ipsets: %w", err)
	}
	for s := range setCount {
		name, shape := s.name(d.kernel.Family), ipset.Shape{Type: setDefinitions[s].holds, Family: d.kernel.Family}
		header, exists := headers[name]
		if exists && header.Shape == shape {
			d.stale = d.stale || header.Entries != d.setSizes[s]
			continue
		}
		d.stale = true
		if exists {
			if err := d.destroySet(name); err != nil {
				return err
			}
		}
		if err := d.wrote(KindSet, d.kernel.Sets.Create(name, shape), func() string { return "creating ipset " + name }); err != nil {
			return err
		}
	}
	return nil
}

// destroySet removes a set that has our name and another type.
func (d *Dataplane) destroySet(name string) error {
	err := d.kernel.Sets.Destroy(name)
	if err != nil {
		// Rules that were written for that set hold on to it.
		d.rulesHold = false
		if err = d.kernel.Rules.Remove(iptables.IsOurs, iptables.None); err == nil {
			err = d.kernel.Sets.Destroy(name)
		}
	}
	return d.wrote(KindSet, err, func() string { return "destroying ipset " + name + ", which has the wrong type" })
}

func (d *Dataplane) ensureLink() error {
	created, err := d.kernel.Addresses.EnsureLink()
	if !created && err == nil {
		return nil
	}
	d.stale = true
	return d.wrote(KindAddress, err, func() string { return "creating interface " + vip.LinkName })
}

func (d *Dataplane) ensureSteeringRule() error {
	changed, err := d.kernel.Addresses.SetRule(d.kernel.Family, 1<<d.node.SteeringBit)
	if !changed && err == nil {
		return nil
	}
	return d.wrote(KindRoute, err, func() string { return "setting the ip rule for steering" })
}

func (d *Dataplane) writeRules() error {
	rules := ruleWriter{family: d.kernel.Family, node: d.node}
	outcome, err := d.kernel.Rules.Ensure(rules.chains(d.diverts, !d.divertsComplete, d.inheriting()))
	if d.rulesHold = err == nil; err != nil {
		d.observer.RulesFailed()
		d.doubted = true
		return fmt.Errorf("writing iptables rules: %w", err)
	}
	if !outcome.Wrote {
		return nil
	}
	defer func(repairing bool) { d.repairing = repairing }(d.repairing)
	d.repairing = outcome.Repaired
	return d.wrote(KindRules, nil, func() string { return "writing iptables rules" })
}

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
		case local.Kind != vip.Bound || known || d.claimed.presence(local.Addr) == present:
			d.locals.mark(local, present)
		}
	}
}

// believedWhole reports whether a Service has just the entries, addresses and routes that it should.
func (d *Dataplane) believedWhole(s *service) bool {
	for i := range s.wanted.VirtualServers {
		vs := &s.wanted.VirtualServers[i]
		if srv := d.servers[vs.Frontend]; srv.member != setsOf(vs) || !slices.Equal(srv.allowed, vs.SourceRanges) {
			return false
		}
		if vs.Claim != model.Unclaimed && d.claimed.presence(vs.Addr) != present {
			return false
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
