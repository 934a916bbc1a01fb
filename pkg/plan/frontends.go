package plan

import (
	"fmt"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/model"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/tracker"
)

// frontend is a virtual server that has no endpoints yet.
type frontend struct {
	model.VirtualServer
	kind Kind
}

func newFrontend(f model.Frontend, kind Kind) frontend {
	return frontend{model.VirtualServer{Frontend: f}, kind}
}

// planPort gives each frontend the view of outside clients. Where pods and the
// node must see other endpoints, they are diverted to an inside view.
func (p *planner) planPort(port tracker.Port, endpoints selection) {
	views := p.viewsOf(endpoints)
	if !p.tryFrontend() {
		return
	}
	clusterIP, externals := p.onClusterIP(port.Port, port.Protocol, ClusterIP), p.externalFrontends(port)
	prefersForOutside := p.tuning.preferLocal == preferForOutside
	divertsClusterIP := prefersForOutside && !p.service.InternalLocal
	divertsExternals := len(externals) > 0 && (prefersForOutside || p.service.ExternalLocal)

	inside := clusterIP
	if divertsClusterIP || divertsExternals && p.service.InternalLocal {
		inside = p.onClusterIP(p.sparePort(port), port.Protocol, InsideView)
		closed := views.inside
		closed.verdict = model.Refuse
		if !p.add(inside, port, closed) {
			return
		}
	}
	if divertsClusterIP {
		clusterIP.InsideView = inside.AddrPort()
	}
	if !p.add(clusterIP, port, views.clusterIP) {
		return
	}
	for _, f := range externals {
		f.Masquerade = model.MasqueradeEveryone
		if p.service.ExternalLocal {
			f.Masquerade = model.MasqueradeNode
		}
		if divertsExternals {
			f.InsideView, f.PassesPods = inside.AddrPort(), f.Steered && isAmong(endpoints.chosen, f.AddrPort())
		}
		p.add(f, port, views.external)
	}
}

func (p *planner) tryFrontend() bool {
	p.frontends++
	if p.frontends == maxFrontends+1 {
		p.report(LimitExceeded, fmt.Sprintf("The Service has more than %d frontends, and only that many are served", maxFrontends))
	}
	return p.frontends <= maxFrontends
}

// add reports whether the virtual server fits the Service's limit.
func (p *planner) add(f frontend, port tracker.Port, v view) bool {
	p.objects += 1 + len(v.reals) + len(f.SourceRanges)
	if p.objects > maxObjects {
		p.report(LimitExceeded, fmt.Sprintf("The Service needs more than %d virtual servers, real servers and allowed sources, and only that many are written", maxObjects))
		return false
	}
	f.Balancing, f.RealServers, f.Verdict = v.balancing, v.reals, v.verdict
	p.Wanted.VirtualServers = append(p.Wanted.VirtualServers, f.VirtualServer)
	if p.description != nil {
		p.describe(f, port, v)
	}
	return true
}

func (p *planner) onClusterIP(port uint16, protocol model.Protocol, kind Kind) frontend {
	f := newFrontend(model.Frontend{Addr: p.clusterIP, Port: port, Protocol: protocol}, kind)
	f.Reserved = true
	switch {
	case p.holds(p.clusterIP):
		// Claiming it would close the ports of whoever put it on the node.
	case p.settings.BindingInForce() == model.BindNone:
		f.Claim = model.Routed
	default:
		f.Claim = model.Bound
	}
	return f
}

// sparePort finds a port of the ClusterIP for an inside view. It follows from the
// port's number, so it survives restarts, and all but a colliding change of ports.
func (p *planner) sparePort(port tracker.Port) uint16 {
	const first, count = 61_000, 4_000
	spare := first + port.Port%count
	for spare == 0 || p.service.HasPort(spare, port.Protocol) || !p.take(model.Frontend{Addr: p.clusterIP, Port: spare, Protocol: port.Protocol}) {
		p.lastSpare--
		spare = p.lastSpare
	}
	return spare
}

func (p *planner) take(f model.Frontend) bool {
	if p.taken == nil {
		p.taken = map[model.Frontend]bool{}
	}
	free := !p.taken[f]
	p.taken[f] = true
	return free
}
