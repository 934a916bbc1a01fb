package plan

import (
	"slices"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/model"
)

// view is the endpoints that a class of client may reach, and the answer if there are none.
type view struct {
	selection
	balancing model.Balancing
	reals     []model.RealServer
	verdict   model.Verdict
	// localFirst says that other nodes' endpoints get only what this node's cannot take.
	localFirst bool
}

// portViews are what one port's virtual servers lead to.
type portViews struct {
	clusterIP, external view
	// inside is for pods and the node, where they are diverted.
	inside view
}

func (p *planner) viewsOf(all selection) portViews {
	cluster := p.view(p.clusterSet(all), false)
	preferred := cluster
	if p.tuning.preferLocal != preferForNobody {
		preferred = p.preferredView(all, cluster)
	}
	views := portViews{clusterIP: preferred, external: preferred, inside: preferred}
	if p.tuning.preferLocal == preferForOutside {
		views.inside = cluster
	}
	if !p.service.InternalLocal && !p.service.ExternalLocal {
		return views
	}
	local := p.view(p.localSet(all), false)
	if len(local.reals) == 0 && cluster.verdict == model.Serve {
		local.verdict = model.Drop
	}
	if p.service.InternalLocal {
		views.clusterIP = local
		p.NoLocal.Internal += oneIf(len(local.reals) == 0)
	}
	if p.service.ExternalLocal {
		views.external = local
		p.NoLocal.External += oneIf(len(local.reals) == 0)
	}
	return views
}

func (p *planner) view(s selection, localFirst bool) view {
	kept := limited(p, s.chosen, maxEndpoints, "endpoints")
	s = s.keep(func(c candidate) bool { return len(kept) == len(s.chosen) || isAmong(kept, c.addrPort()) }, PastLimit)
	v := view{selection: s, balancing: p.balancing, localFirst: localFirst}
	if localFirst {
		v.balancing.Scheduler, v.balancing.Fallback, v.balancing.HashPort = spillScheduler, false, false
	}
	if v.reals = p.realServers(s.chosen, v.balancing.Scheduler, localFirst); len(v.reals) == 0 {
		v.verdict = model.Refuse
	}
	return v
}

// clusterSet is the endpoints for a Cluster policy, narrowed by hints.
func (p *planner) clusterSet(all selection) selection {
	usable := all.usable()
	// Hints count only among ready endpoints, if they are complete, and leave this node something.
	switch ready := usable.chosen; {
	case !every(ready, isReady):
	case every(ready, hasNodeHints) && slices.ContainsFunc(ready, p.hintedForNode):
		return usable.keep(p.hintedForNode, HintedForOtherNode)
	case every(ready, hasZoneHints) && slices.ContainsFunc(ready, p.hintedForZone):
		return usable.keep(p.hintedForZone, HintedForOtherZone)
	}
	return usable
}

// localSet is the endpoints for a Local policy. Hints do not apply.
func (p *planner) localSet(all selection) selection {
	return all.keep(p.isLocal, OutsideLocalPolicy).usable()
}

// preferredView is for prefer-local. It never takes an endpoint that the cluster would pass over as unfit.
func (p *planner) preferredView(all selection, cluster view) view {
	usable := all.usable()
	switch {
	case p.spills():
		// The scheduler stays the same as local endpoints come and go.
		return p.view(usable.keep(func(c candidate) bool { return p.isLocal(c) || isAmong(cluster.chosen, c.addrPort()) }, HintedElsewhere), true)
	case slices.ContainsFunc(usable.chosen, p.isLocal):
		return p.view(usable.keep(p.isLocal, LocalPreferred), false)
	}
	return cluster
}
