package dataplane

import (
	"iter"
	"net/netip"
	"slices"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/dataplane/ipset"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/dataplane/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/dataplane/vip"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/model"
)

// bulkServices is how many Services are written together. The first of them waits for all.
const bulkServices = 512

// bulk grows Services that have nothing in the kernel yet, as on a cold start.
// It makes grow's writes in grow's order, but each step for all of them at
// once. A Service drops out at its first failure, and grow takes it from there.
type bulk struct {
	*Dataplane
	// services has those that are still in.
	services map[*service]bool
	servers  []*server
}

// growInBulk sets filled on each server for which growServer has nothing left to do.
func (d *Dataplane) growInBulk(services []*service) {
	if d.dry || d.inheriting() || d.stale || len(services) < 2 {
		return
	}
	b := bulk{Dataplane: d, services: map[*service]bool{}}
	for _, s := range services {
		if d.isPlainAndNew(s) {
			b.services[s], s.flowsCleaned = true, false
			for i := range s.wanted.VirtualServers {
				b.servers = append(b.servers, d.servers[s.wanted.VirtualServers[i].Frontend])
			}
		}
	}
	d.repairing = false
	for _, step := range []func(){
		b.skipExisting, b.addHairpins, func() { b.join(masqueradedSet) }, func() { b.join(keepSourceSet) }, func() { b.join(serversSet) },
		b.create, b.addReals, b.claim, b.bind,
	} {
		// After a write without an answer, the next may wait as long.
		if len(b.servers) == 0 || d.stale {
			return
		}
		step()
		b.servers = slices.DeleteFunc(b.servers, func(srv *server) bool { return !b.services[srv.service] })
	}
	for _, srv := range b.servers {
		srv.filled = true
	}
}

func (d *Dataplane) isPlainAndNew(s *service) bool {
	if s.wanted == nil || !s.admitted || s.written || len(s.wanted.OpenPorts) > 0 {
		return false
	}
	for i := range s.wanted.VirtualServers {
		vs := &s.wanted.VirtualServers[i]
		if srv := d.servers[vs.Frontend]; srv.ours || srv.member != 0 || !srv.usesShared || vs.Guarded || vs.PassesPods {
			return false
		}
	}
	return true
}

// outcome drops a frontend's Service if a write for it has failed.
func (b *bulk) outcome(srv *server, err error) {
	if err != nil {
		delete(b.services, srv.service)
	}
}

// skipExisting keeps another program's virtual server off our list. A reserved frontend has none.
func (b *bulk) skipExisting() {
	for _, srv := range b.servers {
		if srv.wanted.Reserved {
			continue
		}
		_, exists, err := b.kernel.IPVS.Get(srv.wanted.Frontend)
		if err != nil {
			clear(b.services)
			return
		}
		if exists {
			delete(b.services, srv.service)
		}
	}
}

func (b *bulk) addHairpins() {
	ensureAll(b, &b.hairpins, hairpinsOf, func(hairpins []model.Frontend) []error {
		return addEntries(b.Dataplane, hairpinSet, hairpins, hairpinEntry)
	})
}

func (b *bulk) join(s set) {
	joining := slices.DeleteFunc(slices.Clone(b.servers), func(srv *server) bool { return !setsOf(srv.wanted).has(s) })
	for i, err := range addEntries(b.Dataplane, s, joining, func(srv *server) ipset.Entry { return ipset.Entry{Frontend: srv.wanted.Frontend} }) {
		joining[i].member = joining[i].member.with(s, err == nil)
		joining[i].ours = joining[i].member.has(serversSet)
		b.outcome(joining[i], err)
	}
}

func (b *bulk) create() {
	servers := make([]ipvs.NewServer, len(b.servers))
	for i, srv := range b.servers {
		servers[i] = ipvs.NewServer{Frontend: srv.wanted.Frontend, Options: b.optionsFor(srv.wanted, false)}
	}
	for i, err := range b.kernel.IPVS.CreateAll(servers) {
		b.outcome(b.servers[i], b.disownIfRefused(b.servers[i], b.createdServer(servers[i].Frontend, servers[i].Options, err)))
	}
}

func (b *bulk) addReals() {
	count := 0
	for _, srv := range b.servers {
		count += len(srv.wanted.RealServers)
	}
	reals := make([]ipvs.NewReal, 0, count)
	for _, srv := range b.servers {
		for _, rs := range srv.wanted.RealServers {
			reals = append(reals, ipvs.NewReal{Frontend: srv.wanted.Frontend, Real: realFor(srv.wanted, rs)})
		}
	}
	for i, err := range b.kernel.IPVS.AddReals(reals) {
		if err = b.addedReal(reals[i].Frontend, reals[i].Real.Addr, err); err != nil {
			b.outcome(b.Dataplane.servers[reals[i].Frontend], err)
		}
	}
}

func (b *bulk) claim() {
	ensureAll(b, &b.claimed, claimsOf, func(addrs []netip.Addr) []error { return addEntries(b.Dataplane, claimedSet, addrs, claimedEntry) })
}

func (b *bulk) bind() {
	ensureAll(b, &b.locals, localsOf, func(locals []vip.Local) []error {
		outcomes := b.kernel.Addresses.AddAll(locals, b.node.NodeIP)
		for i, err := range outcomes {
			outcomes[i] = b.addedLocal(locals[i], err)
		}
		return outcomes
	})
}

// ensureAll adds, each once, the shared objects that the servers need and the kernel lacks.
func ensureAll[Key comparable](b *bulk, objects *shared[Key], needs func(*model.VirtualServer) iter.Seq[Key], addAll func([]Key) []error) {
	var missing []Key
	listed := make(map[Key]bool, len(b.servers))
	for _, srv := range b.servers {
		for key := range needs(srv.wanted) {
			if !listed[key] && objects.presence(key) != present {
				listed[key], missing = true, append(missing, key)
			}
		}
	}
	if len(missing) == 0 {
		return
	}
	for i, err := range addAll(missing) {
		if objects.record(missing[i], present, err) != nil {
			// It is rare, and not worth finding out who needed it.
			clear(b.services)
		}
	}
}

func addEntries[Item any](d *Dataplane, s set, items []Item, entryOf func(Item) ipset.Entry) []error {
	if len(items) == 0 {
		return nil
	}
	entries := make([]ipset.Entry, len(items))
	for i, item := range items {
		entries[i] = entryOf(item)
	}
	outcomes := d.kernel.Sets.AddAll(s.name(d.kernel.Family), entries)
	for i, err := range outcomes {
		outcomes[i] = d.addedEntry(s, entries[i], err)
	}
	return outcomes
}
