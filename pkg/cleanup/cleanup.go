// Package cleanup removes all that is ours from the kernel, and kube-proxy's leftovers, and nothing else.
package cleanup

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"syscall"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/dataplane"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/dataplane/kubeproxy"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/kernel/nft"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/kernel/vip"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/kernel/xtables"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/model"
)

// Options say what to clean.
type Options struct {
	// Kernels has a nil IPVS where the module is not loaded, and nil Rules where iptables does not work.
	Kernels []dataplane.Kernel
	Host    kubeproxy.Host
	// DryRun, if not nil, gets a line for each object, and nothing is removed.
	DryRun io.Writer
}

type run struct {
	Options
	failures []error
}

// Run goes on past failures, and returns one error for each object that remains.
//
// Virtual servers go first, so that none is left without its guard. Sets go
// last, and only if all went well, as they are how a second run finds the rest.
func Run(options Options) []error {
	r := &run{Options: options}
	holdings := make([]dataplane.Holdings, len(r.Kernels))
	for i, kernel := range r.Kernels {
		holdings[i] = r.survey(kernel)
		r.removeServers(kernel, holdings[i].Frontends)
	}
	r.removeLocals(holdings)
	keepRecord := len(r.failures) > 0
	for i, kernel := range r.Kernels {
		r.removeRules(kernel)
		for _, name := range holdings[i].Sets {
			if !keepRecord {
				r.remove("ipset "+name, func() error { return kernel.Sets.Destroy(name) })
			}
		}
	}
	return r.failures
}

func (r *run) failed(err error) bool {
	if err != nil {
		r.failures = append(r.failures, err)
	}
	return err != nil
}

func (r *run) remove(what string, remove func() error) {
	if r.DryRun != nil {
		_, err := fmt.Fprintln(r.DryRun, what)
		r.failed(err)
	} else if err := remove(); err != nil {
		r.failed(fmt.Errorf("%s: %w", what, err))
	}
}

func (r *run) survey(kernel dataplane.Kernel) dataplane.Holdings {
	ours, err := dataplane.Owned(kernel)
	r.failed(err)
	theirs, err := kubeproxy.Held(kernel, r.Host)
	r.failed(err)
	all := dataplane.Holdings{
		Frontends: slices.Concat(ours.Frontends, theirs.Frontends), Locals: slices.Concat(ours.Locals, theirs.Locals),
		Sets: slices.Concat(ours.Sets, theirs.Sets),
	}
	slices.SortFunc(all.Frontends, model.Frontend.Compare)
	slices.SortFunc(all.Locals, func(a, b vip.Local) int { return cmp.Or(cmp.Compare(a.Kind, b.Kind), a.Addr.Compare(b.Addr)) })
	all.Frontends, all.Locals = slices.Compact(all.Frontends), slices.Compact(all.Locals)
	return all
}

func (r *run) removeServers(kernel dataplane.Kernel, frontends []model.Frontend) {
	if kernel.IPVS == nil {
		return
	}
	for _, f := range frontends {
		r.remove("virtual server "+f.String(), func() error {
			if err := kernel.IPVS.Delete(f); !errors.Is(err, syscall.ESRCH) {
				return err
			}
			return nil
		})
	}
}

// removeLocals deletes the dummy interface, and all its addresses at a stroke,
// unless one of them is someone else's.
func (r *run) removeLocals(holdings []dataplane.Holdings) {
	keepLink := len(r.failures) > 0
	for i, kernel := range r.Kernels {
		present, err := kernel.Addresses.List(kernel.Family)
		for _, local := range holdings[i].Locals {
			delete(present, local)
		}
		keepLink = r.failed(err) || keepLink || len(present) > 0
	}
	for i, kernel := range r.Kernels {
		for _, local := range holdings[i].Locals {
			if local.Kind != vip.Bound || keepLink || r.DryRun != nil {
				r.remove(local.String(), func() error { return kernel.Addresses.Delete(local) })
			}
		}
		if found, err := kernel.Addresses.HasSteeringRule(kernel.Family); !r.failed(err) && found {
			r.remove(fmt.Sprintf("%v ip rule to table %d", kernel.Family, vip.SteeringTable), func() error { return kernel.Addresses.DeleteSteeringRule(kernel.Family) })
		}
	}
	addresses := r.Kernels[0].Addresses
	if found, err := addresses.HasLink(); !r.failed(err) && found && !keepLink {
		r.remove("interface "+vip.LinkName, addresses.DeleteLink)
	}
}

func (r *run) removeRules(kernel dataplane.Kernel) {
	for _, name := range []string{nft.TableName, kubeproxy.TableName} {
		if found, err := nft.HasTable(kernel.Family, name); !r.failed(err) && found {
			r.remove(fmt.Sprintf("%v nftables table %s", kernel.Family, name), func() error { return nft.DeleteTable(kernel.Family, name) })
		}
	}
	if kernel.Rules == nil {
		return
	}
	match := func(id xtables.ChainID) bool { return xtables.IsOurs(id) || kubeproxy.IsChain(id) }
	if r.DryRun == nil {
		r.remove(fmt.Sprintf("%v chains", kernel.Family), func() error { return kernel.Rules.Remove(match, kubeproxy.IsShared) })
		return
	}
	chains, err := kernel.Rules.Find(match, kubeproxy.IsShared)
	r.failed(err)
	for _, id := range chains {
		r.remove(fmt.Sprintf("%v chain %v", kernel.Family, id), nil)
	}
}
