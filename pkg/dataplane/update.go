package dataplane

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/internal/bounded"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/kernel/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/model"
)

// update is one attempt to bring a Service to its wanted state.
type update struct {
	service *service
	// grown has the frontends that have all they need, and so may lose the rest.
	grown []grownServer
	// awaitsRules says that shrinking is safe only after the diverts are written.
	awaitsRules bool
	// err is the first failure.
	err error
}

type grownServer struct {
	*server
	// leaving are the real servers in the kernel that are not wanted.
	leaving []ipvs.RealServer
}

func (u *update) fail(err error) {
	if errors.Is(err, bounded.ErrStuck) {
		u.err = err
	}
	u.err = cmp.Or(u.err, err)
}

// dropWithoutViews leaves a frontend as it is if a view that it needs could not be written.
func (u *update) dropWithoutViews() {
	grown := make(map[model.Frontend]bool, len(u.grown))
	for _, g := range u.grown {
		grown[g.wanted.Frontend] = true
	}
	u.grown = slices.DeleteFunc(u.grown, func(g grownServer) bool {
		vs := g.wanted
		return !grown[vs.Balancer()] || vs.InsideView.IsValid() && !grown[model.FrontendAt(vs.InsideView, vs.Protocol)]
	})
}

// grow adds what a Service lacks, and takes nothing away that serves a client.
func (d *Dataplane) grow(s *service) *update {
	u := &update{service: s, grown: make([]grownServer, 0, len(s.wanted.VirtualServers))}
	if !s.admitted {
		u.fail(ErrTooManyServices)
		d.finish(u)
		return u
	}
	before := d.writes
	d.repairing = s.written
	for i := range s.wanted.VirtualServers {
		srv := d.servers[s.wanted.VirtualServers[i].Frontend]
		leaving, err := d.growServer(u, srv)
		if err == nil {
			u.grown = append(u.grown, grownServer{srv, leaving})
		} else if u.fail(err); errors.Is(err, bounded.ErrStuck) {
			u.grown = nil
			break
		}
	}
	for _, port := range s.wanted.OpenPorts {
		u.fail(ensureEntry(d, &d.openPorts, openSet, openEntry, port))
	}
	// Claiming an address closes its other ports, so all of them were opened first.
	u.grown = slices.DeleteFunc(u.grown, func(g grownServer) bool {
		err := d.attract(g.server)
		u.fail(err)
		return err != nil
	})
	if u.err != nil {
		u.dropWithoutViews()
	}
	for _, g := range u.grown {
		awaited := d.setDiverts(g.wanted.Frontend, viewsOf(g.wanted))
		u.awaitsRules, s.flowsCleaned = u.awaitsRules || awaited, s.flowsCleaned && !awaited
	}
	s.flowsCleaned = s.flowsCleaned && d.writes == before
	d.finish(u)
	return u
}

// growServer writes a frontend's guards, then its virtual server and real servers.
func (d *Dataplane) growServer(u *update, srv *server) (leaving []ipvs.RealServer, err error) {
	if srv.filled {
		srv.filled = false
		return nil, nil
	}
	vs := srv.wanted
	options, exists, err := d.kernel.IPVS.Get(vs.Frontend)
	var live []ipvs.RealServer
	if exists {
		live, err = d.kernel.IPVS.RealServers(vs.Frontend)
	}
	if err != nil {
		return nil, fmt.Errorf("reading virtual server %v: %w", vs.Frontend, err)
	}
	if exists && !srv.ours {
		if !vs.Reserved {
			d.useShared(srv, false)
			d.setDiverts(vs.Frontend, model.Views{})
			return nil, cmp.Or(d.leaveAll(vs.Frontend, srv), fmt.Errorf("%v: %w", vs.Frontend, ErrForeign))
		}
		if err := d.reclaim(u.service, live); err != nil {
			return nil, err
		}
	}
	d.vanished = d.vanished || !exists && srv.ours && !vs.IsEntrance()
	if err := d.guard(srv, exists); err != nil || vs.IsEntrance() {
		return live, err
	}
	missing, altered, leaving := compareReals(vs, live)
	switch wanted := d.optionsFor(vs, len(leaving)); {
	case !exists:
		err = d.disownIfRefused(srv, d.createdServer(vs.Frontend, wanted, d.kernel.IPVS.Create(vs.Frontend, wanted)))
	case options.Scheduler != wanted.Scheduler:
		var raised []ipvs.RealServer
		// The new scheduler may take a weight for a limit, so weights rise before it comes and fall after.
		raised, altered = splitRaised(altered, live)
		if err = d.writeReals(u, vs, nil, raised); err == nil {
			err = d.switchScheduler(u, srv, options, wanted)
		}
	case options != wanted:
		err = d.updateServer(vs.Frontend, wanted)
	}
	if err != nil {
		return nil, err
	}
	err = d.writeReals(u, vs, missing, altered)
	if exists && vs.Protocol == model.UDP {
		for _, rs := range missing {
			d.kernel.Flows.Admit(model.FrontendAt(rs.Addr, vs.Protocol))
		}
	}
	return leaving, err
}

// writeReals goes on past a real server that the kernel refuses, unless none is left to serve.
func (d *Dataplane) writeReals(u *update, vs *model.VirtualServer, missing, altered []ipvs.RealServer) error {
	refused := 0
	for i, rs := range slices.Concat(missing, altered) {
		write := d.addReal
		if i >= len(missing) {
			write = d.updateReal
		}
		if err := write(vs.Frontend, rs); err != nil {
			refused++
			if !refusedByKernel(err) || refused == len(vs.RealServers) {
				return err
			}
			u.fail(err)
		}
	}
	return nil
}

