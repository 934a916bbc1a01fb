package reconcile

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/firewall"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/internal/ledger"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/kernel/vip"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/model"
)

// foundation is the state of the objects that all Services rest on: the firewall's own, and the dummy interface.
type foundation struct {
	// started is set once the kernel has been read, and the fixed rules written.
	started bool
	// recheck asks for them to be checked, and err is why they do not hold.
	recheck bool
	err     error

	successions []*succession
}

// Predecessor is another proxy, or an earlier release of this one, that has left something in the kernel.
type Predecessor interface {
	// Adopt is called before anything is written, until it succeeds.
	Adopt() (Legacy, error)
	// Switch is called just before our rules take new connections from one that is still Serving.
	Switch() error
	// Retire removes what nothing depends on any more. It is called after each pass, until it is done.
	Retire(hasServer func(model.Frontend) bool) (done bool, err error)
}

// Legacy is what a Predecessor has left.
type Legacy struct {
	// The virtual servers on Frontends, and the addresses Bound on the dummy interface, become ours.
	Frontends []model.Frontend
	Bound     []netip.Addr
	// Serving says that its rules take new connections, and should until every Service is in place.
	Serving bool
}

// succession is how far a Predecessor has been replaced.
type succession struct {
	Predecessor
	adopted, serving bool
	// delays counts the passes that have waited for an error to go away.
	delays int
}

// maxDelays lets a passing error pass, without letting one bad Service hold up the rest for good.
const maxDelays = 3

// checkFoundation keeps the foundation, and reads the kernel again if anything hints at drift. It reports whether it did.
func (r *Reconciler) checkFoundation() (reread bool) {
	base := &r.foundation
	if base.started && !base.recheck && !r.stale {
		return false
	}
	base.recheck = false
	if base.err = r.prepare(); base.err != nil {
		return false
	}
	enforceErr := r.enforce(firewall.Settings{NodeRules: r.node.NodeRules, Standby: r.standsBy()})
	if reread = r.stale || r.lacksDiverts && r.kernel.Firewall.Diverts() != nil; reread {
		if base.err = r.reread(); base.err != nil {
			return false
		}
		r.queueIncomplete()
	}
	base.err = enforceErr
	// Virtual servers of an earlier run show that its rules were written. Their
	// endpoints must not go stale because the rules cannot be written now.
	base.started = base.started || enforceErr == nil || r.hasOwnedServers()
	return reread
}

func (r *Reconciler) prepare() error {
	if err := r.adopt(); err != nil {
		return err
	}
	changes, doubt, err := r.kernel.Firewall.Prepare()
	r.journal.changed(changes)
	if r.stale = r.stale || doubt; err != nil {
		return err
	}
	created, err := r.kernel.Addresses.EnsureLink()
	if r.stale = r.stale || created || err != nil; err != nil {
		return fmt.Errorf("creating interface %s: %w", vip.LinkName, err)
	}
	if created {
		r.journal.wrote(model.KindAddress, r.foundation.started, func() string { return "creating interface " + vip.LinkName })
	}
	return nil
}

func (r *Reconciler) enforce(settings firewall.Settings) error {
	changes, err := r.kernel.Firewall.Enforce(settings)
	if err != nil {
		r.journal.observer.RulesFailed()
	}
	r.firewallChanged(changes)
	return err
}

func (r *Reconciler) commit() error {
	changes, err := r.kernel.Firewall.Commit()
	r.firewallChanged(changes)
	return err
}

func (r *Reconciler) firewallChanged(changes []firewall.Change) {
	r.journal.changed(changes)
	if slices.ContainsFunc(changes, func(c firewall.Change) bool { return c.Repair && c.Kind == model.KindRules }) {
		r.cleanDivertedFlows()
	}
}

func (r *Reconciler) queueIncomplete() {
	for _, s := range r.services {
		if s.queued || !s.admitted {
			continue
		}
		if _, failing := r.failing[s]; !r.believedWhole(s) {
			r.enqueue(s)
		} else if !failing {
			s.written = true
		}
	}
}

func (r *Reconciler) hasOwnedServers() bool {
	for _, f := range r.frontends {
		if f.kinds.Has(firewall.Owned) {
			return true
		}
	}
	return false
}

func (r *Reconciler) adopt() error {
	for _, s := range r.foundation.successions {
		if s.adopted {
			continue
		}
		legacy, err := s.Adopt()
		if err != nil {
			return err
		}
		s.adopted, s.serving = true, legacy.Serving
		for _, at := range legacy.Frontends {
			r.record(at).ours = true
		}
		for _, addr := range legacy.Bound {
			r.locals.Mark(vip.Local{Kind: vip.Bound, Addr: addr}, ledger.Present)
		}
	}
	return nil
}

func (r *Reconciler) standsBy() bool {
	return slices.ContainsFunc(r.foundation.successions, func(s *succession) bool { return s.serving })
}

// switchOver takes new connections from the predecessors that still serve them.
func (r *Reconciler) switchOver(allInPlace bool) error {
	if !r.standsBy() {
		return nil
	}
	if r.foundation.err != nil {
		// Our rules, or our diverts, are missing.
		return r.foundation.err
	}
	serving := keep(r.foundation.successions, func(s *succession) bool { return s.serving })
	for _, s := range serving {
		if !allInPlace && s.delays < maxDelays {
			s.delays++
			return errors.New("the previous proxy's rules stay for now, since a Service could not be programmed")
		}
		if err := s.Switch(); err != nil {
			return err
		}
	}
	if err := r.enforce(firewall.Settings{NodeRules: r.node.NodeRules, TakingOver: true}); err != nil {
		r.foundation.err = err
		return err
	}
	for _, s := range serving {
		s.serving, s.delays = false, 0
	}
	return nil
}

// retirePredecessors waits a little for a clean sweep, since a predecessor's own record may be all that names a leftover.
func (r *Reconciler) retirePredecessors(swept bool) (failure error) {
	r.foundation.successions = slices.DeleteFunc(r.foundation.successions, func(s *succession) bool {
		if !swept && s.delays < maxDelays {
			s.delays++
			return false
		}
		done, err := s.Retire(func(at model.Frontend) bool { return r.frontends[at] != nil && r.frontends[at].ours })
		failure = errors.Join(failure, err)
		return done
	})
	return failure
}
