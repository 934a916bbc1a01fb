package dataplane

import (
	"errors"
	"iter"
	"slices"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/internal/bounded"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/kernel/ipset"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/kernel/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/model"
)

// A batch ends at so many virtual and real servers. Its first Service waits for all of them.
const bulkObjects = 4096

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
// Adding an address walks all the others, which is half of the work. So the kernel
// binds one batch while the next is written.
func (d *Dataplane) growInBulk(services []*service) {
	if d.dry || d.inheriting() || len(services) < 2 {
		return
	}
	d.repairing = false
	finishPrevious := func() {}
	for batch := range batchesOf(services) {
		b := d.newBulk(batch)
		b.run(b.skipExisting, b.addHairpins, b.join(refusedSet), b.join(droppedSet), b.join(divertedSet),
			b.join(masqueradedSet), b.join(keepSourceSet), b.join(serversSet), b.create, b.addReals, b.claim)
		finishPrevious()
		awaitBinding := b.startBinding()
		finishPrevious = func() {
			awaitBinding()
			b.run(b.join(entrancesSet), b.markFilled)
		}
	}
	finishPrevious()
}

// batchesOf keeps the order, so that the urgent Services are in the first batch.
func batchesOf(services []*service) iter.Seq[[]*service] {
	return func(yield func([]*service) bool) {
		first, objects := 0, 0
		for i, s := range services {
			if s.wanted != nil {
				for _, vs := range s.wanted.VirtualServers {
					objects += 1 + len(vs.RealServers)
				}
			}
			if objects < bulkObjects && i < len(services)-1 {
				continue
			}
			if !yield(services[first : i+1]) {
				return
			}
			first, objects = i+1, 0
		}
	}
}

func (d *Dataplane) newBulk(services []*service) *bulk {
	b := &bulk{Dataplane: d, services: map[*service]bool{}}
	for _, s := range services {
		if d.isPlainAndNew(s) {
			b.services[s], s.flowsCleaned = true, false
			for i := range s.wanted.VirtualServers {
				b.servers = append(b.servers, d.servers[s.wanted.VirtualServers[i].Frontend])
			}
		}
	}
	return b
}

func (b *bulk) run(steps ...func()) {
	for _, step := range steps {
		if b.dropFailed(); len(b.servers) > 0 {
			step()
		}
	}
}

// dropFailed drops all after a write without an answer, since the next may wait as long.
func (b *bulk) dropFailed() {
	b.servers = slices.DeleteFunc(b.servers, func(srv *server) bool { return b.stale || !b.services[srv.service] })
}

func (b *bulk) markFilled() {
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
		if srv := d.servers[vs.Frontend]; srv.ours || srv.member != 0 || !srv.usesShared || vs.Guarded {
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
			b.stale = b.stale || errors.Is(err, bounded.ErrStuck)
			clear(b.services)
			return
		}
		if exists {
			delete(b.services, srv.service)
		}
	}
}

func (b *bulk) addHairpins() {
	missing := missingOf(b, &b.hairpins, hairpinsOf)
	recordAll(b, &b.hairpins, missing, addEntries(b.Dataplane, hairpinSet, missing, hairpinEntry))
}

func (b *bulk) join(s set) (step func()) {
	return func() {
		joining := slices.DeleteFunc(slices.Clone(b.servers), func(srv *server) bool { return !setsOf(srv.wanted).has(s) })
		for i, err := range addEntries(b.Dataplane, s, joining, func(srv *server) ipset.Entry { return ipset.Entry{Frontend: srv.wanted.Frontend} }) {
			joining[i].member = joining[i].member.with(s, err == nil)
			joining[i].ours = joining[i].member.has(serversSet)
			b.outcome(joining[i], err)
		}
	}
}

func (b *bulk) create() {
	balancers := slices.DeleteFunc(slices.Clone(b.servers), func(srv *server) bool { return srv.wanted.IsEntrance() })
	servers := make([]ipvs.NewServer, len(balancers))
	for i, srv := range balancers {
		servers[i] = ipvs.NewServer{Frontend: srv.wanted.Frontend, Options: b.optionsFor(srv.wanted, 0)}
	}
	for i, err := range b.kernel.IPVS.CreateAll(servers) {
		b.outcome(balancers[i], b.disownIfRefused(balancers[i], b.createdServer(servers[i].Frontend, servers[i].Options, err)))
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
	missing := missingOf(b, &b.claimed, claimsOf)
	recordAll(b, &b.claimed, missing, addEntries(b.Dataplane, claimedSet, missing, claimedEntry))
}

func (b *bulk) startBinding() (await func()) {
	b.dropFailed()
	missing := missingOf(b, &b.locals, localsOf)
	if len(missing) == 0 {
		return func() {}
	}
	awaitOutcomes := b.kernel.Addresses.StartAdding(missing, b.node.NodeIP)
	return func() {
		outcomes := awaitOutcomes()
		for i, err := range outcomes {
			outcomes[i] = b.addedLocal(missing[i], err)
		}
		recordAll(b, &b.locals, missing, outcomes)
	}
}

// missingOf lists, each once, the shared objects that the servers need and the kernel lacks.
func missingOf[Key comparable](b *bulk, objects *shared[Key], needs func(*model.VirtualServer) iter.Seq[Key]) (missing []Key) {
	listed := make(map[Key]bool, len(b.servers))
	for _, srv := range b.servers {
		for key := range needs(srv.wanted) {
			if !listed[key] && objects.presence(key) != present {
				listed[key], missing = true, append(missing, key)
			}
		}
	}
	return missing
}

func recordAll[Key comparable](b *bulk, objects *shared[Key], added []Key, outcomes []error) {
	for i, err := range outcomes {
		if objects.record(added[i], present, err) != nil {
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
