package tracker

import (
	"slices"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/model"
)

// A plan depends on other Services only through the oldest claimant of each of its frontends.
// So the rivals of a changed Service are planned again only where another has become the oldest.
// That is worked out when the changes are taken, so that a burst of them pays for it once.

// editClaims applies Claims.add or Claims.remove to each claim of a Service.
func (t *Tracker) editClaims(s *Service, edit func(claim, *Service)) {
	for _, family := range model.Families() {
		formerOldest := t.pending[family].formerOldest
		s.eachClaim(family, func(key claim) {
			if _, noted := formerOldest[key]; !noted && t.taken[family] && key.role != asTenant {
				if formerOldest == nil {
					formerOldest = map[claim]*Service{}
				}
				formerOldest[key] = t.claims.oldest[key]
			}
			edit(key, s)
		})
		t.pending[family].formerOldest = formerOldest
	}
}

// touchRivals adds to a family's pending Services those whose plans the edited claims can change.
func (t *Tracker) touchRivals(family model.Family) {
	ownChanges, wholeNode := len(t.pending[family].names), false
	for key, former := range t.pending[family].formerOldest {
		present := t.claims.oldest[key]
		switch {
		case !key.isWide() && isSameService(former, present):
		case key.role == AsClusterIP || key.isWide():
			t.touchClaimants(claim{addr: key.addr, role: AsClusterIP})
			t.touchClaimants(claim{addr: key.addr, role: asTenant})
			// On an address of the node, any NodePort may be affected too.
			wholeNode = wholeNode || slices.Contains(t.addresses, key.addr)
		case key.role == AsNodePort:
			t.touchClaimants(key)
			for _, addr := range ofFamily(t.addresses, family) {
				t.touchExternalClaimants(model.Frontend{Addr: addr, Port: key.port, Protocol: key.protocol})
			}
		default:
			f := model.Frontend{Addr: key.addr, Port: key.port, Protocol: key.protocol}
			t.touchExternalClaimants(f)
			if slices.Contains(t.addresses, key.addr) {
				t.touchClaimants(claimOn(f, AsNodePort))
			}
		}
	}
	if wholeNode {
		t.touchAll(family)
	}
	// The same changes should lead to the same order of writes, whatever the order of the map.
	slices.SortFunc(t.pending[family].names[ownChanges:], model.ServiceName.Compare)
}

// isSameService is also true for two versions of one Service, and for two nils.
func isSameService(a, b *Service) bool {
	return a == b || a != nil && b != nil && a.CompareAge(b) == 0
}

func (t *Tracker) touchClaimants(key claim) {
	family := model.FamilyOf(key.addr)
	for s := range t.claims.claimants(key) {
		if s.ClusterIPs[family].IsValid() {
			t.touch(t.entries[s.Name], family)
		}
	}
}

func (t *Tracker) touchExternalClaimants(f model.Frontend) {
	for _, role := range []Role{AsExternalIP, AsLoadBalancerIP} {
		t.touchClaimants(claimOn(f, role))
		for wide := range t.claims.claimants(claim{addr: f.Addr, role: role}) {
			if wide.HasPort(f.Port, f.Protocol) {
				t.touch(t.entries[wide.Name], model.FamilyOf(f.Addr))
			}
		}
	}
}
