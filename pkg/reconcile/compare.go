package reconcile

import (
	"errors"
	"fmt"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/kernel/conntrack"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/kernel/vip"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/model"
)

// Compare returns what a repair would write, and writes nothing. It leaves out the
// routine of draining. Nobody else may use the kernel's handles, and it needs no Flows.
func Compare(kernel Kernel, node Node, wanted map[model.ServiceName]*model.Wanted) ([]model.Difference, error) {
	kernel.Flows = conntrack.None{}
	r := New(kernel, nil, time.Now)
	r.SetNode(node)
	for name, w := range wanted {
		r.Want(name, w)
	}
	found, firewallWhole, err := r.compareFoundation()
	if err != nil {
		return nil, err
	}
	jobs, err := r.diffEverything()
	if err != nil {
		return nil, err
	}
	for _, j := range jobs {
		var name model.ServiceName
		if j.service != nil {
			name = j.service.name
		}
		switch {
		case errors.Is(j.err, ErrForeign):
			found = append(found, model.Difference{Kind: model.KindVirtualServer, State: model.Foreign, Service: name, Object: j.err.Error()})
		case errors.Is(j.err, ErrTooManyServices):
			found = append(found, model.Difference{Kind: model.KindVirtualServer, State: model.Missing, Service: name, Object: j.err.Error()})
		case j.err != nil:
			return nil, fmt.Errorf("comparing Service %v: %w", name, j.err)
		}
		// What is inside an object that is missing goes without saying.
		missingServers := map[model.Frontend]bool{}
		for i := range j.writes {
			w := &j.writes[i]
			if w.Phase == CreateServer {
				missingServers[w.Frontend] = true
			}
			if t := w.target(); !w.Routine && (w.Phase != AddReal || !missingServers[w.Frontend]) && (t.kind != model.KindSet || firewallWhole) {
				found = append(found, model.Difference{Kind: t.kind, State: t.state, Service: name, Object: w.Object(kernel.Firewall.Describe)})
			}
		}
	}
	return found, nil
}

func (r *Reconciler) compareFoundation() (found []model.Difference, firewallWhole bool, err error) {
	if err := r.reread(); err != nil {
		return nil, false, err
	}
	if found, firewallWhole, err = r.kernel.Firewall.Drift(); err != nil {
		return nil, false, err
	}
	hasLink, err := r.kernel.Addresses.HasLink()
	if !hasLink {
		found = append(found, model.Difference{Kind: model.KindAddress, State: model.Missing, Object: "interface " + vip.LinkName})
	}
	return found, firewallWhole, err
}

func (r *Reconciler) diffEverything() (jobs []*job, err error) {
	for _, s := range r.queue {
		s.tried = true
	}
	for len(r.queue) > 0 {
		jobs = append(jobs, r.diffServices(r.dequeue())...)
	}
	for _, at := range r.removableLeftovers() {
		jobs = append(jobs, r.diffLeftover(at))
	}
	unused, _, err := r.diffUnused()
	return append(jobs, &job{writes: unused}), err
}

// Removal returns the writes that delete some virtual servers, addresses and routes, which is their diff against nothing.
func Removal(servers []model.Frontend, locals []vip.Local) []Write {
	have := Observed{Frontends: make([]ObservedFrontend, len(servers)), Shared: Shared{Locals: locals}}
	for i := range servers {
		have.Frontends[i].Server = &ObservedServer{}
	}
	return Diff(have, Objects{Frontends: each(servers, func(at model.Frontend) Frontend { return Frontend{Frontend: at} })})
}
