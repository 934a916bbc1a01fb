package dataplane

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/internal/bounded"
)

// Apply writes what has changed. A Service that fails is listed by Failures and
// holds up no other. An error is about the family as a whole: call Apply again later.
//
// Every step leaves traffic flowing. Services first grow, then the rules that
// divert clients change, then Services shrink, and last the objects
// that nobody wants are swept away.
func (d *Dataplane) Apply() error { return d.apply(false) }

// apply counts as a repair each write to something that was already as wanted.
// With sweepIsRepair, whatever it sweeps away was put there by another program.
func (d *Dataplane) apply(sweepIsRepair bool) error {
	d.repairs, d.settled = 0, false
	defer d.endRepairs()
	d.repairing = d.started
	foundationErr := d.checkFoundation()
	if !d.started {
		return foundationErr
	}
	var waiting []*update
	d.growInBulk(d.queue)
	for len(d.queue) > 0 {
		s := d.queue[0]
		d.queue[0], d.queue, s.queued = nil, d.queue[1:], false
		if s.wanted == nil {
			continue
		}
		u := d.grow(s)
		if u.awaitsRules || d.inheriting() {
			waiting = append(waiting, u)
		} else {
			d.shrink(u)
		}
		if errors.Is(u.err, bounded.ErrStuck) {
			// The next call would wait as long. Give the loop a chance to report it.
			d.postpone(waiting)
			return u.err
		}
	}
	d.queue = nil
	foundationErr = cmp.Or(foundationErr, d.writeTable())
	if err := d.writeDiverts(); err != nil {
		d.postpone(waiting)
		return err
	}
	for _, u := range waiting {
		d.shrink(u)
	}
	if d.stale {
		// Nothing is deleted on doubtful evidence.
		return cmp.Or(foundationErr, errUnsure)
	}
	d.repairing = sweepIsRepair
	err := d.sweep()
	if foundationErr != nil || d.stale {
		return cmp.Or(foundationErr, err)
	}
	d.finishHandover(err == nil)
	if err != nil {
		return fmt.Errorf("%w: %w", ErrLeftOver, err)
	}
	d.settled = true
	return nil
}

var errUnsure = errors.New("a failed write left the kernel's state in doubt")

func (d *Dataplane) postpone(waiting []*update) {
	for _, u := range waiting {
		d.enqueue(u.service)
	}
}
