package plan

import (
	"math"
	"net/netip"
	"slices"
	"unique"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/model"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/tracker"
)

// candidate is an endpoint of one Service port.
type candidate struct {
	*tracker.Endpoint
	port uint16
}

func (c candidate) addrPort() netip.AddrPort { return netip.AddrPortFrom(c.Addr, c.port) }

// candidates returns a port's endpoints in order of address, each once.
func (n *Node) candidates(port tracker.Port, endpointSlices []*tracker.Slice) []candidate {
	var all []candidate
	for _, slice := range endpointSlices {
		at := slices.IndexFunc(slice.Ports, func(p tracker.Port) bool { return p.Name == port.Name && p.Protocol == port.Protocol })
		if slice.Family != n.family || at < 0 {
			continue
		}
		all = slices.Grow(all, len(slice.Endpoints))
		for i := range slice.Endpoints {
			all = append(all, candidate{&slice.Endpoints[i], slice.Ports[at].Port})
		}
	}
	slices.SortFunc(all, func(a, b candidate) int {
		if order := a.addrPort().Compare(b.addrPort()); order != 0 {
			return order
		}
		return n.compareCopies(a, b)
	})
	return slices.CompactFunc(all, func(a, b candidate) bool { return a.addrPort() == b.addrPort() })
}

// isAmong searches candidates that are in order.
func isAmong(all []candidate, addr netip.AddrPort) bool {
	_, found := slices.BinarySearchFunc(all, addr, func(c candidate, addr netip.AddrPort) int { return c.addrPort().Compare(addr) })
	return found
}

// compareCopies puts first the copy of an endpoint that counts. A terminating one
// is the address's previous pod. The rest only keeps the order of slices from mattering.
func (n *Node) compareCopies(a, b candidate) int {
	for _, better := range []func(candidate) bool{
		func(c candidate) bool { return !c.Terminating }, isReady, func(c candidate) bool { return c.Serving },
		n.isLocal, n.mayBeLocal, n.hintedForNode, n.hintedForZone, hasNodeHints, hasZoneHints,
	} {
		if better(a) != better(b) {
			return oneIf(better(b)) - oneIf(better(a))
		}
	}
	return 0
}

func oneIf(condition bool) int {
	if condition {
		return 1
	}
	return 0
}

// clusterSet is the endpoints for a Cluster policy: the ready ones, narrowed by
// hints, or failing that those that still serve while they terminate.
func (n *Node) clusterSet(all []candidate) []candidate {
	ready := those(all, isReady)
	if len(ready) == 0 {
		return those(all, servesWhileTerminating)
	}
	// Hints count only if they are complete, and leave this node something.
	if every(ready, hasNodeHints) && slices.ContainsFunc(ready, n.hintedForNode) {
		return those(ready, n.hintedForNode)
	}
	if every(ready, hasZoneHints) && slices.ContainsFunc(ready, n.hintedForZone) {
		return those(ready, n.hintedForZone)
	}
	return ready
}

// localSet is the endpoints for a Local policy. Hints do not apply.
func (n *Node) localSet(all []candidate) []candidate {
	local := those(all, n.isLocal)
	if ready := those(local, isReady); len(ready) > 0 {
		return ready
	}
	return those(local, servesWhileTerminating)
}

func isReady(c candidate) bool                { return c.Ready }
func servesWhileTerminating(c candidate) bool { return c.Serving && c.Terminating }
func hasNodeHints(c candidate) bool           { return c.Hints != nil && len(c.Hints.Nodes) > 0 }
func hasZoneHints(c candidate) bool           { return c.Hints != nil && len(c.Hints.Zones) > 0 }

func (n *Node) isLocal(c candidate) bool { return c.Node == n.name }

// mayBeLocal includes endpoints that name no node, as hand-written ones often do.
func (n *Node) mayBeLocal(c candidate) bool { return n.isLocal(c) || c.Node == unique.Handle[string]{} }

func (n *Node) hintedForNode(c candidate) bool {
	return c.Hints != nil && slices.Contains(c.Hints.Nodes, n.settings.NodeName)
}

func (n *Node) hintedForZone(c candidate) bool {
	return c.Hints != nil && n.zone != "" && slices.Contains(c.Hints.Zones, n.zone)
}

func every(all []candidate, test func(candidate) bool) bool {
	return !slices.ContainsFunc(all, func(c candidate) bool { return !test(c) })
}

func those(all []candidate, test func(candidate) bool) []candidate {
	if every(all, test) {
		return all
	}
	return slices.DeleteFunc(slices.Clone(all), func(c candidate) bool { return !test(c) })
}

// realServers puts endpoints in the order of writing. Under a hashing scheduler
// the nodes must agree on it, and under the others they should not.
func (n *Node) realServers(endpoints []candidate, balancing model.Balancing) []model.RealServer {
	if len(endpoints) == 0 {
		return nil
	}
	first := int(n.rotation % uint32(len(endpoints)))
	if isHashing(balancing.Scheduler) {
		first = 0
	}
	weight := uint16(1)
	if balancing.Scheduler == "ovf" {
		// It takes the weight for a limit on connections, and refuses those past it.
		weight = math.MaxUint16
	}
	reals := make([]model.RealServer, len(endpoints))
	for i := range reals {
		c := endpoints[(first+i)%len(endpoints)]
		reals[i] = model.RealServer{Addr: c.addrPort(), Weight: weight, Hairpin: n.mayBeLocal(c)}
	}
	return reals
}

// addressesOf returns, in order, the distinct addresses of the endpoints that pass a test.
func (n *Node) addressesOf(endpointSlices []*tracker.Slice, test func(*tracker.Endpoint) bool) []netip.Addr {
	var addrs []netip.Addr
	for _, slice := range endpointSlices {
		for i := range slice.Endpoints {
			if slice.Family == n.family && test(&slice.Endpoints[i]) {
				addrs = append(addrs, slice.Endpoints[i].Addr)
			}
		}
	}
	slices.SortFunc(addrs, netip.Addr.Compare)
	return slices.Compact(addrs)
}
