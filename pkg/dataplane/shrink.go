package dataplane

import (
	"errors"
	"net/netip"
	"slices"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/internal/bounded"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/kernel/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/model"
)

// shrink takes away what the grown frontends of a Service no longer need.
func (d *Dataplane) shrink(u *update) {
	before := d.writes
	d.repairing = u.service.written
	// A frontend is closed before the view that it leads to is emptied.
	for _, g := range slices.Backward(u.grown) {
		if errors.Is(u.err, bounded.ErrStuck) {
			break
		}
		u.fail(d.shrinkServer(g.server, g.leaving))
	}
	if s := u.service; !s.flowsCleaned || d.writes != before {
		d.cleanFlows(u)
		s.flowsCleaned = u.err == nil
	}
	u.service.written = u.service.written || u.err == nil
	d.finish(u)
}

func (d *Dataplane) shrinkServer(srv *server, leaving []ipvs.RealServer) error {
	vs, belongs := srv.wanted, setsOf(srv.wanted)
	if err := d.join(vs.Frontend, srv, belongs, divertedSet, refusedSet, droppedSet); err != nil {
		return err
	}
	if err := d.retire(srv, leaving); err != nil {
		return err
	}
	if err := d.leave(vs.Frontend, srv, belongs, removalOrder...); err != nil {
		return err
	}
	return d.allow(vs.Frontend, srv, vs.SourceRanges)
}

// cleanFlows covers all of a Service's UDP frontends, since one's flows may be diverted to another.
func (d *Dataplane) cleanFlows(u *update) {
	for _, g := range u.grown {
		vs := g.wanted
		if vs.Protocol != model.UDP {
			continue
		}
		reals := d.servers[vs.Balancer()].wanted.RealServers
		if vs.InsideView.IsValid() {
			reals = slices.Concat(reals, d.servers[model.FrontendAt(vs.InsideView, vs.Protocol)].wanted.RealServers)
		}
		live := make([]netip.AddrPort, len(reals))
		for i, rs := range reals {
			live[i] = rs.Addr
		}
		d.kernel.Flows.Clean(vs.Frontend, live)
	}
}
