package plan

import (
	"net/netip"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/cluster/tracker"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/model"
)

// Claims is all that a plan knows of other Services.
type Claims interface {
	// Oldest returns the oldest Service that asks for a frontend in a role, or nil.
	Oldest(model.Frontend, tracker.Role) *tracker.Service
}

// clusterIPOwner returns the Service whose ClusterIP this is, or nil. Two have
// it only while the deletion of one is on its way to us.
func (p *planner) clusterIPOwner(addr netip.Addr) *tracker.Service {
	return p.claims.Oldest(model.Frontend{Addr: addr}, tracker.AsClusterIP)
}

// olderClaimant returns the oldest Service that wants an external frontend or a NodePort, unless that is ours.
func (p *planner) olderClaimant(f model.Frontend) *tracker.Service {
	winner := p.service
	consider := func(role tracker.Role) {
		if s := p.claims.Oldest(f, role); s != nil && s.CompareAge(winner) < 0 {
			winner = s
		}
	}
	consider(tracker.AsLoadBalancerIP)
	if !p.settings.IgnoreExternalIPs {
		consider(tracker.AsExternalIP)
	}
	if inSorted(p.nodePortAddresses, f.Addr) {
		consider(tracker.AsNodePort)
	}
	if winner.Name == p.service.Name {
		return nil
	}
	return winner
}
