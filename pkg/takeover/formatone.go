package takeover

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/firewall/iptables"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/kernel"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/kernel/ipset"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/kernel/vip"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/kernel/xtables"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/model"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/reconcile"
)

// FormatOne is what the first release has left. It had a virtual server on each external frontend, and
// steered packets to it by a mark, an ip rule and routes. All that stays as it is, for the connections
// that are open, until those have drained. Nothing here writes it.
type FormatOne struct {
	handles  kernel.Handles
	firewall *iptables.Firewall
	// steered has the frontends in the set STEERED. It is nil if there is no such set.
	steered sets.Set[model.Frontend]
	routes  sets.Set[vip.Local]
}

// NewFormatOne takes the firewall that shares its chains.
func NewFormatOne(handles kernel.Handles, firewall *iptables.Firewall) *FormatOne {
	return &FormatOne{handles: handles, firewall: firewall}
}

// steeredSet is removed last, and so shows that there is something to remove.
func (f *FormatOne) steeredSet() string { return iptables.SetPrefix(f.handles.Family) + "STEERED" }

// HasFormatOne reports whether anything of it is left. Its rules need the sets of the iptables firewall.
func HasFormatOne(handles kernel.Handles) (bool, error) {
	names, err := iptables.SetNames(handles)
	return slices.Contains(names, (&FormatOne{handles: handles}).steeredSet()), err
}

// Adopt implements reconcile.Predecessor. The virtual servers are on our own list already.
func (f *FormatOne) Adopt() (reconcile.Legacy, error) {
	entries, err := f.handles.Sets.List(f.steeredSet())
	if ipset.IsMissing(err) {
		return reconcile.Legacy{}, nil
	}
	if err != nil {
		return reconcile.Legacy{}, fmt.Errorf("reading ipset %s: %w", f.steeredSet(), err)
	}
	locals, err := f.handles.Addresses.List(f.handles.Family)
	if err != nil {
		return reconcile.Legacy{}, fmt.Errorf("listing addresses and routes: %w", err)
	}
	maps.DeleteFunc(locals, func(local vip.Local, _ netip.Addr) bool { return local.Kind != vip.Steered })
	f.steered, f.routes = sets.New[model.Frontend](), sets.KeySet(locals)
	for _, entry := range entries {
		f.steered.Insert(entry.Frontend)
	}
	if len(f.steered) > 0 {
		f.firewall.Preserve(markingChains())
	}
	return reconcile.Legacy{}, nil
}

// markingChains set the mark, and clear it.
func markingChains() []xtables.ChainID {
	chains := []xtables.ChainID{{Table: xtables.Raw, Name: xtables.Prefix + "PREROUTING"}}
	for _, builtIn := range []string{"PREROUTING", "INPUT", "FORWARD", "OUTPUT", "POSTROUTING"} {
		chains = append(chains, xtables.ChainID{Table: xtables.Mangle, Name: xtables.Prefix + builtIn})
	}
	return chains
}

// Switch implements reconcile.Predecessor. Our rules have replaced the old ones from the start.
func (*FormatOne) Switch() error { return nil }

// Retire implements reconcile.Predecessor. It stops steering to each virtual server that has gone, and after the last removes the rest.
func (f *FormatOne) Retire(hasServer func(model.Frontend) bool) (done bool, err error) {
	if f.steered == nil {
		return true, nil
	}
	stillSteered := sets.New[vip.Local]()
	for at := range f.steered {
		if hasServer(at) {
			stillSteered.Insert(vip.Local{Kind: vip.Steered, Addr: at.Addr})
		} else if err := f.handles.Sets.Delete(f.steeredSet(), ipset.Entry{Frontend: at})[0]; err == nil || ipset.IsMissing(err) {
			f.steered.Delete(at)
		} else {
			return false, fmt.Errorf("deleting %v from ipset %s: %w", at, f.steeredSet(), err)
		}
	}
	for _, route := range slices.Collect(maps.Keys(f.routes.Difference(stillSteered))) {
		if err := f.handles.Addresses.Delete(route)[0]; err != nil {
			return false, fmt.Errorf("deleting %v: %w", route, err)
		}
		f.routes.Delete(route)
	}
	if len(f.steered) > 0 {
		return false, nil
	}
	err = f.removeSteering()
	return err == nil, err
}

func (f *FormatOne) removeSteering() error {
	f.firewall.Preserve(nil)
	if _, err := f.firewall.Rewrite(); err != nil {
		return err
	}
	if err := f.handles.Addresses.DeleteSteeringRule(f.handles.Family); err != nil {
		return fmt.Errorf("deleting the ip rule for steering: %w", err)
	}
	for _, name := range []string{iptables.SetPrefix(f.handles.Family) + "PASSED", f.steeredSet()} {
		if err := f.handles.Sets.Destroy(name); err != nil {
			return fmt.Errorf("destroying ipset %s: %w", name, err)
		}
	}
	return nil
}
