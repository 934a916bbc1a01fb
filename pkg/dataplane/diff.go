package dataplane

import (
	"errors"
	"fmt"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/model"
)

// Difference is a kernel object that is not as wanted.
type Difference struct {
	Kind  model.Kind
	State State
	// Service is zero for an object that belongs to none.
	Service model.ServiceName
	Object  string
}

// State says how an object differs.
type State string

// The states.
const (
	Missing  State = "missing"
	Unwanted State = "unwanted"
	Altered  State = "altered"
	// Foreign is another program's, where ours should be.
	Foreign State = "foreign"
)

// dryRun gathers the writes that a dataplane would make.
type dryRun struct {
	// owners has each wanted frontend, and also its address with no port.
	owners map[model.Frontend]model.ServiceName
	// What is inside an object that is missing goes without saying.
	missingServers map[model.Frontend]bool
	missingSets    map[string]bool
	found          []Difference
}

// Diff returns what a newly started dataplane would write, and writes nothing. The
// kernel's Rules must be those that wrote the chains. Its other handles must be nobody else's.
func Diff(kernel Kernel, node model.NodeRules, wanted map[model.ServiceName]*model.Wanted) ([]Difference, error) {
	r := &dryRun{owners: map[model.Frontend]model.ServiceName{}, missingServers: map[model.Frontend]bool{}, missingSets: map[string]bool{}}
	d := New(Kernel{
		Family: kernel.Family, IPVS: dryTable{r, kernel.IPVS}, Sets: drySets{r, kernel.Sets},
		Addresses: dryAddresses{r, kernel.Addresses}, Rules: dryRules{}, Flows: dryFlows{},
	}, r, time.Now)
	if kernel.Table != nil {
		d.kernel.Table = &dryNftables{dryRun: r, real: kernel.Table}
	}
	d.dry = true
	d.SetNode(node)
	for name, w := range wanted {
		for _, vs := range w.VirtualServers {
			r.owners[vs.Frontend] = name
			if vs.Reserved {
				r.owners[model.Frontend{Addr: vs.Addr}] = name
			}
		}
		d.Want(name, w)
	}
	if err := d.Apply(); err != nil {
		return nil, err
	}
	for name, err := range d.Failures() {
		switch {
		case errors.Is(err, ErrForeign):
			r.found = append(r.found, Difference{model.KindVirtualServer, Foreign, name, err.Error()})
		case errors.Is(err, ErrTooManyServices):
			r.found = append(r.found, Difference{model.KindVirtualServer, Missing, name, err.Error()})
		default:
			return nil, fmt.Errorf("comparing Service %v: %w", name, err)
		}
	}
	chains, err := kernel.Rules.Drifted()
	if err != nil {
		r.found = append(r.found, Difference{Kind: model.KindRules, State: Missing, Object: "iptables rules: " + err.Error()})
	}
	for _, id := range chains {
		r.found = append(r.found, Difference{Kind: model.KindRules, State: Altered, Object: fmt.Sprintf("chain %v, or the jump to it", id)})
	}
	return r.found, nil
}
