package tracker

import (
	"net/netip"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/model"
)

// This file serves readers beside the sync loop. Each call copies its answer,
// so that no reader holds the lock while it works.

// Lookup returns a Service, or nil, and its slices.
func (t *Tracker) Lookup(name model.ServiceName) (*Service, []*Slice) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if e := t.entries[name]; e != nil {
		return e.service, slices.Clone(e.slices)
	}
	return nil, nil
}

// UID returns the UID of a Service, or "".
func (t *Tracker) UID(name model.ServiceName) types.UID {
	if service, _ := t.Lookup(name); service != nil {
		return service.UID
	}
	return ""
}

// Services returns every Service, in order of name.
func (t *Tracker) Services() []*Service {
	t.mu.Lock()
	services := make([]*Service, 0, len(t.entries))
	for _, e := range t.entries {
		if e.service != nil {
			services = append(services, e.service)
		}
	}
	t.mu.Unlock()
	slices.SortFunc(services, func(a, b *Service) int { return a.Name.Compare(b.Name) })
	return services
}

// Oldest is Claims.Oldest.
func (t *Tracker) Oldest(f model.Frontend, role Role) *Service {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.claims.Oldest(f, role)
}

// OnAddress returns the Services that have addr as a ClusterIP or an external address, the oldest first.
func (t *Tracker) OnAddress(addr netip.Addr) []*Service {
	return t.claimants(claim{addr: addr, role: AsClusterIP}, claim{addr: addr, role: asTenant})
}

// OnNodePort returns the Services that have this NodePort in either family, the oldest first.
func (t *Tracker) OnNodePort(number uint16, protocol model.Protocol) []*Service {
	return t.claimants(claim{unspecified[model.IPv4], number, protocol, AsNodePort}, claim{unspecified[model.IPv6], number, protocol, AsNodePort})
}

func (t *Tracker) claimants(keys ...claim) (services []*Service) {
	t.mu.Lock()
	for _, key := range keys {
		services = slices.AppendSeq(services, t.claims.claimants(key))
	}
	t.mu.Unlock()
	slices.SortFunc(services, (*Service).CompareAge)
	return slices.Compact(services)
}

// Node returns what SetNode was last given.
func (t *Tracker) Node() Node {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.node
}

// Addresses returns, in order, those that this machine holds in a family.
func (t *Tracker) Addresses(family model.Family) []netip.Addr {
	t.mu.Lock()
	defer t.mu.Unlock()
	return ofFamily(t.addresses, family)
}

// CountNodes returns the number of nodes that have an endpoint, which is all
// that a proxy knows of the cluster's size.
func (t *Tracker) CountNodes() int {
	var all []*Slice
	t.mu.Lock()
	for _, e := range t.entries {
		all = append(all, e.slices...)
	}
	t.mu.Unlock()
	nodes := map[string]bool{}
	for _, slice := range all {
		for i := range slice.Endpoints {
			nodes[slice.Endpoints[i].Node()] = true
		}
	}
	delete(nodes, "")
	return len(nodes)
}
