// Package dataplane brings one IP family of the kernel to the wanted state. It
// owns the order of writes, draining, and the record of what is ours. It knows
// nothing of Kubernetes.
//
// IPVS is read before every write to it. Sets, addresses and routes are read
// at the start and after a sign of drift, and believed in between.
package dataplane

import (
	"errors"
	"fmt"
	"net/netip"
	"sync/atomic"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/kernel/conntrack"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/kernel/ipset"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/kernel/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/kernel/nft"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/kernel/vip"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/kernel/xtables"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/model"
)

// Kernel is the facilities that one family is written to.
type Kernel struct {
	Family    model.Family
	IPVS      ipvs.Table
	Sets      ipset.Sets
	Addresses vip.Addresses
	Rules     xtables.Rules
	Flows     conntrack.Flows
	// Table is nil on a kernel without nf_tables.
	Table nft.Table
}

// MaxServices is how many Services of one family are programmed.
const MaxServices = 250_000

// Errors that no retry will cure, until the cluster or the node changes.
var (
	ErrForeign         = errors.New("another program's virtual server is in the way")
	ErrTooManyServices = fmt.Errorf("the node is at its limit of %d Services", MaxServices)
)

// ErrLeftOver reports that every change was written, but the kernel refused to delete something.
var ErrLeftOver = errors.New("an unwanted object remains")

// Dataplane serves one goroutine at a time.
type Dataplane struct {
	kernel   Kernel
	observer Observer
	now      func() time.Time
	node     model.NodeRules

	services map[model.ServiceName]*service
	admitted int
	queue    []*service
	failing  map[*service]error

	// servers has every frontend that is wanted, or has left a trace in the kernel.
	servers  map[model.Frontend]*server
	obsolete map[model.Frontend]*server
	draining drains

	// Objects that several frontends can share.
	locals              shared[vip.Local]
	claimed             shared[netip.Addr]
	hairpins, openPorts shared[model.Frontend]

	setSizes [setCount]int
	table    table
	// diverts are wanted, and storedDiverts are in the kernel. That is nil until it has been read.
	diverts       map[model.Frontend]model.Views
	storedDiverts atomic.Pointer[model.Diverts]
	// entrances counts the wanted frontends that have no virtual server of their own.
	entrances int
	// steering is nil unless the kernel has some of format 1.
	steering *steering
	// lingering says, for each unclaimed address looked at since the last Check, whether it must stay local.
	lingering map[netip.Addr]bool

	progress
	// handover is nil unless another proxy's rules still serve.
	handover *handover
	// unaudited is what remains of the present round of the deep audit.
	unaudited []*service
	// repairing says that whatever is written now undoes someone else's change.
	repairing bool
	// vanished says that a virtual server was found missing, and the others are yet to be checked.
	vanished bool
	// dry says that the kernel only notes what is written: see Diff.
	dry bool
	// writes counts all writes, and repairs those of the present Apply.
	writes, repairs int
}

// progress is what is known to hold in the kernel.
type progress struct {
	// started is set once the kernel has been read and the fixed rules written.
	started bool
	// settled says that the last Apply left nothing undone.
	settled bool
	// recheckFixed asks for the fixed objects to be checked, and stale for all to be read again.
	recheckFixed, stale bool
	rulesHold           bool
	// divertsComplete is set once every Service has been seen. Until then the
	// rules of the previous run stay.
	divertsComplete, divertsChanged bool
}

// service is one Service's wanted state.
type service struct {
	name   model.ServiceName
	wanted *model.Wanted
	// gone gives the end of draining for endpoints whose pod no longer exists.
	gone     map[netip.Addr]time.Time
	queued   bool
	admitted bool
	// written says that the kernel has once been as wanted is now.
	written bool
	// flowsCleaned is false while conntrack may hold UDP flows to an old path.
	flowsCleaned bool
}

// server is one frontend: what is wanted there, and the set entries it is believed to have.
type server struct {
	// wanted and service are nil if it is obsolete.
	wanted  *model.VirtualServer
	service *service
	allowed []netip.Prefix
	member  setMask
	// ours says that a virtual server here is ours. Unlike the entry in the
	// servers set, it survives someone's flushing that set.
	ours bool
	// usesShared is false if it is obsolete, or another program has the frontend.
	usesShared bool
	// wasEntrance says that it is obsolete, and that conntrack may still divert its flows.
	wasEntrance bool
	// filled says that growInBulk has just written it as it is wanted.
	filled bool
}

// hasFormerServer reports whether an entrance still has the virtual server that
// kube-proxy or format 1 put there. It gets no new connections, and goes once it has drained.
func (srv *server) hasFormerServer() bool {
	return srv.ours && srv.wanted != nil && srv.wanted.IsEntrance()
}

