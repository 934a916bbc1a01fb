package plan

import (
	"cmp"
	"net/netip"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/model"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/tracker"
)

// Claims finds the Services that name an address or a NodePort.
type Claims interface {
	OnAddress(netip.Addr) []*tracker.Service
	OnNodePort(uint16, model.Protocol) []*tracker.Service
}

// older falls back to the name, so that every node comes to the same answer.
func older(a, b *tracker.Service) bool {
	return cmp.Or(cmp.Compare(a.Created, b.Created), a.Name.Compare(b.Name)) < 0
}

// clusterIPOwner returns the Service whose ClusterIP this is, or nil. Two have
// it only while the deletion of one is on its way to us.
func (p *planner) clusterIPOwner(addr netip.Addr) *tracker.Service {
	var owner *tracker.Service
	for _, s := range p.claims.OnAddress(addr) {
		if s.ClusterIPs[p.family] == addr && (owner == nil || older(s, owner)) {
			owner = s
		}
	}
	return owner
}

// olderClaimant returns the oldest Service that wants an external frontend or a NodePort, unless that is ours.
func (p *planner) olderClaimant(f model.Frontend) *tracker.Service {
	winner := p.service
	consider := func(s *tracker.Service) {
		if s.ClusterIPs[p.family].IsValid() && older(s, winner) {
			winner = s
		}
	}
	for _, s := range p.claims.OnAddress(f.Addr) {
		if s.External != nil && s.HasPort(f.Port, f.Protocol) && (!p.settings.IgnoreExternalIPs || inSorted(s.External.LoadBalancerIPs, f.Addr)) {
			consider(s)
		}
	}
	if inSorted(p.nodePortAddresses, f.Addr) {
		for _, s := range p.claims.OnNodePort(f.Port, f.Protocol) {
			consider(s)
		}
	}
	if winner.Name == p.service.Name {
		return nil
	}
	return winner
}
