package reconcile

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/firewall"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/kernel/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/model"
)

// diffService reads a Service's part of the kernel, and returns the job that brings it up to date.
func (r *Reconciler) diffService(s *service) *job {
	j := &job{service: s, repair: s.written}
	if !s.admitted {
		j.err, j.blocked = ErrTooManyServices, true
		return j
	}
	servers, err := r.readServers(s)
	if err != nil {
		j.err, j.blocked = err, !s.written
		return j
	}
	want := ObjectsOf(s.wanted)
	have := Observed{Frontends: make([]ObservedFrontend, len(servers))}
	for i, server := range servers {
		wanted := &want.Frontends[i]
		f := r.frontends[wanted.Frontend]
		isForeign := server != nil && !f.ours
		r.useShared(f, !isForeign)
		switch {
		case isForeign:
			j.err = cmp.Or(j.err, fmt.Errorf("%v: %w", wanted.Frontend, ErrForeign))
			*wanted, server = Frontend{Frontend: wanted.Frontend}, nil
		case server == nil:
			r.audit.vanished = r.audit.vanished || s.written && f.ours && wanted.Server != nil
			f.ours = f.ours && wanted.Server != nil
		}
		r.watchDraining(wanted, server)
		if server != nil && f.wanted.IsEntrance() {
			r.keepFormerServer(wanted, server, s)
		}
		have.Frontends[i] = ObservedFrontend{r.reliable(wanted), server}
	}
	if j.err != nil {
		ours := *s.wanted
		ours.VirtualServers = keep(ours.VirtualServers, func(vs model.VirtualServer) bool { return r.frontends[vs.Frontend].usesShared })
		want.Shared = ObjectsOf(&ours).Shared
	}
	have.Shared = r.believedOf(want.Shared)
	j.writes = Diff(have, want)
	return j
}

// readServers returns the virtual server on each of a Service's frontends, whoever made it.
func (r *Reconciler) readServers(s *service) ([]*ObservedServer, error) {
	servers := make([]*ObservedServer, len(s.wanted.VirtualServers))
	// Nobody else has a server on a ClusterIP, so a cold start need not ask. If ours is there after all, creating it fails.
	skip := !s.tried && !slices.ContainsFunc(s.wanted.VirtualServers, func(vs model.VirtualServer) bool {
		return !vs.Reserved || r.frontends[vs.Frontend].ours
	})
	if s.tried = true; skip {
		return servers, nil
	}
	for i := range servers {
		var err error
		if servers[i], err = r.readServer(s.wanted.VirtualServers[i].Frontend); err != nil {
			return nil, err
		}
	}
	r.reclaim(s, servers)
	return servers, nil
}

func (r *Reconciler) readServer(at model.Frontend) (*ObservedServer, error) {
	options, exists, err := r.kernel.IPVS.Get(at)
	var reals []ipvs.RealServer
	if exists {
		reals, err = r.kernel.IPVS.RealServers(at)
	}
	if err != nil {
		return nil, fmt.Errorf("reading virtual server %v: %w", at, err)
	}
	if !exists {
		return nil, nil
	}
	return &ObservedServer{Options: options, Reals: reals}, nil
}

// reclaim handles a virtual server on a ClusterIP that is not on our list, which means that the list was lost.
// The Service's other virtual servers are then ours too, unless they lead to real servers that it knows nothing of.
func (r *Reconciler) reclaim(s *service, servers []*ObservedServer) {
	var known sets.Set[netip.AddrPort]
	for i, vs := range s.wanted.VirtualServers {
		if f := r.frontends[vs.Frontend]; vs.Reserved && servers[i] != nil && !f.ours {
			if f.ours = true; known == nil {
				known = sets.New[netip.AddrPort]()
			}
			for _, rs := range servers[i].Reals {
				known.Insert(rs.Addr)
			}
		}
	}
	if known == nil {
		return
	}
	for _, vs := range s.wanted.VirtualServers {
		for _, rs := range vs.RealServers {
			known.Insert(rs.Addr)
		}
	}
	for i, server := range servers {
		if server != nil && (len(server.Reals) == 0 || slices.ContainsFunc(server.Reals, func(rs ipvs.RealServer) bool { return known.Has(rs.Addr) })) {
			r.frontends[s.wanted.VirtualServers[i].Frontend].ours = true
		}
	}
}

// keepFormerServer is for the virtual server that kube-proxy, or an earlier release, has on an entrance.
// It serves until the clients are diverted, and then stays until it has drained.
func (r *Reconciler) keepFormerServer(entrance *Frontend, server *ObservedServer, s *service) {
	entrance.Server = drainingServer(entrance.Protocol, s)
	if slices.ContainsFunc(server.Reals, func(rs ipvs.RealServer) bool { return rs.Weight > 0 || holdsConnections(entrance, server, rs) }) {
		entrance.Kinds = entrance.Kinds.With(firewall.Owned, true)
	} else {
		entrance.Server = nil
	}
}

// drainingServer wants no real server. UDP flows stay only with those that still serve the Service, as nothing else would end them.
func drainingServer(protocol model.Protocol, s *service) *Server {
	server := &Server{Draining: true}
	if protocol == model.UDP {
		server.Spared = s.endpoints()
	}
	return server
}
