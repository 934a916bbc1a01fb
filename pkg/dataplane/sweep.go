package dataplane

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/kernel/vip"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/model"
)

// sweeper goes on past what the kernel refuses, and stops at anything worse.
type sweeper struct {
	err error
}

func (s *sweeper) try(step func() error) {
	if s.err == nil || refusedByKernel(s.err) {
		s.err = cmp.Or(step(), s.err)
	}
}

// sweep removes what nobody wants, in the reverse of the order it was written:
// what draws traffic, then virtual servers, then guards and the record that it was ours.
func (d *Dataplane) sweep() error {
	var s sweeper
	for frontend, srv := range d.obsolete {
		srv.wasEntrance = srv.wasEntrance || srv.member.has(entrancesSet)
		s.try(func() error { return d.leave(frontend, srv, 0, entrancesSet, divertedSet) })
	}
	s.try(d.retireSteering)
	s.try(d.lingerUnbound)
	for local := range d.locals.unused {
		if !d.stillServes(local) {
			s.try(func() error { return d.locals.remove(local, d.deleteLocal) })
		}
	}
	for frontend, srv := range d.obsolete {
		s.try(func() error { return d.removeServer(frontend, srv) })
	}
	for addr := range d.claimed.unused {
		if d.locals.presence(vip.Local{Kind: vip.Bound, Addr: addr}) == absent && d.locals.presence(vip.Local{Kind: vip.Routed, Addr: addr}) == absent {
			s.try(func() error { return removeEntry(d, &d.claimed, claimedSet, claimedEntry, addr) })
		}
	}
	for hairpin := range d.hairpins.unused {
		s.try(func() error { return removeEntry(d, &d.hairpins, hairpinSet, hairpinEntry, hairpin) })
	}
	for port := range d.openPorts.unused {
		s.try(func() error { return removeEntry(d, &d.openPorts, openSet, openEntry, port) })
	}
	return s.err
}

func (d *Dataplane) removeServer(frontend model.Frontend, srv *server) error {
	if srv.ours {
		if err := d.deleteServer(frontend); err != nil {
			return err
		}
	}
	if frontend.Protocol == model.UDP && (srv.ours || srv.wasEntrance) {
		d.kernel.Flows.Clean(frontend, nil)
	}
	if err := d.leaveAll(frontend, srv); err != nil {
		return err
	}
	delete(d.servers, frontend)
	delete(d.obsolete, frontend)
	return nil
}

// stillServes reports whether an unused object must stay, because what replaces
// it is not there yet, or because connections linger on its address.
func (d *Dataplane) stillServes(local vip.Local) bool {
	if local.Kind == vip.Steered {
		return d.steering.steers(local.Addr)
	}
	for _, kind := range []vip.Kind{vip.Bound, vip.Routed} {
		if other := (vip.Local{Kind: kind, Addr: local.Addr}); d.locals.used(other) && d.locals.presence(other) == absent {
			return true
		}
	}
	if !d.losesClaim(local) {
		return false
	}
	lingers, checked := d.lingering[local.Addr]
	return !checked || lingers && (local.Kind == vip.Routed || d.locals.presence(vip.Local{Kind: vip.Routed, Addr: local.Addr}) == absent)
}

// losesClaim reports whether removing an object leaves an address that is still served, but only diverted.
func (d *Dataplane) losesClaim(local vip.Local) bool {
	return local.Kind != vip.Steered && !d.claimed.used(local.Addr) && d.table.elements.used(externalAddress(local.Addr))
}

// lingerUnbound protects connections to an external address that was bound, as under kube-proxy.
// Those of a former virtual server need it to be local, and so do the node's own, which have it as
// their source. So it gets a local route, whose source for new connections is the node's, until
// the last of them has closed.
func (d *Dataplane) lingerUnbound() error {
	var inUse map[netip.Addr]bool
	for local := range d.locals.unused {
		if _, checked := d.lingering[local.Addr]; checked || !d.losesClaim(local) {
			continue
		}
		if inUse == nil {
			var err error
			if inUse, err = d.addressesInUse(); err != nil {
				return err
			}
		}
		// A socket may take a bound address as its source at any moment, so only a route can be found idle.
		bound := d.locals.presence(vip.Local{Kind: vip.Bound, Addr: local.Addr}) != absent
		if bound {
			if err := ensureEntry(d, &d.claimed, claimedSet, claimedEntry, local.Addr); err != nil {
				return err
			}
			if err := d.locals.ensure(vip.Local{Kind: vip.Routed, Addr: local.Addr}, d.addLocal); err != nil {
				return err
			}
		}
		d.lingering[local.Addr] = bound || inUse[local.Addr]
	}
	return nil
}

func (d *Dataplane) addressesInUse() (map[netip.Addr]bool, error) {
	sources, err := d.kernel.Addresses.SocketSources(d.kernel.Family)
	if err != nil {
		return nil, fmt.Errorf("listing the node's sockets: %w", err)
	}
	inUse := map[netip.Addr]bool{}
	maps.Copy(inUse, sources)
	for frontend, srv := range d.servers {
		if srv.hasFormerServer() {
			inUse[frontend.Addr] = true
		}
	}
	return inUse, nil
}
