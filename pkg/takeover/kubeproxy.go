// Package takeover finds what kube-proxy or an earlier release has left in the
// kernel, and removes it once nothing depends on it.
package takeover

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/kernel"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/kernel/ipset"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/kernel/nft"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/kernel/vip"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/kernel/xtables"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/model"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/reconcile"
)

// Host says which unlisted virtual servers can be kube-proxy's.
type Host struct {
	// Addresses are the node's own.
	Addresses []netip.Addr
	// Excluded are the ranges in which kube-proxy tolerated other programs' virtual servers.
	Excluded []netip.Prefix
}

// Holdings is what a proxy has in one family of the kernel, apart from its rules.
type Holdings struct {
	// Frontends may include some whose virtual server is already gone.
	Frontends []model.Frontend
	Locals    []vip.Local
	Sets      []string
}

// HeldByKubeProxy returns the sets of IPVS mode, and the virtual servers and addresses
// that go with them. Without the sets, nothing is known to be kube-proxy's.
func HeldByKubeProxy(handles kernel.Handles, host Host) (Holdings, error) {
	if handles.Sets == nil {
		return Holdings{}, nil
	}
	headers, err := handles.Sets.Headers()
	if err != nil {
		return Holdings{}, fmt.Errorf("listing ipsets: %w", err)
	}
	var held Holdings
	listed := map[model.Frontend]bool{}
	for _, suffix := range slices.Concat(frontendSets, slices.Sorted(maps.Keys(nodePortSets)), otherSets) {
		name := setName(handles.Family, suffix)
		if _, exists := headers[name]; !exists {
			continue
		}
		held.Sets = append(held.Sets, name)
		if slices.Contains(otherSets, suffix) {
			continue
		}
		entries, err := handles.Sets.List(name)
		if err != nil {
			return Holdings{}, fmt.Errorf("reading ipset %s: %w", name, err)
		}
		for _, entry := range entries {
			if protocol, isNodePort := nodePortSets[suffix]; isNodePort {
				entry.Protocol = protocol
			}
			listed[entry.Frontend] = true
		}
	}
	if len(held.Sets) == 0 {
		return held, nil
	}
	return held, addCovered(&held, handles, host, listed)
}

func addCovered(held *Holdings, handles kernel.Handles, host Host, listed map[model.Frontend]bool) error {
	locals, err := handles.Addresses.List(handles.Family)
	if err != nil {
		return fmt.Errorf("listing addresses: %w", err)
	}
	for local := range locals {
		if local.Kind == vip.Bound {
			held.Locals = append(held.Locals, local)
		}
	}
	if handles.IPVS == nil {
		return nil
	}
	// A listing can skip entries, so it is trusted only for what the sets do not name.
	frontends, err := handles.IPVS.List()
	if err != nil {
		return fmt.Errorf("listing virtual servers: %w", err)
	}
	covered := map[model.Frontend]bool{}
	for _, f := range frontends {
		_, bound := locals[vip.Local{Kind: vip.Bound, Addr: f.Addr}]
		excluded := slices.ContainsFunc(host.Excluded, func(cidr netip.Prefix) bool { return cidr.Contains(f.Addr) })
		if bound && !excluded && !slices.Contains(host.Addresses, f.Addr) {
			covered[f] = true
		}
	}
	for f := range listed {
		addrs := []netip.Addr{f.Addr}
		if isNodePort := !f.Addr.IsValid(); isNodePort {
			addrs = host.Addresses
		}
		for _, f.Addr = range addrs {
			if covered[f] || model.FamilyOf(f.Addr) != handles.Family {
				continue
			}
			if _, covered[f], err = handles.IPVS.Get(f); err != nil {
				return fmt.Errorf("reading virtual server %v: %w", f, err)
			}
		}
	}
	for f, exists := range covered {
		if exists {
			held.Frontends = append(held.Frontends, f)
		}
	}
	return nil
}

// KubeProxy is what kube-proxy has left, in any of its modes.
type KubeProxy struct {
	rules  xtables.Rules
	legacy reconcile.Legacy
	// closesPorts says that it has rules which would refuse a view on a spare port.
	closesPorts bool
	retire      func()
}

// FindKubeProxy returns nil if it has left nothing. The chains are those of its
// that exist. The function retire should see to it that RemoveKubeProxy is called.
func FindKubeProxy(handles kernel.Handles, host Host, chains []xtables.ChainID, retire func()) (*KubeProxy, error) {
	held, err := HeldByKubeProxy(handles, host)
	if err != nil {
		return nil, err
	}
	hasTable, err := nft.HasTable(handles.Family, KubeProxyTable)
	if err != nil || len(held.Sets) == 0 && !slices.ContainsFunc(chains, IsReplaced) && !hasTable {
		return nil, err
	}
	k := &KubeProxy{
		rules: handles.Rules, legacy: reconcile.Legacy{Frontends: held.Frontends, Serving: true},
		closesPorts: slices.ContainsFunc(chains, closesOtherPorts), retire: retire,
	}
	for _, local := range held.Locals {
		k.legacy.Bound = append(k.legacy.Bound, local.Addr)
	}
	return k, nil
}

// Adopt implements reconcile.Predecessor.
func (k *KubeProxy) Adopt() (reconcile.Legacy, error) {
	legacy := k.legacy
	k.legacy = reconcile.Legacy{}
	return legacy, nil
}

// Switch implements reconcile.Predecessor.
func (k *KubeProxy) Switch() error {
	if !k.closesPorts {
		return nil
	}
	return tolerateReferences(k.rules.Remove(closesOtherPorts, xtables.None))
}

// Retire implements reconcile.Predecessor. Its virtual servers are ours by now, and need none of its rules.
func (k *KubeProxy) Retire(func(model.Frontend) bool) (done bool, err error) {
	k.retire()
	return true, nil
}

// RemoveKubeProxy deletes its rules, and then its sets, which are the record of
// an unfinished take-over. It leaves virtual servers and addresses. Either handle may be nil.
func RemoveKubeProxy(family model.Family, rules xtables.Rules, sets ipset.Sets) error {
	err := nft.DeleteTable(family, KubeProxyTable)
	if rules != nil {
		err = errors.Join(err, tolerateReferences(rules.Remove(IsReplaced, xtables.None)))
	}
	if err != nil || sets == nil {
		return err
	}
	var failures []error
	for _, suffix := range slices.Concat(otherSets, slices.Collect(maps.Keys(nodePortSets)), frontendSets) {
		name := setName(family, suffix)
		if err := sets.Destroy(name); err != nil {
			failures = append(failures, fmt.Errorf("destroying ipset %s: %w", name, err))
		}
	}
	return errors.Join(failures...)
}

// tolerateReferences accepts a chain that could only be emptied, since it does nothing any more.
func tolerateReferences(err error) error {
	if errors.Is(err, xtables.ErrReferenced) {
		return nil
	}
	return err
}
