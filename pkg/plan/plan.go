// Package plan decides what one Service needs in the kernel of one node. Every
// policy decision is here, and nothing else: no I/O and no clock.
package plan

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/model"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/tracker"
)

// Plan is the outcome for one Service in one family. The zero value serves nothing.
type Plan struct {
	Wanted   *model.Wanted
	Health   HealthCheck
	Problems []Problem
	// NoLocal counts the ports that have a Local policy and no endpoint on this node.
	NoLocal NoLocal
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
	clusterIP netip.Addr
	balancing model.Balancing
	// external has a virtual server for each external address, with no port yet.
	external []model.VirtualServer
	// taken has the frontends that a NodePort or an inside view could collide with.
	taken map[model.Frontend]bool
	// frontends counts those tried for, and objects the virtual servers, real servers and allowed sources.
	frontends, objects int
	// lastSpare is where the search for a free spare port goes on.
	lastSpare uint16
}

// Service plans a Service, which may be nil, from its slices.
func (n *Node) Service(service *tracker.Service, endpointSlices []*tracker.Slice, claims Claims) Plan {
	if service == nil || service.OtherProxy || !service.ClusterIPs[n.family].IsValid() {
		return Plan{}
	}
	p := &planner{Node: n, service: service, claims: claims, clusterIP: service.ClusterIPs[n.family]}
	if owner := p.clusterIPOwner(p.clusterIP); owner != nil && owner != service {
		p.report(FrontendConflict, fmt.Sprintf("ClusterIP %v belongs to the older Service %v", p.clusterIP, owner.Name))
		return p.Plan
	}
	p.Wanted = &model.Wanted{Terminating: n.addressesOf(endpointSlices, func(e *tracker.Endpoint) bool { return e.Terminating })}
	p.balancing = balancingFor(n.settings.Scheduler, service.AffinitySeconds)
	if service.External != nil {
		p.planExternalAddresses(service.External)
	}
	for _, port := range limited(p, service.Ports, maxPorts, "ports") {
		if p.frontends <= maxFrontends && p.objects <= maxObjects {
			p.planPort(port, n.candidates(port, endpointSlices))
		}
	}
	if service.HealthCheckPort != 0 {
		p.planHealthCheck(endpointSlices)
	}
	return p.Plan
}

func balancingFor(scheduler string, affinitySeconds uint32) model.Balancing {
	return model.Balancing{
		Scheduler: scheduler, AffinitySeconds: affinitySeconds,
		Fallback: isHashing(scheduler),
		// As under kube-proxy. Without it, all clients behind one address share one endpoint.
		HashPort: scheduler == "mh",
	}
}

func isHashing(scheduler string) bool { return scheduler == "sh" || scheduler == "mh" }

// view is the endpoints that a class of client may reach, and the answer if there are none.
type view struct {
	reals   []model.RealServer
	verdict model.Verdict
}

func (p *planner) planPort(port tracker.Port, endpoints []candidate) {
	cluster := view{reals: p.realServers(limited(p, p.clusterSet(endpoints), maxEndpoints, "endpoints"), p.balancing)}
	if len(cluster.reals) == 0 {
		cluster.verdict = model.Refuse
	}
	internal, external := cluster, cluster
	if p.service.InternalLocal || p.service.ExternalLocal {
		local := view{p.realServers(limited(p, p.localSet(endpoints), maxEndpoints, "endpoints"), p.balancing), cluster.verdict}
		if len(local.reals) == 0 && cluster.verdict == model.Serve {
			local.verdict = model.Drop
		}
		if p.service.InternalLocal {
			internal = local
			p.NoLocal.Internal += oneIf(len(local.reals) == 0)
		}
		if p.service.ExternalLocal {
			external = local
			p.NoLocal.External += oneIf(len(local.reals) == 0)
		}
	}

	if !p.tryFrontend() {
		return
	}
	inside := p.onClusterIP(port.Port, port.Protocol)
	p.add(inside, internal)
	frontends := p.externalFrontends(port)
	if len(frontends) > 0 && p.service.ExternalLocal && p.service.InternalLocal {
		// Pods and the node get every endpoint on external frontends, and the ClusterIP has only local ones.
		inside = p.onClusterIP(p.sparePort(port), port.Protocol)
		p.add(inside, view{cluster.reals, model.Refuse})
	}
	for _, vs := range frontends {
		vs.Masquerade = model.MasqueradeEveryone
		if p.service.ExternalLocal {
			vs.Masquerade, vs.InsideView = model.MasqueradeNode, inside.AddrPort()
			vs.PassesPods = vs.Steered && isAmong(endpoints, vs.AddrPort())
		}
		p.add(vs, external)
	}
}

func (p *planner) tryFrontend() bool {
	if p.frontends++; p.frontends == maxFrontends+1 {
		p.report(LimitExceeded, fmt.Sprintf("The Service has more than %d frontends, and only that many are served", maxFrontends))
	}
	return p.frontends <= maxFrontends
}

