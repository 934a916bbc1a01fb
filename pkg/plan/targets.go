package plan

import (
	"cmp"
	"slices"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/cluster/tracker"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/model"
)

// targets finds the slices that serve a Service port, without a walk over all slices and their ports for each.
type targets struct {
	// slices are those of one family that have endpoints.
	slices []*tracker.Slice
	// ports are in order of name, protocol and slice.
	ports []target
}

// target is a port of a slice.
type target struct {
	*tracker.Port
	// slice is an index of targets.slices.
	slice int
}

func (t target) compareName(port tracker.Port) int {
	return cmp.Or(cmp.Compare(t.Name, port.Name), cmp.Compare(t.Protocol, port.Protocol))
}

func targetsOf(endpointSlices []*tracker.Slice, family model.Family) targets {
	t := targets{slices: endpointSlices}
	isUseless := func(s *tracker.Slice) bool { return s.Family != family || len(s.Endpoints) == 0 }
	if slices.ContainsFunc(endpointSlices, isUseless) {
		t.slices = slices.DeleteFunc(slices.Clone(endpointSlices), isUseless)
	}
	for at, slice := range t.slices {
		for i := range slice.Ports {
			t.ports = append(t.ports, target{&slice.Ports[i], at})
		}
	}
	// If a slice names a port twice, the first counts.
	slices.SortStableFunc(t.ports, func(a, b target) int { return a.compareName(*b.Port) })
	t.ports = slices.CompactFunc(t.ports, func(a, b target) bool { return a.slice == b.slice && a.compareName(*b.Port) == 0 })
	return t
}

// of returns the targets that have the name and protocol of a Service port.
func (t *targets) of(port tracker.Port) []target {
	first, _ := slices.BinarySearchFunc(t.ports, port, target.compareName)
	end := first
	for end < len(t.ports) && t.ports[end].compareName(port) == 0 {
		end++
	}
	return t.ports[first:end]
}

// mismatched returns at most limit endpoints of the slices that are not among a port's matching targets.
func (t *targets) mismatched(matching []target, limit int) (leftOut []excluded) {
	for at := 0; at < len(t.slices) && len(leftOut) < limit; at++ {
		if len(matching) > 0 && matching[0].slice == at {
			matching = matching[1:]
			continue
		}
		endpoints := t.slices[at].Endpoints
		for i := range min(len(endpoints), limit-len(leftOut)) {
			leftOut = append(leftOut, excluded{candidate{Endpoint: &endpoints[i]}, PortMismatch})
		}
	}
	return leftOut
}
