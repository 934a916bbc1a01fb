package dataplane

import (
	"fmt"
	"maps"
	"slices"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/kernel/ipset"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/kernel/vip"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/kernel/xtables"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/model"
)

// checkFoundation keeps the fixed objects: the sets, the interface
// and the chains. If any of them hints at drift, it reads the kernel again.
func (d *Dataplane) checkFoundation() error {
	if !d.recheckFixed && !d.stale {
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
	err = d.writeRules()
	// Virtual servers of an earlier run show that its rules were written. Their
	// endpoints must not go stale because iptables has broken since.
	d.started = d.started || err == nil || d.setSizes[serversSet] > 0
	d.recheckFixed = err != nil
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
		if err := d.wrote(model.KindSet, d.kernel.Sets.Create(name, shape), func() string { return "creating ipset " + name }); err != nil {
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
		if err = d.kernel.Rules.Remove(xtables.IsOurs, xtables.None); err == nil {
			err = d.kernel.Sets.Destroy(name)
		}
	}
	return d.wrote(model.KindSet, err, func() string { return "destroying ipset " + name + ", which has the wrong type" })
}

func (d *Dataplane) ensureLink() error {
	created, err := d.kernel.Addresses.EnsureLink()
	if !created && err == nil {
		return nil
	}
	d.stale = true
	return d.wrote(model.KindAddress, err, func() string { return "creating interface " + vip.LinkName })
}

func (d *Dataplane) writeRules() error {
	var outcome xtables.Outcome
	err := d.ReadDiverts()
	if err == nil {
		fixed := ruleWriter{family: d.kernel.Family, node: d.node}.chains(d.inheriting())
		outcome, err = d.kernel.Rules.Ensure(slices.Concat(fixed, d.divertChains(), d.steering.frozenChains()))
	}
	d.rulesHold = err == nil
	if err != nil {
		d.observer.RulesFailed()
		d.recheckFixed = true
		return fmt.Errorf("writing iptables rules: %w", err)
	}
	if d.divertsChanged {
		d.storedDiverts.Store(model.NewDiverts(maps.Clone(d.diverts)))
		// The jumps that make them count may still be held back.
		d.divertsChanged = !d.divertsComplete
	}
	if !outcome.Wrote {
		return nil
	}
	defer func(repairing bool) { d.repairing = repairing }(d.repairing)
	d.repairing = outcome.Repaired
	d.count(model.KindRules, func() string { return "writing iptables rules" })
	return nil
}