func (p *planner) add(vs model.VirtualServer, v view) {
	if p.objects += 1 + len(v.reals) + len(vs.SourceRanges); p.objects > maxObjects {
		p.report(LimitExceeded, fmt.Sprintf("The Service needs more than %d virtual servers, real servers and allowed sources, and only that many are written", maxObjects))
		return
	}
	vs.Balancing, vs.RealServers, vs.Verdict = p.balancing, v.reals, v.verdict
	p.Wanted.VirtualServers = append(p.Wanted.VirtualServers, vs)
}

func (p *planner) onClusterIP(port uint16, protocol model.Protocol) model.VirtualServer {
	vs := model.VirtualServer{Frontend: model.Frontend{Addr: p.clusterIP, Port: port, Protocol: protocol}}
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

func (p *planner) planExternalAddresses(external *tracker.External) {
	if len(external.Invalid) > 0 {
		p.report(InvalidService, "These values cannot be used and are left out: "+strings.Join(external.Invalid, ", "))
	}
	// An address that is in both lists is a load-balancer IP, so that its source ranges hold.
	addrs := slices.Clone(external.LoadBalancerIPs)
	for _, addr := range external.IPs {
		if !p.settings.IgnoreExternalIPs && !has(external.LoadBalancerIPs, addr) {
			addrs = append(addrs, addr)
		}
	}
	addrs = slices.DeleteFunc(addrs, func(addr netip.Addr) bool { return model.FamilyOf(addr) != p.family || addr == p.clusterIP })
	for _, addr := range limited(p, addrs, maxExternalAddresses, "external addresses") {
		if owner := p.clusterIPOwner(addr); owner != nil {
			p.report(FrontendConflict, fmt.Sprintf("External address %v is the ClusterIP of Service %v", addr, owner.Name))
			continue
		}
		vs := model.VirtualServer{Frontend: model.Frontend{Addr: addr}}
		// The node's own address is local already, and its other ports are the host's.
		if vs.Steered = !p.holds(addr); vs.Steered && p.settings.Binding == model.BindAll {
			vs.Claim = model.Bound
		}
		if has(external.LoadBalancerIPs, addr) {
			vs.Guarded, vs.SourceRanges = p.sourceRanges(external, addr)
		}
		p.external = append(p.external, vs)
	}
}

// sourceRanges returns, in order, who may reach a load-balancer IP.
func (p *planner) sourceRanges(external *tracker.External, loadBalancer netip.Addr) (guarded bool, ranges []netip.Prefix) {
	for _, source := range external.SourceRanges {
		if model.FamilyOf(source.Addr()) == p.family {
			ranges = append(ranges, source)
		}
	}
	// A range that could not be read was still meant to keep someone out.
	if len(ranges) == 0 && !external.BadSourceRange || slices.ContainsFunc(ranges, isEverything) {
		return false, nil
	}
	ranges = limited(p, ranges, maxSourceRanges, "source ranges")
	// The node's packets come from this address wherever it is bound.
	if contains(ranges, p.ip) && !contains(ranges, loadBalancer) {
		ranges = append(ranges, netip.PrefixFrom(loadBalancer, loadBalancer.BitLen()))
		slices.SortFunc(ranges, netip.Prefix.Compare)
	}
	return true, ranges
}

// externalFrontends returns a port's frontends on external and node addresses, less those that others hold.
func (p *planner) externalFrontends(port tracker.Port) []model.VirtualServer {
	var frontends []model.VirtualServer
	for _, vs := range p.external {
		if vs.Port, vs.Protocol = port.Port, port.Protocol; p.tryFrontend() {
			frontends = append(frontends, vs)
		}
	}
	for _, addr := range p.nodePortAddresses {
		if port.NodePort == 0 || p.clusterIPOwner(addr) != nil {
			continue
		}
		f := model.Frontend{Addr: addr, Port: port.NodePort, Protocol: port.Protocol}
		isExternal := p.service.HasPort(f.Port, f.Protocol) && slices.ContainsFunc(p.external, func(vs model.VirtualServer) bool { return vs.Addr == addr })
		if !isExternal && p.take(f) && p.tryFrontend() {
			frontends = append(frontends, model.VirtualServer{Frontend: f})
		}
	}
	return slices.DeleteFunc(frontends, func(vs model.VirtualServer) bool {
		winner := p.olderClaimant(vs.Frontend)
		if winner != nil {
			p.report(FrontendConflict, fmt.Sprintf("%v belongs to the older Service %v", vs.Frontend, winner.Name))
		}
		return winner != nil
	})
}

func (p *planner) planHealthCheck(endpointSlices []*tracker.Slice) {
	local := p.addressesOf(endpointSlices, func(e *tracker.Endpoint) bool { return e.Ready && e.Node == p.name })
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
