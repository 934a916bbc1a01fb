package reconcile

import (
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/firewall"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/internal/ledger"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/kernel/vip"
)

// audit is the search for changes that other programs have made.
type audit struct {
	// round is the Services that are yet to be compared.
	round []*service
	// settled says that the latest pass left nothing undone.
	settled bool
	// vanished says that a virtual server was found missing, and the others are yet to be looked for.
	vanished bool
}

// Reread notes that addresses or routes may be gone. Check then reads them again.
func (r *Reconciler) Reread() { r.stale = true }

// BelievesPresent reports whether a deleted object is one that we believe in, and so did not delete ourselves.
func (r *Reconciler) BelievesPresent(local vip.Local) bool {
	return r.locals.Presence(local) != ledger.Absent
}

// Disturbed is a cheap hint that a Check should not wait for its time.
func (r *Reconciler) Disturbed() bool { return r.foundation.started && r.kernel.Firewall.Disturbed() }

// Check makes the cheap checks, repairs what they find, and starts a round of
// the deep audit if the last one is over.
func (r *Reconciler) Check() error {
	if len(r.audit.round) == 0 {
		r.audit.round = slices.Collect(maps.Values(r.services))
	}
	r.foundation.recheck = true
	r.leftovers.retry()
	clear(r.leftovers.lingering)
	r.reconsiderAll()
	return r.repair()
}

// Auditing reports whether a round of the deep audit is under way.
func (r *Reconciler) Auditing() bool { return len(r.audit.round) > 0 }

// auditTogether is about the number of kernel objects in one step of the audit, which then share the cost of a pass.
const auditTogether = 64

// Audit compares the round's next few Services with the kernel, and repairs them.
func (r *Reconciler) Audit() error {
	if !r.Auditing() {
		return nil
	}
	for objects := 0; r.Auditing() && objects < auditTogether; objects++ {
		s := r.audit.round[0]
		r.audit.round[0], r.audit.round = nil, r.audit.round[1:]
		if s.wanted != nil && s.admitted && !r.rests(s) {
			r.stale = r.stale || !r.hasBelievedTreatments(s)
			r.enqueue(s)
			objects += s.objects()
		}
	}
	return r.repair()
}

// A Service with more kernel objects than largeService rests for restPerObject for each, between two full comparisons.
const (
	largeService  = 1000
	restPerObject = 20 * time.Millisecond
)

// rests keeps a few large Services from taking a large share of the time. A wiped table still shows, by their first virtual server.
func (r *Reconciler) rests(s *service) bool {
	objects := s.objects()
	if objects <= largeService || r.now().Sub(s.audited) >= time.Duration(objects)*restPerObject {
		s.audited = r.now()
		return false
	}
	_, exists, _ := r.kernel.IPVS.Get(s.wanted.VirtualServers[0].Balancer()) // A full comparison reports the error.
	return exists
}

// hasBelievedTreatments asks for each one, as the cheap check only counts them, and so misses one that was replaced.
func (r *Reconciler) hasBelievedTreatments(s *service) bool {
	want := ObjectsOf(s.wanted)
	believed := slices.Clone(r.believedOf(want.Shared).Treatments)
	for _, f := range want.Frontends {
		for kind := range r.frontends[f.Frontend].kinds.All() {
			believed = append(believed, firewall.Treatment{Kind: kind, Frontend: f.Frontend})
		}
		for _, source := range r.frontends[f.Frontend].admitted {
			believed = append(believed, firewall.Treatment{Kind: firewall.Admits, Frontend: f.Frontend, Source: source})
		}
	}
	return !slices.ContainsFunc(believed, func(t firewall.Treatment) bool {
		found, err := r.kernel.Firewall.Has(t)
		return !found || err != nil
	})
}

func (r *Reconciler) repair() error {
	err := r.pass(r.audit.settled)
	if err != nil && !errors.Is(err, ErrLeftOver) {
		return err
	}
	if r.audit.vanished {
		// Virtual servers seldom go one at a time.
		for _, s := range r.services {
			r.enqueue(s)
		}
	}
	if len(r.queue) > 0 {
		err = r.pass(r.audit.settled)
		r.audit.vanished = false
	}
	return err
}
