package plan

import (
	"net/netip"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/cluster/tracker"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/model"
)

// rampSteps is how many shares a full weight has under a slow start. More would
// make wrr send long runs of connections to one endpoint.
const rampSteps = 10

// Ramps is what one plan of a Service with a slow start hands to the next.
// Nobody changes it once it is made.
type Ramps struct {
	// Due is when a weight next rises, and the Service must be planned again. It is zero if none will.
	Due   time.Time
	ready map[podAt]ramp
}

// podAt tells a new pod from the one that had its address before.
type podAt struct {
	addr netip.Addr
	pod  string
}

type ramp struct {
	// since is zero for an endpoint that has its full weight.
	since time.Time
	share uint32
}

// trackRamps starts a ramp for each endpoint that has become ready since the
// previous plan. Without one, as after a restart, all endpoints are old.
func (p *planner) trackRamps(endpointSlices []*tracker.Slice, previous *Ramps) {
	if p.tuning.slowStart == 0 {
		return
	}
	p.Ramps = &Ramps{ready: map[podAt]ramp{}}
	step := p.tuning.slowStart / (rampSteps - 1)
	for e := range p.endpointsOf(endpointSlices) {
		if !e.Ready {
			continue
		}
		key, r := podAt{e.Addr, e.Pod}, ramp{share: rampSteps}
		if previous != nil {
			before, known := previous.ready[key]
			if !known {
				before.since = p.now
			}
			if steps := int64(max(p.now.Sub(before.since), 0) / step); !before.since.IsZero() && steps < rampSteps-1 {
				r = ramp{before.since, uint32(steps) + 1}
				p.Ramps.Due = model.Earliest(p.Ramps.Due, before.since.Add(time.Duration(steps+1)*step))
			}
		}
		p.Ramps.ready[key] = r
	}
}

// share is what an endpoint's weight is multiplied by.
func (r *Ramps) share(e *tracker.Endpoint) uint32 {
	if r == nil {
		return 1
	}
	if ramp, found := r.ready[podAt{e.Addr, e.Pod}]; found {
		return ramp.share
	}
	return rampSteps
}

func (r *Ramps) rising(e *tracker.Endpoint) bool { return r != nil && r.share(e) < rampSteps }
