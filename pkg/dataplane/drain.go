package dataplane

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"time"

	"k8s.io/klog/v2"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/kernel/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/model"
)

const (
	// goneGrace is how long a real server may drain after its pod is gone. Deleting
	// it then resets the clients that are left, who would otherwise wait in vain.
	goneGrace = time.Minute
	// goneMemory is how long after that the pod is remembered, in case deleting fails.
	goneMemory = 10 * time.Minute

	// Draining is checked often at first, and seldom once it has lasted, unless a pod is gone.
	firstDrainCheck = time.Second
	goneDrainCheck  = 14 * time.Second
	lastDrainCheck  = 2 * time.Minute
)

// drains are the virtual servers with real servers at weight 0, waiting for their connections to end.
type drains struct {
	all   map[model.Frontend]*drain
	reals int
	// round is what remains of those that were due, and next the time for another.
	round []model.Frontend
	next  time.Time
}

type drain struct {
	reals    int
	due      time.Time
	interval time.Duration
}

// count records how many real servers drain, and has them checked within interval.
func (ds *drains) count(frontend model.Frontend, reals int, now time.Time, interval time.Duration) {
	if reals == 0 {
		ds.end(frontend)
		return
	}
	dr := ds.all[frontend]
	if dr == nil {
		dr, interval = &drain{}, firstDrainCheck
		ds.all[frontend] = dr
	}
	ds.reals, dr.reals = ds.reals+reals-dr.reals, reals
	if due := now.Add(interval); dr.due.IsZero() || due.Before(dr.due) {
		dr.due, dr.interval = due, interval
		ds.next = model.Earliest(ds.next, due)
	}
}

func (ds *drains) end(frontend model.Frontend) {
	if dr := ds.all[frontend]; dr != nil {
		ds.reals -= dr.reals
		delete(ds.all, frontend)
	}
}

// startRound looks at every drain, so it leaves a second until the next time.
func (ds *drains) startRound(now time.Time) {
	ds.next = time.Time{}
	for frontend, dr := range ds.all {
		if dr.due.After(now) {
			ds.next = model.Earliest(ds.next, dr.due)
		} else {
			ds.round = append(ds.round, frontend)
		}
	}
	if soonest := now.Add(firstDrainCheck); !ds.next.IsZero() && ds.next.Before(soonest) {
		ds.next = soonest
	}
}

// optionsFor returns a virtual server's options while so many real servers drain. UDP ones never do.
func (d *Dataplane) optionsFor(vs *model.VirtualServer, draining int) ipvs.Options {
	options := ipvs.OptionsFor(d.kernel.Family, vs.Balancing)
	if draining > 0 && vs.Protocol != model.UDP {
		options.Scheduler = cmp.Or(vs.Balancing.WhileDraining, options.Scheduler)
	}
	return options
}

// retire stops new connections to real servers. UDP ones go at once, because
// weight 0 never moves a flow, unless they still serve the frontend through its outside view.
func (d *Dataplane) retire(srv *server, leaving []ipvs.RealServer) error {
	vs := srv.wanted
	var failure error
	draining := 0
	for _, rs := range leaving {
		isWanted := func(w model.RealServer) bool { return w.Addr == rs.Addr }
		switch {
		case vs.Protocol == model.UDP && (!vs.IsEntrance() || !slices.ContainsFunc(d.servers[vs.Balancer()].wanted.RealServers, isWanted)):
			failure = cmp.Or(d.deleteReal(vs.Frontend, rs.Addr), failure)
		case rs.Weight != 0:
			rs.Weight = 0
			failure = cmp.Or(d.updateReal(vs.Frontend, rs), failure)
			d.draining.end(vs.Frontend)
			fallthrough
		default:
			draining++
		}
		if failure != nil && !refusedByKernel(failure) {
			break
		}
	}
	d.draining.count(vs.Frontend, draining, d.now(), srv.service.longestDrainCheck())
	if failure == nil && draining == 0 && srv.hasFormerServer() {
		return d.removeFormerServer(srv)
	}
	return failure
}

func (d *Dataplane) removeFormerServer(srv *server) error {
	if err := d.deleteServer(srv.wanted.Frontend); err != nil {
		return err
	}
	return d.disown(srv.wanted.Frontend, srv)
}

func (s *service) longestDrainCheck() time.Duration {
	if len(s.gone) > 0 {
		return goneDrainCheck
	}
	return lastDrainCheck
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
func (d *Dataplane) DrainDue() time.Time {
	if len(d.draining.round) > 0 {
		return d.now()
	}
	return d.draining.next
}

// Drain deletes real servers that have finished draining. It stops after about budget.
func (d *Dataplane) Drain(budget time.Duration) {
	ds, started := &d.draining, d.now()
	if len(ds.round) == 0 && !ds.next.After(started) {
		ds.startRound(started)
	}
	for len(ds.round) > 0 && d.now().Sub(started) <= budget {
		frontend := ds.round[0]
		ds.round = ds.round[1:]
		dr := ds.all[frontend]
		if dr == nil {
			continue
		}
		srv := d.servers[frontend]
		left, err := d.drainServer(srv)
		if err != nil {
			klog.ErrorS(err, "Could not finish draining, will try again", "frontend", frontend)
			left = dr.reals
		}
		dr.due = time.Time{}
		ds.count(frontend, left, started, min(4*dr.interval, srv.service.longestDrainCheck()))
	}
}

func (d *Dataplane) drainServer(srv *server) (left int, err error) {
	vs := srv.wanted
	live, err := d.kernel.IPVS.RealServers(vs.Frontend)
	if err != nil {
		return 0, err
	}
	_, _, leaving := compareReals(vs, live)
	now := d.now()
	for _, rs := range leaving {
		deadline, gone := srv.service.gone[rs.Addr.Addr()]
		if rs.Weight != 0 || rs.Connections > 0 && (!gone || now.Before(deadline)) {
			left++
			continue
		}
		if err := d.deleteReal(vs.Frontend, rs.Addr); err != nil {
			return 0, err
		}
		if gone && !now.Before(deadline) {
			d.severDiverted(srv, rs.Addr)
		}
	}
	if left == 0 && srv.hasFormerServer() {
		return 0, d.removeFormerServer(srv)
	}
	if options := d.optionsFor(vs, left); options != d.optionsFor(vs, 1) {
		if err := d.reschedule(srv, options); err != nil {
			// Only a whole update is sure to open the frontend again.
			d.failing[srv.service] = err
			return 0, err
		}
	}
	return left, nil
}

// severDiverted has the clients reset that were diverted through a virtual server to a pod that is gone.
// Conntrack carries them, and would go on sending their packets there.
func (d *Dataplane) severDiverted(view *server, pod netip.AddrPort) {
	at := view.wanted.AddrPort()
	for _, vs := range view.service.wanted.VirtualServers {
		if vs.Protocol == view.wanted.Protocol && (vs.InsideView == at || vs.OutsideView == at) {
			d.kernel.Flows.Sever(vs.Frontend, pod)
		}
	}
}
