package dataplane

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/kernel/ipset"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/kernel/vip"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/model"
)

// Holdings is what a proxy has in one family of the kernel, apart from its rules.
type Holdings struct {
	// Frontends may include some whose virtual server is already gone.
	Frontends []model.Frontend
	Locals    []vip.Local
	Sets      []string
}

// Owned reads from the kernel what is ours. It writes nothing.
func Owned(kernel Kernel) (Holdings, error) {
	headers, err := kernel.Sets.Headers()
	if err != nil {
		return Holdings{}, fmt.Errorf("listing ipsets: %w", err)
	}
	var owned Holdings
	for _, name := range slices.Sorted(maps.Keys(headers)) {
		if strings.HasPrefix(name, setPrefix(kernel.Family)) {
			owned.Sets = append(owned.Sets, name)
		}
	}
	var entries [setCount][]ipset.Entry
	for _, s := range []set{serversSet, claimedSet} {
		if name := s.name(kernel.Family); headers[name].Type == setDefinitions[s].holds {
			if entries[s], err = kernel.Sets.List(name); err != nil {
				return Holdings{}, fmt.Errorf("reading ipset %s: %w", name, err)
			}
		}
	}
	for _, entry := range entries[serversSet] {
		owned.Frontends = append(owned.Frontends, entry.Frontend)
	}
	claimed := map[netip.Addr]bool{}
	for _, entry := range entries[claimedSet] {
		claimed[entry.Addr] = true
	}
	locals, err := kernel.Addresses.List(kernel.Family)
	if err != nil {
		return Holdings{}, fmt.Errorf("listing addresses and routes: %w", err)
	}
	for local := range locals {
		if local.Kind != vip.Bound || local == vip.Anchor || claimed[local.Addr] {
			owned.Locals = append(owned.Locals, local)
		}
	}
	return owned, nil
}