// guard writes the entries that must be there before a packet can reach the virtual server.
func (d *Dataplane) guard(srv *server, exists bool) error {
	vs := srv.wanted
	d.useShared(srv, true)
	if vs.Guarded {
		if !exists && !srv.member.has(entrancesSet) && !d.rulesHold {
			return fmt.Errorf("%v stays closed until the rules that enforce its source ranges are written", vs.Frontend)
		}
		if err := d.allow(vs.Frontend, srv, vs.SourceRanges); err != nil {
			return err
		}
	}
	for hairpin := range hairpinsOf(vs) {
		if err := ensureEntry(d, &d.hairpins, hairpinSet, hairpinEntry, hairpin); err != nil {
			return err
		}
	}
	belongs := setsOf(vs).with(serversSet, exists || !vs.IsEntrance())
	if !exists && !srv.member.has(entrancesSet) {
		// A new frontend has no client that these could take from what serves it now.
		if err := d.join(vs.Frontend, srv, belongs, refusedSet, droppedSet, divertedSet); err != nil {
			return err
		}
	}
	if err := d.join(vs.Frontend, srv, belongs, guardedSet, masqueradedSet, keepSourceSet, serversSet); err != nil {
		return err
	}
	srv.ours = srv.ours || belongs.has(serversSet)
	return nil
}

// disownIfRefused takes the outcome of creating a virtual server.
func (d *Dataplane) disownIfRefused(srv *server, err error) error {
	if refusedByKernel(err) {
		// Whatever is there, or comes later, is not ours.
		return cmp.Or(d.leaveAll(srv.wanted.Frontend, srv), err)
	}
	return err
}

// reclaim handles a reserved virtual server that is not on our list, which
// means that the list was lost. The Service's other virtual servers are then
// ours too, unless they lead to real servers that it knows nothing of.
func (d *Dataplane) reclaim(s *service, reserved []ipvs.RealServer) error {
	known := map[netip.AddrPort]bool{}
	for _, rs := range reserved {
		known[rs.Addr] = true
	}
	for _, vs := range s.wanted.VirtualServers {
		for _, rs := range vs.RealServers {
			known[rs.Addr] = true
		}
	}
	for _, vs := range s.wanted.VirtualServers {
		srv := d.servers[vs.Frontend]
		if srv.ours || vs.Reserved {
			continue
		}
		_, exists, err := d.kernel.IPVS.Get(vs.Frontend)
		live, listErr := d.kernel.IPVS.RealServers(vs.Frontend)
		if err = cmp.Or(err, listErr); err != nil {
			return fmt.Errorf("reading virtual server %v: %w", vs.Frontend, err)
		}
		if exists && (len(live) == 0 || slices.ContainsFunc(live, func(rs ipvs.RealServer) bool { return known[rs.Addr] })) {
			if err := d.guard(srv, true); err != nil {
				return err
			}
		}
	}
	return nil
}

// attract opens a frontend that now has its real servers, and draws its packets to IPVS.
func (d *Dataplane) attract(srv *server) error {
	vs := srv.wanted
	if vs.Verdict == model.Serve {
		if err := d.leave(vs.Frontend, srv, 0, refusedSet, droppedSet); err != nil {
			return err
		}
	}
	for addr := range claimsOf(vs) {
		if err := ensureEntry(d, &d.claimed, claimedSet, claimedEntry, addr); err != nil {
			return err
		}
	}
	for local := range localsOf(vs) {
		if err := d.locals.ensure(local, d.addLocal); err != nil {
			return err
		}
	}
	if d.inheriting() {
		// Our nat rules must divert from the moment that they replace the other proxy's.
		return d.join(vs.Frontend, srv, setsOf(vs), entrancesSet, divertedSet)
	}
	return d.join(vs.Frontend, srv, setsOf(vs), entrancesSet)
}

func (d *Dataplane) finish(u *update) {
	if u.err != nil {
		d.failing[u.service] = u.err
	} else {
		delete(d.failing, u.service)
	}
}

// realFor sets both thresholds, as the kernel would otherwise wait for a quarter of the connections to end.
func realFor(vs *model.VirtualServer, rs model.RealServer) ipvs.RealServer {
	limit := vs.Balancing.MaxConnections
	return ipvs.RealServer{Addr: rs.Addr, RealOptions: ipvs.RealOptions{Weight: rs.Weight, UpperThreshold: limit, LowerThreshold: limit}}
}

// compareReals sorts real servers by what must happen to them. The missing ones keep their wanted order.
func compareReals(vs *model.VirtualServer, live []ipvs.RealServer) (missing, altered, leaving []ipvs.RealServer) {
	unmatched := make(map[netip.AddrPort]ipvs.RealOptions, len(live))
	for _, rs := range live {
		unmatched[rs.Addr] = rs.RealOptions
	}
	for _, w := range vs.RealServers {
		rs := realFor(vs, w)
		if options, found := unmatched[w.Addr]; !found {
			missing = append(missing, rs)
		} else if options != rs.RealOptions {
			altered = append(altered, rs)
		}
		delete(unmatched, w.Addr)
	}
	for _, rs := range live {
		if _, found := unmatched[rs.Addr]; found {
			leaving = append(leaving, rs)
		}
	}
	return missing, altered, leaving
}
