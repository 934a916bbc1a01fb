package dataplane

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"time"

	"k8s.io/klog/v2"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/dataplane/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/model"
)

const (
	// goneGrace is how long a real server may drain after its pod is gone. Deleting
	// it then resets the clients that are left, who would otherwise wait in vain.
	goneGrace = time.Minute
	// goneMemory is how long after that the pod is remembered, in case deleting fails.
	goneMemory = 10 * time.Minute

	// Draining is checked often at first, and seldom once it has lasted.
	firstDrainCheck = time.Second
	lastDrainCheck  = 15 * time.Second
)

// drain is a virtual server with real servers at weight 0, waiting for their connections to end.
type drain struct {
	reals    int
	due      time.Time
	interval time.Duration
}

// optionsFor replaces dh while real servers drain. It refuses every client if
// the frontend hashes to one of them, and has no fallback flag. Like dh, fo
// sends all of a frontend's clients to one real server.
func (d *Dataplane) optionsFor(vs *model.VirtualServer, leaving bool) ipvs.Options {
	options := ipvs.OptionsFor(d.kernel.Family, vs.Balancing)
	if options.Scheduler == "dh" && leaving && vs.Protocol != model.UDP {
		options.Scheduler = "fo"
	}
	return options
}

// retire stops new connections to real servers. UDP ones go at once, because
// weight 0 never moves a flow.
func (d *Dataplane) retire(vs *model.VirtualServer, leaving []ipvs.RealServer) error {
	if len(leaving) == 0 {
		delete(d.draining, vs.Frontend)
		return nil
	}
	var failure error
	for _, rs := range leaving {
		switch {
		case vs.Protocol == model.UDP:
			failure = cmp.Or(d.deleteReal(vs.Frontend, rs.Addr), failure)
		case rs.Weight != 0:
			rs.Weight = 0
			failure = cmp.Or(d.updateReal(vs.Frontend, rs), failure)
			delete(d.draining, vs.Frontend)
		}
		if failure != nil && !refusedByKernel(failure) {
			break
		}
	}
	if vs.Protocol != model.UDP {
		if d.draining[vs.Frontend] == nil {
			d.draining[vs.Frontend] = &drain{due: d.now().Add(firstDrainCheck), interval: firstDrainCheck}
			d.drainDue = earliest(d.drainDue, d.draining[vs.Frontend].due)
		}
		d.draining[vs.Frontend].reals = len(leaving)
	}
	return failure
}

// noteGone starts the clock for endpoints that were terminating and have left the API.
func (d *Dataplane) noteGone(s *service, previous *model.Wanted) {
	if s.wanted == nil || len(previous.Terminating)+len(s.gone) == 0 {
		return
	}
	if s.gone == nil {
		s.gone = map[netip.Addr]time.Time{}
	}
	now := d.now()
	maps.DeleteFunc(s.gone, func(_ netip.Addr, deadline time.Time) bool { return now.Sub(deadline) > goneMemory })
	for _, addr := range previous.Terminating {
		s.gone[addr] = now.Add(goneGrace)
	}
	// An address that is still there, or back, belongs to a live pod.
	for _, addr := range s.wanted.Terminating {
		delete(s.gone, addr)
	}
	for _, vs := range s.wanted.VirtualServers {
		for _, rs := range vs.RealServers {
			delete(s.gone, rs.Addr.Addr())
		}
	}
}

// DrainDue returns when Drain next has work, or the zero time.
func (d *Dataplane) DrainDue() time.Time { return d.drainDue }

// Drain deletes real servers that have finished draining. It stops after about budget.
func (d *Dataplane) Drain(budget time.Duration) {
	started := d.now()
	d.drainDue = time.Time{}
	spent := false
	for frontend, drain := range d.draining {
		if !spent && !drain.due.After(started) {
			if err := d.drainServer(d.servers[frontend], drain); err != nil {
				klog.ErrorS(err, "Could not finish draining, will try again", "frontend", frontend)
			} else if drain.reals == 0 {
				delete(d.draining, frontend)
			}
			drain.interval = min(2*drain.interval, lastDrainCheck)
			drain.due = started.Add(drain.interval)
			spent = d.now().Sub(started) > budget
		}
		if d.draining[frontend] != nil {
			d.drainDue = earliest(d.drainDue, drain.due)
		}
	}
}

func (d *Dataplane) drainServer(srv *server, drain *drain) error {
	vs := srv.wanted
	live, err := d.kernel.IPVS.RealServers(vs.Frontend)
	if err != nil {
		return err
	}
	_, _, leaving := compareReals(vs.RealServers, live)
	now := d.now()
	finished := slices.DeleteFunc(slices.Clone(leaving), func(rs ipvs.RealServer) bool {
		deadline, gone := srv.service.gone[rs.Addr.Addr()]
		return rs.Weight != 0 || rs.Connections > 0 && (!gone || now.Before(deadline))
	})
	for _, rs := range finished {
		if err := d.deleteReal(vs.Frontend, rs.Addr); err != nil {
			return err
		}
	}
	drain.reals = len(leaving) - len(finished)
	if options := d.optionsFor(vs, false); drain.reals == 0 && options != d.optionsFor(vs, true) {
		if err := d.reschedule(srv, options); err != nil {
			// Only a whole update is sure to open the frontend again.
			d.failing[srv.service] = err
			return err
		}
	}
	return nil
}

// earliest takes the zero time for never.
func earliest(a, b time.Time) time.Time {
	if a.IsZero() || b.Before(a) {
		return b
	}
	return a
}
