package reconcile

import (
	"errors"

	"k8s.io/klog/v2"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/firewall"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/model"
)

// The firewall may write diverts in the background. The writes that need such a divert are left out, as after
// a failure, and all others go on. Until it has ended the frontend and its views are pending: their
// diverts may be the old ones or the new, so nothing is sent to them anew, and none is swept away.

func isPending(err error) bool { return errors.Is(err, firewall.ErrPending) }

// HasPending reports whether any frontend waits for the firewall.
func (r *Reconciler) HasPending() bool { return len(r.pending) > 0 }

// Resumable reports whether the next Apply can go on with what was pending.
func (r *Reconciler) Resumable() bool { return r.HasPending() && !r.kernel.Firewall.Busy() }

// resume has the pending frontends diffed again, if their time has come.
func (r *Reconciler) resume() {
	if !r.Resumable() {
		return
	}
	if err := r.kernel.Firewall.Collect(); err != nil {
		klog.ErrorS(err, "A write in the background failed, will try again", "family", r.kernel.Family)
		r.journal.observer.RulesFailed()
		r.foundation.recheck = true
	}
	for at := range r.pending {
		// Its Service may have gone meanwhile, and left only the divert.
		if f := r.record(at); f.wanted != nil {
			r.enqueue(f.service)
		}
		r.leftovers.lookAgain(at)
	}
	clear(r.pending)
	// The corrections must know a divert before it is used. A failure is reported by the commit that ends the pass.
	_ = r.commit()
}

// reliable returns the treatments of a frontend, without a wanted divert that a background write may be taking away.
func (r *Reconciler) reliable(wanted *Frontend) Treatments {
	have := r.believed(wanted.Frontend)
	if have.Views == wanted.Views && r.pending.Has(wanted.Frontend) {
		have.Views = model.Views{}
	}
	return have
}
