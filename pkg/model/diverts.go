package model

import "net/netip"

// Views are where a frontend's clients are diverted to. An invalid one is none.
type Views struct {
	Inside, Outside netip.AddrPort
}

// Diverts are those that the kernel has. Nobody changes them, and nil has none.
type Diverts struct {
	views   map[Frontend]Views
	targets map[Frontend]bool
}

// NewDiverts takes a map that nobody changes any more.
func NewDiverts(views map[Frontend]Views) *Diverts {
	d := &Diverts{views: views, targets: make(map[Frontend]bool, len(views))}
	for f, to := range views {
		d.targets[FrontendAt(to.Inside, f.Protocol)], d.targets[FrontendAt(to.Outside, f.Protocol)] = true, true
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

// LeadTo reports whether some frontend is diverted to this one.
func (d *Diverts) LeadTo(view Frontend) bool { return d != nil && d.targets[view] }
