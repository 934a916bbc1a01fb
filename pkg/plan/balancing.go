package plan

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/model"
)

const (
	// spillScheduler picks the least (connections+1)/weight, and passes over a
	// real server at its cap. So one that is heavy enough is always filled first.
	spillScheduler = "sed"
	// spillFactor makes this node's endpoints heavy enough, within the kernel's 31 bits.
	spillFactor = 2 * maxMaxConnections
)

// weightedForms are the schedulers that take all weights for equal, and their twins that do not.
var weightedForms = map[string]string{"rr": "wrr", "lc": "wlc"}

// chooseBalancing reads the annotations, and drops each wish that cannot be met.
func (p *planner) chooseBalancing() {
	var mistakes []string
	p.tuning, mistakes = p.settings.tuningOf(p.service)
	for _, mistake := range mistakes {
		p.report(InvalidAnnotation, mistake)
	}
	t := &p.tuning
	if t.scheduler != "" && !p.kernelHas(t.scheduler) {
		t.scheduler = ""
	}
	scheduler := cmp.Or(t.scheduler, p.settings.Scheduler)
	t.hashPort = t.hashPort && p.suits(schedulerFlagsKey, scheduler, "sh", "mh")
	if t.weights != nil && !p.suits(weightsKey, scheduler, slices.DeleteFunc(model.Schedulers(), func(name string) bool { return name == "dh" })...) {
		t.weights = nil
	}
	// The others know no shares, or under sh would run out of slots.
	if t.slowStart > 0 && !p.suits(slowStartKey, scheduler, "rr", "wrr", "lc", "wlc", "sed", "nq", "mh", "lblc", "lblcr", "twos") {
		t.slowStart = 0
	}
	if weighted := weightedForms[scheduler]; weighted != "" && (t.weights != nil || t.slowStart > 0) && p.kernelHas(weighted) {
		scheduler = weighted
	}
	p.balancing = model.Balancing{
		Scheduler: scheduler, AffinitySeconds: p.service.AffinitySeconds, MaxConnections: t.maxConnections,
		Fallback: isHashing(scheduler),
		// A cluster-wide mh hashes the port, as under kube-proxy.
		HashPort: t.hashPort || scheduler == "mh" && t.scheduler == "",
	}
}

func isHashing(scheduler string) bool { return scheduler == "sh" || scheduler == "mh" }

// kernelHas reports a scheduler that is missing.
func (p *planner) kernelHas(scheduler string) bool {
	if p.settings.HasScheduler == nil || p.settings.HasScheduler(scheduler) {
		return true
	}
	p.report(InvalidAnnotation, fmt.Sprintf("The annotations need the scheduler %q, which a node's kernel lacks: install the module ip_vs_%[1]s and restart the proxy, or choose another", scheduler))
	return false
}

// suits reports an annotation that does nothing under the scheduler.
func (p *planner) suits(key, scheduler string, suitable ...string) bool {
	if slices.Contains(suitable, scheduler) {
		return true
	}
	p.report(InvalidAnnotation, fmt.Sprintf("The annotation %s is ignored under the scheduler %q: set %s to one of %s", key, scheduler, schedulerKey, strings.Join(suitable, ", ")))
	return false
}

// spills reports whether what this node's endpoints cannot take goes to the others.
func (p *planner) spills() bool {
	if p.tuning.maxConnections == 0 {
		return false
	}
	if named := p.tuning.scheduler; named != "" && !slices.Contains([]string{"lc", "wlc", spillScheduler}, named) {
		p.report(InvalidAnnotation, fmt.Sprintf("Under the scheduler %q, connections past %s are refused and do not spill over to other nodes: remove %s, or set it to lc, wlc or %s",
			named, maxConnectionsKey, schedulerKey, spillScheduler))
		return false
	}
	return p.kernelHas(spillScheduler)
}

// realServers puts endpoints in the order of writing. Under a hashing scheduler
// the nodes must agree on it, and under the others they should not.
func (p *planner) realServers(endpoints []candidate, scheduler string, localFirst bool) []model.RealServer {
	if len(endpoints) == 0 {
		return nil
	}
	first := int(p.rotation % uint32(len(endpoints)))
	if isHashing(scheduler) {
		first = 0
	}
	reals := make([]model.RealServer, len(endpoints))
	for i := range reals {
		c := endpoints[(first+i)%len(endpoints)]
		// A weight of 0 gets here only if all are 0.
		weight := uint32(max(c.weight, 1)) * p.Ramps.share(c.Endpoint)
		switch {
		case localFirst && p.isLocal(c):
			weight *= spillFactor
		case scheduler == "ovf":
			// It takes the weight for a limit on connections, and refuses those past it.
			weight += math.MaxUint16 - 1
		}
		reals[i] = model.RealServer{Addr: c.addrPort(), Weight: weight, Hairpin: p.mayBeLocal(c)}
	}
	return reals
}