// New returns a dataplane that has not touched the kernel yet. The first Apply
// removes whatever is ours and not wanted, so Want everything before it.
func New(kernel Kernel, observer Observer, now func() time.Time) *Dataplane {
	return &Dataplane{
		kernel: kernel, observer: observer, now: now,
		services: map[model.ServiceName]*service{}, failing: map[*service]error{},
		servers: map[model.Frontend]*server{}, obsolete: map[model.Frontend]*server{}, draining: drains{all: map[model.Frontend]*drain{}},
		diverts: map[model.Frontend]model.Views{}, lingering: map[netip.Addr]bool{},
		progress: progress{recheckFixed: true, stale: true},
	}
}

// SetNode gives the facts that the fixed rules depend on.
func (d *Dataplane) SetNode(node model.NodeRules) {
	if node.NodeIP != d.node.NodeIP {
		// Local routes have it as their source.
		d.stale = true
		for _, s := range d.services {
			s.written = false
		}
	}
	d.node, d.recheckFixed = node, d.recheckFixed || node != d.node
}

// Want replaces what a Service needs; nil removes it. Services are written in
// the order of these calls. No two may want one frontend when Apply is called.
func (d *Dataplane) Want(name model.ServiceName, wanted *model.Wanted) {
	s := d.services[name]
	if s == nil {
		if wanted == nil {
			return
		}
		s = &service{name: name}
		d.services[name] = s
	}
	if s.wanted.Equal(wanted) {
		return
	}
	previous := s.wanted
	s.wanted, s.written = wanted, false
	if s.admitted {
		d.hold(s, wanted)
		d.release(previous)
		d.noteGone(s, previous)
	}
	if wanted != nil {
		d.enqueue(s)
		return
	}
	if s.admitted {
		d.admitted--
	}
	delete(d.services, name)
	delete(d.failing, s)
}

// admit lets a Service hold kernel objects, if there is room for another.
func (d *Dataplane) admit(s *service) {
	if !s.admitted && d.admitted < MaxServices {
		s.admitted = true
		d.admitted++
		d.hold(s, s.wanted)
	}
}

func (d *Dataplane) enqueue(s *service) {
	d.admit(s)
	if !s.queued {
		s.queued, d.queue = true, append(d.queue, s)
	}
}

// server returns a frontend's record. A new one is obsolete until a Service holds it.
func (d *Dataplane) server(frontend model.Frontend) *server {
	srv := d.servers[frontend]
	if srv == nil {
		srv = &server{}
		d.servers[frontend], d.obsolete[frontend] = srv, srv
	}
	return srv
}

func (d *Dataplane) hold(s *service, wanted *model.Wanted) {
	if wanted == nil {
		return
	}
	for i := range wanted.VirtualServers {
		vs := &wanted.VirtualServers[i]
		srv := d.server(vs.Frontend)
		d.useShared(srv, false)
		d.countEntrance(srv.wanted, -1)
		d.countEntrance(vs, +1)
		srv.wanted, srv.service, srv.filled = vs, s, false
		d.useShared(srv, true)
		delete(d.obsolete, vs.Frontend)
	}
	for _, port := range wanted.OpenPorts {
		d.openPorts.count(port, +1)
	}
}

func (d *Dataplane) release(wanted *model.Wanted) {
	for i := range wanted.VirtualServers {
		vs := &wanted.VirtualServers[i]
		// The frontend may have passed to a newer plan, of this Service or another.
		if srv := d.servers[vs.Frontend]; srv != nil && srv.wanted == vs {
			d.useShared(srv, false)
			d.countEntrance(vs, -1)
			srv.wanted, srv.service = nil, nil
			d.obsolete[vs.Frontend] = srv
			d.draining.end(vs.Frontend)
			d.setDiverts(vs.Frontend, model.Views{})
		}
	}
	for _, port := range wanted.OpenPorts {
		d.openPorts.count(port, -1)
	}
}

func (d *Dataplane) countEntrance(vs *model.VirtualServer, delta int) {
	if vs != nil && vs.IsEntrance() {
		d.entrances += delta
	}
}

// useShared makes a frontend a user of the shared objects that it wants, or no user.
func (d *Dataplane) useShared(srv *server, use bool) {
	if srv.usesShared == use {
		return
	}
	delta := int32(-1)
	srv.usesShared = use
	if use {
		delta = +1
	}
	for addr := range claimsOf(srv.wanted) {
		d.claimed.count(addr, delta)
	}
	for local := range localsOf(srv.wanted) {
		d.locals.count(local, delta)
	}
	for hairpin := range hairpinsOf(srv.wanted) {
		d.hairpins.count(hairpin, delta)
	}
	for element := range elementsOf(srv.wanted) {
		d.table.count(element, delta)
	}
}

// Retry queues the failing Services for the next Apply.
func (d *Dataplane) Retry() {
	for s := range d.failing {
		d.enqueue(s)
	}
}

// Failures says why each Service whose last attempt failed did so.
func (d *Dataplane) Failures() map[model.ServiceName]error {
	failures := make(map[model.ServiceName]error, len(d.failing))
	for s, err := range d.failing {
		failures[s.name] = err
	}
	return failures
}

// Counts returns the number of virtual servers, and of real servers that are draining.
func (d *Dataplane) Counts() (virtualServers, draining int) {
	return len(d.servers) - len(d.obsolete) - d.entrances, d.draining.reals
}
