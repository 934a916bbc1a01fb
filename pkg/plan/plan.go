// Package plan decides what one Service needs in the kernel of one node. Every
// policy decision is here, and nothing else: no I/O and no clock.
package plan

import (
	"fmt"
	"net/netip"
	"strings"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/model"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/tracker"
)

// Input is all that one Service's plan depends on, besides the node.
type Input struct {
	// Service is nil if it does not exist.
	Service *tracker.Service
	Slices  []*tracker.Slice
	Claims  Claims
	// Ramps are those of the Service's previous plan.
	Ramps *Ramps
	Now   time.Time
}

// Plan is the outcome for one Service in one family. The zero value serves nothing.
type Plan struct {
	Wanted   *model.Wanted
	Health   HealthCheck
	Problems []Problem
	// NoLocal counts the ports that have a Local policy and no endpoint on this node.
	NoLocal NoLocal
	// Ramps is nil unless the Service has a slow start.
	Ramps *Ramps
}

// HealthCheck is a Service's healthCheckNodePort. Port is 0 if it has none.
type HealthCheck struct {
	Port           uint16
	LocalEndpoints int
	// Addresses are where to listen. Nil is the wildcard.
	Addresses []netip.Addr
}

// NoLocal is a count for each traffic policy.
type NoLocal struct {
	Internal, External int
}

// planner is the work on one Service.
type planner struct {
	*Node
	Plan
	service   *tracker.Service
	claims    Claims
	now       time.Time
	clusterIP netip.Addr
	tuning    tuning
	balancing model.Balancing
	// external has a frontend for each external address, with no port yet.
	external []frontend
	// taken has the frontends that a NodePort or an inside view could collide with.
	taken map[model.Frontend]bool
	// frontends counts those tried for, and objects the virtual servers, real servers and allowed sources.
	frontends, objects int
	// lastSpare is where the search for a free spare port goes on.
	lastSpare uint16
	// description is nil unless the reasons are wanted too.
	description *Description
}

// frontend is a virtual server that has no endpoints yet.
type frontend struct {
	model.VirtualServer
	kind Kind
}

// Service plans a Service.
func (n *Node) Service(in Input) Plan { return n.plan(in, nil) }

func (n *Node) plan(in Input, description *Description) Plan {
	service := in.Service
	if service == nil || service.OtherProxy || !service.ClusterIPs[n.family].IsValid() {
		return Plan{}
	}
	p := &planner{Node: n, service: service, claims: in.Claims, now: in.Now, clusterIP: service.ClusterIPs[n.family], description: description}
	if owner := p.clusterIPOwner(p.clusterIP); owner != nil && owner.Name != service.Name {
		p.report(FrontendConflict, fmt.Sprintf("ClusterIP %v belongs to the older Service %v", p.clusterIP, owner.Name))
		return p.Plan
	}
	p.Wanted = &model.Wanted{Terminating: n.addressesOf(in.Slices, func(e *tracker.Endpoint) bool { return e.Terminating })}
	p.chooseBalancing()
	p.trackRamps(in.Slices, in.Ramps)
	if service.External != nil {
		p.planExternalAddresses(service.External)
	}
	for _, port := range limited(p, service.Ports, maxPorts, "ports") {
		if p.frontends <= maxFrontends && p.objects <= maxObjects {
			p.planPort(port, p.candidates(port, in.Slices))
		}
	}
	if service.HealthCheckPort != 0 {
		p.planHealthCheck(in.Slices)
	}
	return p.Plan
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
		if f.Masquerade = model.MasqueradeEveryone; p.service.ExternalLocal {
			f.Masquerade = model.MasqueradeNode
		}
		if divertsExternals {
			f.InsideView, f.PassesPods = inside.AddrPort(), f.Steered && isAmong(endpoints.chosen, f.AddrPort())
		}
		p.add(f, port, views.external)
	}
}

func (p *planner) tryFrontend() bool {
	if p.frontends++; p.frontends == maxFrontends+1 {
		p.report(LimitExceeded, fmt.Sprintf("The Service has more than %d frontends, and only that many are served", maxFrontends))
	}
	return p.frontends <= maxFrontends
}

// add reports whether the virtual server fits the Service's limit.
func (p *planner) add(f frontend, port tracker.Port, v view) bool {
	if p.objects += 1 + len(v.reals) + len(f.SourceRanges); p.objects > maxObjects {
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
	vs := newFrontend(model.Frontend{Addr: p.clusterIP, Port: port, Protocol: protocol}, kind)
	vs.Reserved = true
	switch {
	case p.holds(p.clusterIP):
		// Claiming it would close the ports of whoever put it on the node.
	case p.settings.Binding == model.BindNone:
		vs.Claim = model.Routed
	default:
		vs.Claim = model.Bound
	}
	return vs
}

func newFrontend(f model.Frontend, kind Kind) frontend {
	return frontend{model.VirtualServer{Frontend: f}, kind}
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

func (p *planner) planHealthCheck(endpointSlices []*tracker.Slice) {
	local := p.addressesOf(endpointSlices, func(e *tracker.Endpoint) bool { return e.Ready && e.Node() == p.settings.NodeName })
	p.Health = HealthCheck{Port: p.service.HealthCheckPort, LocalEndpoints: len(local), Addresses: p.healthAddresses}
	open := func(addr netip.Addr) {
		p.Wanted.OpenPorts = append(p.Wanted.OpenPorts, model.Frontend{Addr: addr, Port: p.Health.Port, Protocol: model.TCP})
	}
	for _, addr := range p.nodePortAddresses {
		open(addr)
	}
	// Some load balancers send their probes to the address that they balance.
	for _, vs := range p.external {
		if has(p.service.External.LoadBalancerIPs, vs.Addr) {
			open(vs.Addr)
		}
	}
}

// Urgent reports whether a Service is one that a starting node needs before all others.
func Urgent(name model.ServiceName) bool {
	return name == model.ServiceName{Namespace: "default", Name: "kubernetes"} ||
		name.Namespace == "kube-system" && strings.Contains(name.Name, "dns")
}
