package plan

import (
	"fmt"
	"net/netip"
	"slices"
	"sync"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/cluster/tracker"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/model"
)

func (p *planner) planExternalAddresses(external *tracker.External) {
	// An address that is in both lists is a load-balancer IP, so that its source ranges hold.
	addrs := slices.Clone(external.LoadBalancerIPs)
	for _, addr := range external.IPs {
		if !p.settings.IgnoreExternalIPs && !inSorted(external.LoadBalancerIPs, addr) {
			addrs = append(addrs, addr)
		}
	}
	addrs = slices.DeleteFunc(addrs, func(addr netip.Addr) bool { return model.FamilyOf(addr) != p.family || addr == p.clusterIP })
	// All load-balancer IPs share one list. A Service without any is not told that its list is too long.
	sourceRanges := sync.OnceValues(func() (bool, []netip.Prefix) { return p.sourceRanges(external) })
	for _, addr := range limited(p, addrs, maxExternalAddresses, "external addresses") {
		if owner := p.clusterIPOwner(addr); owner != nil {
			p.report(FrontendConflict, fmt.Sprintf("External address %v is the ClusterIP of Service %v", addr, owner.Name))
			continue
		}
		vs := newFrontend(model.Frontend{Addr: addr}, ExternalIP)
		// The node's own address is local already, and its other ports are the host's.
		if p.settings.Binding == model.BindAll && !p.holds(addr) {
			vs.Claim = model.Bound
		}
		if inSorted(external.LoadBalancerIPs, addr) {
			vs.kind = LoadBalancerIP
			vs.Guarded, vs.SourceRanges = sourceRanges()
		}
		p.external = append(p.external, vs)
	}
}

// sourceRanges returns, in order, who may reach a load-balancer IP.
func (p *planner) sourceRanges(external *tracker.External) (guarded bool, ranges []netip.Prefix) {
	for _, source := range external.SourceRanges {
		if model.FamilyOf(source.Addr()) == p.family {
			ranges = append(ranges, source)
		}
	}
	// A range that could not be read was still meant to keep someone out.
	if len(ranges) == 0 && !external.BadSourceRange || slices.ContainsFunc(ranges, isEverything) {
		return false, nil
	}
	return true, limited(p, ranges, maxSourceRanges, "source ranges")
}

// admitNode returns a frontend's source ranges with its own address added, if they admit the node.
// The node's packets come from that address wherever it is bound.
func (p *planner) admitNode(f *frontend) []netip.Prefix {
	if !inAnyRange(f.SourceRanges, p.ip) || inAnyRange(f.SourceRanges, f.Addr) {
		return f.SourceRanges
	}
	own := netip.PrefixFrom(f.Addr, f.Addr.BitLen())
	at, _ := slices.BinarySearchFunc(f.SourceRanges, own, netip.Prefix.Compare)
	return slices.Concat(f.SourceRanges[:at], []netip.Prefix{own}, f.SourceRanges[at:])
}

// externalFrontends returns a port's frontends on external and node addresses, less those that others hold.
func (p *planner) externalFrontends(port tracker.Port) []frontend {
	var frontends []frontend
	for _, vs := range p.external {
		vs.Port, vs.Protocol = port.Port, port.Protocol
		if p.tryFrontend() {
			frontends = append(frontends, vs)
		}
	}
	for _, addr := range p.nodePortAddresses {
		if port.NodePort == 0 || p.clusterIPOwner(addr) != nil {
			continue
		}
		f := model.Frontend{Addr: addr, Port: port.NodePort, Protocol: port.Protocol}
		isExternal := p.service.HasPort(f.Port, f.Protocol) && slices.ContainsFunc(p.external, func(vs frontend) bool { return vs.Addr == addr })
		if !isExternal && p.take(f) && p.tryFrontend() {
			frontends = append(frontends, newFrontend(f, NodePort))
		}
	}
	return slices.DeleteFunc(frontends, func(vs frontend) bool {
		winner := p.olderClaimant(vs.Frontend)
		if winner != nil {
			p.report(FrontendConflict, fmt.Sprintf("%v belongs to the older Service %v", vs.Frontend, winner.Name))
		}
		return winner != nil
	})
}
