package model

import (
	"iter"
	"maps"
	"net/netip"
)

// Views are where a frontend's clients are diverted to. An invalid one is none.
type Views struct {
	Inside, Outside netip.AddrPort
}

// Diverts are those that the kernel has. Nobody changes them, and nil has none.
type Diverts struct {
	views   map[Frontend]Views
	sources map[Frontend][]Frontend
}

// NewDiverts takes a map that nobody changes any more.
func NewDiverts(views map[Frontend]Views) *Diverts {
	d := &Diverts{views: views, sources: make(map[Frontend][]Frontend, len(views))}
	for f, to := range views {
		for _, view := range [...]netip.AddrPort{to.Inside, to.Outside} {
			if at := FrontendAt(view, f.Protocol); view.IsValid() {
				d.sources[at] = append(d.sources[at], f)
			}
		}
	}
	return d
}

// Of returns a frontend's views.
func (d *Diverts) Of(f Frontend) Views {
	if d == nil {
		return Views{}
	}
	return d.views[f]
}

// To returns the frontends that are diverted to a view.
func (d *Diverts) To(view Frontend) []Frontend {
	if d == nil {
		return nil
	}
	return d.sources[view]
}

// All yields each frontend that is diverted.
func (d *Diverts) All() iter.Seq2[Frontend, Views] {
	if d == nil {
		return func(func(Frontend, Views) bool) {}
	}
	return maps.All(d.views)
}
