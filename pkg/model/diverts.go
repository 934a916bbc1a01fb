package model

import (
	"maps"
	"net/netip"
	"slices"
	"sync"
)

// Views are where a frontend's clients are diverted to. An invalid one is none.
type Views struct {
	Inside, Outside netip.AddrPort
}

// Diverts are those that the kernel has. They are safe for concurrent use, and nil has none.
type Diverts struct {
	mu    sync.RWMutex
	views map[Frontend]Views
	// Nobody changes one of these lists.
	sources map[Frontend][]Frontend
}

// NewDiverts returns a copy of some.
func NewDiverts(views map[Frontend]Views) *Diverts {
	d := &Diverts{views: make(map[Frontend]Views, len(views)), sources: make(map[Frontend][]Frontend, len(views))}
	for f, to := range views {
		d.Set(f, to)
	}
	return d
}

// Set replaces a frontend's views.
func (d *Diverts) Set(f Frontend, to Views) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, view := range d.views[f].of(f) {
		d.sources[view] = slices.DeleteFunc(slices.Clone(d.sources[view]), func(other Frontend) bool { return other == f })
		if len(d.sources[view]) == 0 {
			delete(d.sources, view)
		}
	}
	for _, view := range to.of(f) {
		d.sources[view] = append(slices.Clip(d.sources[view]), f)
	}
	if d.views[f] = to; to == (Views{}) {
		delete(d.views, f)
	}
}

func (v Views) of(f Frontend) (views []Frontend) {
	for _, view := range [...]netip.AddrPort{v.Inside, v.Outside} {
		if view.IsValid() {
			views = append(views, FrontendAt(view, f.Protocol))
		}
	}
	return views
}

// Of returns a frontend's views.
func (d *Diverts) Of(f Frontend) Views {
	if d == nil {
		return Views{}
	}
	d.mu.RLock()
	defer d.mu.RUnlock()
	return d.views[f]
}

// To returns the frontends that are diverted to a view.
func (d *Diverts) To(view Frontend) []Frontend {
	if d == nil {
		return nil
	}
	d.mu.RLock()
	defer d.mu.RUnlock()
	return d.sources[view]
}

// All returns a copy of them.
func (d *Diverts) All() map[Frontend]Views {
	if d == nil {
		return nil
	}
	d.mu.RLock()
	defer d.mu.RUnlock()
	return maps.Clone(d.views)
}
