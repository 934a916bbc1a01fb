package dataplane

import (
	"fmt"
	"net/netip"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/kernel/ipset"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/kernel/xtables"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/model"
)

// Format 1 had a virtual server on each external frontend, and steered packets to it by a mark, an ip
// rule and routes. All that stays as it is, for the connections that are open, until those have drained.
// Nothing here writes it.

// steering is what remains of that.
type steering struct {
	// frontends are in the set STEERED, and addresses counts them.
	frontends map[model.Frontend]bool
	addresses map[netip.Addr]int
}

// steeredSetOf names the set that is removed last, and so shows that there is something to remove.
func steeredSetOf(family model.Family) string { return setPrefix(family) + "STEERED" }

func (d *Dataplane) readSteering() error {
	entries, err := d.kernel.Sets.List(steeredSetOf(d.kernel.Family))
	if ipset.IsMissing(err) {
		d.steering = nil
		return nil
	}
	if err != nil {
		return fmt.Errorf("reading ipset %s: %w", steeredSetOf(d.kernel.Family), err)
	}
	d.steering = &steering{map[model.Frontend]bool{}, map[netip.Addr]int{}}
	for _, entry := range entries {
		d.steering.frontends[entry.Frontend] = true
		d.steering.addresses[entry.Addr]++
	}
	return nil
}

func (s *steering) steers(addr netip.Addr) bool { return s != nil && s.addresses[addr] > 0 }

// frozenChains returns those that set and clear the mark, while it is needed.
func (s *steering) frozenChains() (chains []xtables.Chain) {
	if s == nil || len(s.frontends) == 0 {
		return nil
	}
	freeze := func(table xtables.Table, builtIn string) {
		chains = append(chains, xtables.Chain{ChainID: xtables.ChainID{Table: table, Name: xtables.Prefix + builtIn}, Keep: true})
	}
	freeze(xtables.Raw, "PREROUTING")
	for _, builtIn := range []string{"PREROUTING", "INPUT", "FORWARD", "OUTPUT", "POSTROUTING"} {
		freeze(xtables.Mangle, builtIn)
	}
	return chains
}

// retireSteering stops steering to each virtual server that has drained, and after the last removes the rest.
func (d *Dataplane) retireSteering() error {
	s, name := d.steering, steeredSetOf(d.kernel.Family)
	if s == nil {
		return nil
	}
	for f := range s.frontends {
		if srv := d.servers[f]; srv != nil && srv.hasFormerServer() {
			continue
		}
		if err := d.wrote(model.KindSet, d.kernel.Sets.Delete(name, ipset.Entry{Frontend: f}), func() string { return fmt.Sprintf("deleting %v from %s", f, name) }); err != nil {
			return err
		}
		delete(s.frontends, f)
		s.addresses[f.Addr]--
	}
	if len(s.frontends) > 0 {
		return nil
	}
	if err := d.writeRules(); err != nil {
		return err
	}
	if err := d.wrote(model.KindRoute, d.kernel.Addresses.DeleteSteeringRule(d.kernel.Family), func() string { return "deleting the ip rule for steering" }); err != nil {
		return err
	}
	for _, set := range []string{setPrefix(d.kernel.Family) + "PASSED", name} {
		if err := d.wrote(model.KindSet, d.kernel.Sets.Destroy(set), func() string { return "destroying ipset " + set }); err != nil {
			return err
		}
	}
	d.steering = nil
	return nil
}
