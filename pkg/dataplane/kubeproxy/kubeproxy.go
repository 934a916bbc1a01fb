// Package kubeproxy finds and removes what kube-proxy has left in the kernel, in any of its modes.
package kubeproxy

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/dataplane"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/kernel/ipset"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/kernel/nft"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/kernel/vip"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/kernel/xtables"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/model"
)

// Host says which unlisted virtual servers can be kube-proxy's.
type Host struct {
	// Addresses are the node's own.
	Addresses []netip.Addr
	// Excluded are the ranges in which kube-proxy tolerated other programs' virtual servers.
	Excluded []netip.Prefix
}

// Held returns the sets of IPVS mode, and the virtual servers and addresses
// that go with them. Without the sets, nothing is known to be kube-proxy's.
func Held(kernel dataplane.Kernel, host Host) (dataplane.Holdings, error) {
	headers, err := kernel.Sets.Headers()
	if err != nil {
		return dataplane.Holdings{}, fmt.Errorf("listing ipsets: %w", err)
	}
	var held dataplane.Holdings
	listed := map[model.Frontend]bool{}
	for _, suffix := range slices.Concat(frontendSets, slices.Sorted(maps.Keys(nodePortSets)), otherSets) {
		name := setName(kernel.Family, suffix)
		if _, exists := headers[name]; !exists {
			continue
		}
		held.Sets = append(held.Sets, name)
		if slices.Contains(otherSets, suffix) {
			continue
		}
		entries, err := kernel.Sets.List(name)
		if err != nil {
			return dataplane.Holdings{}, fmt.Errorf("reading ipset %s: %w", name, err)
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
	return held, addCovered(&held, kernel, host, listed)
}

func addCovered(held *dataplane.Holdings, kernel dataplane.Kernel, host Host, listed map[model.Frontend]bool) error {
	locals, err := kernel.Addresses.List(kernel.Family)
	if err != nil {
		return fmt.Errorf("listing addresses: %w", err)
	}
	for local := range locals {
		if local.Kind == vip.Bound {
			held.Locals = append(held.Locals, local)
		}
	}
	if kernel.IPVS == nil {
		return nil
	}
	// A listing can skip entries, so it is trusted only for what the sets do not name.
	frontends, err := kernel.IPVS.List()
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
			if covered[f] || model.FamilyOf(f.Addr) != kernel.Family {
				continue
			}
			if _, covered[f], err = kernel.IPVS.Get(f); err != nil {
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

// Inheritance returns what to take over from kube-proxy, or nil if it has left
// nothing. The chains are those that exist. The function afterSwitch should see to it that Remove is called.
func Inheritance(kernel dataplane.Kernel, host Host, chains []xtables.ChainID, afterSwitch func()) (*dataplane.Inheritance, error) {
	held, err := Held(kernel, host)
	if err != nil {
		return nil, err
	}
	hasTable, err := nft.HasTable(kernel.Family, TableName)
	if err != nil || len(held.Sets) == 0 && !slices.ContainsFunc(chains, IsReplaced) && !hasTable {
		return nil, err
	}
	inheritance := &dataplane.Inheritance{Frontends: held.Frontends, AfterSwitch: afterSwitch, BeforeSwitch: func() error {
		if !slices.ContainsFunc(chains, closesOtherPorts) {
			return nil
		}
		return tolerateReferences(kernel.Rules.Remove(closesOtherPorts, xtables.None))
	}}
	for _, local := range held.Locals {
		inheritance.Bound = append(inheritance.Bound, local.Addr)
	}
	return inheritance, nil
}

// Remove deletes kube-proxy's rules, and then its sets, which are the record of
// an unfinished take-over. It leaves virtual servers and addresses.
func Remove(family model.Family, rules xtables.Rules, sets ipset.Sets) error {
	if err := errors.Join(nft.DeleteTable(family, TableName), tolerateReferences(rules.Remove(IsReplaced, xtables.None))); err != nil {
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
