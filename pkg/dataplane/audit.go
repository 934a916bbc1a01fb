package dataplane

import (
	"errors"
	"maps"
	"slices"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/kernel/vip"
)

// Reread notes that addresses or routes may be gone. Check then reads them again.
func (d *Dataplane) Reread() { d.stale = true }

// BelievesPresent reports whether a deleted object is one that we believe in, and so did not delete ourselves.
func (d *Dataplane) BelievesPresent(local vip.Local) bool { return d.locals.presence(local) != absent }

// Check makes the cheap checks, repairs what they find, and starts a round of
// the deep audit if the last one is over.
func (d *Dataplane) Check() error {
	if len(d.unaudited) == 0 {
		d.unaudited = slices.Collect(maps.Values(d.services))
	}
	d.recheckFixed, d.table.recheck = true, true
	if err := d.repair(); err != nil || len(d.lingering) == 0 {
		return err
	}
	clear(d.lingering)
	return d.sweep()
}

// Auditing reports whether a round of the deep audit is under way.
func (d *Dataplane) Auditing() bool { return len(d.unaudited) > 0 }

// Audit compares the round's next Service with the kernel, and repairs it.
func (d *Dataplane) Audit() error {
	if !d.Auditing() {
		return nil
	}
	s := d.unaudited[0]
	d.unaudited[0], d.unaudited = nil, d.unaudited[1:]
	if s.wanted == nil || !s.admitted {
		return nil
	}
	for set, entry := range d.believedEntries(s.wanted) {
		// The cheap check counts entries, and so misses one that was replaced.
		if found, err := d.kernel.Sets.Has(set.name(d.kernel.Family), entry); !found || err != nil {
			d.stale = true
			break
		}
	}
	d.enqueue(s)
	return d.repair()
}

func (d *Dataplane) repair() error {
	err := d.apply(d.settled)
	if (err == nil || errors.Is(err, ErrLeftOver)) && d.vanished {
		// Virtual servers seldom go one at a time.
		for _, s := range d.services {
			d.enqueue(s)
		}
		err = d.apply(d.settled)
		d.vanished = false
	}
	return err
}
