package dataplane

import (
	"errors"
	"fmt"
	"net/netip"
	"syscall"

	"k8s.io/klog/v2"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/kernel/ipset"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/kernel/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/kernel/vip"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/model"
)

// Observer hears of what is written.
type Observer interface {
	// Wrote reports a write. A repair undoes a change by another program.
	Wrote(kind model.Kind, repair bool)
	RulesFailed()
}

// loggedRepairs bounds the log lines of one pass, since a wipe can mean a million repairs.
const loggedRepairs = 20

// wrote accounts for an attempted write. The description is built only if it is needed.
func (d *Dataplane) wrote(kind model.Kind, err error, describe func() string) error {
	if err != nil {
		// A call that was abandoned may have taken effect.
		d.stale = d.stale || !refusedByKernel(err)
		return fmt.Errorf("%s: %w", describe(), err)
	}
	d.count(kind, describe)
	return nil
}

// count accounts for a write that was made.
func (d *Dataplane) count(kind model.Kind, describe func() string) {
	d.writes++
	if d.dry {
		return
	}
	d.observer.Wrote(kind, d.repairing)
	if d.repairing {
		d.repairs++
	}
	if d.repairing && d.repairs <= loggedRepairs {
		klog.InfoS("Repaired a change by another program", "family", d.kernel.Family, "kind", kind, "by", describe())
	} else if log := klog.V(4); log.Enabled() {
		log.InfoS("Wrote to the kernel", "family", d.kernel.Family, "change", describe())
	}
}

func (d *Dataplane) endRepairs() {
	d.repairing = false
	if d.repairs > loggedRepairs {
		klog.InfoS("Repaired more changes by another program", "family", d.kernel.Family, "count", d.repairs-loggedRepairs)
	}
}

// refusedByKernel reports whether a failed call is known to have changed nothing.
func refusedByKernel(err error) bool {
	errno, ok := errors.AsType[syscall.Errno](err)
	return ok && errno != syscall.ENOBUFS || errors.Is(err, ipset.ErrFull)
}

func (d *Dataplane) addEntry(s set, entry ipset.Entry) error {
	return d.addedEntry(s, entry, d.kernel.Sets.Add(s.name(d.kernel.Family), entry))
}

func (d *Dataplane) addedEntry(s set, entry ipset.Entry, err error) error {
	name := s.name(d.kernel.Family)
	if err == nil {
		d.setSizes[s]++
	}
	d.stale = d.stale || ipset.IsMissing(err)
	return d.wrote(model.KindSet, err, func() string { return fmt.Sprintf("adding %v to %s", entry, name) })
}

func (d *Dataplane) deleteEntry(s set, entry ipset.Entry) error {
	name := s.name(d.kernel.Family)
	err := d.kernel.Sets.Delete(name, entry)
	if err == nil {
		d.setSizes[s]--
	}
	d.stale = d.stale || ipset.IsMissing(err)
	return d.wrote(model.KindSet, err, func() string { return fmt.Sprintf("deleting %v from %s", entry, name) })
}

func kindOf(local vip.Local) model.Kind {
	if local.Kind == vip.Bound {
		return model.KindAddress
	}
	return model.KindRoute
}

func (d *Dataplane) addLocal(local vip.Local) error {
	return d.addedLocal(local, d.kernel.Addresses.Add(local, d.node.NodeIP))
}

func (d *Dataplane) addedLocal(local vip.Local, err error) error {
	d.stale = d.stale || errors.Is(err, syscall.ENODEV)
	return d.wrote(kindOf(local), err, func() string { return "adding " + local.String() })
}

func (d *Dataplane) deleteLocal(local vip.Local) error {
	return d.wrote(kindOf(local), d.kernel.Addresses.Delete(local), func() string { return "deleting " + local.String() })
}

func (d *Dataplane) createdServer(f model.Frontend, options ipvs.Options, err error) error {
	if errors.Is(err, syscall.ENOENT) {
		err = fmt.Errorf("%w: the kernel has no scheduler %q", err, options.Scheduler)
	}
	return d.wrote(model.KindVirtualServer, err, func() string { return "creating virtual server " + f.String() })
}

func (d *Dataplane) updateServer(f model.Frontend, options ipvs.Options) error {
	return d.wrote(model.KindVirtualServer, d.kernel.IPVS.Update(f, options), func() string { return "updating virtual server " + f.String() })
}

func (d *Dataplane) deleteServer(f model.Frontend) error {
	err := d.kernel.IPVS.Delete(f)
	if errors.Is(err, syscall.ESRCH) {
		return nil
	}
	return d.wrote(model.KindVirtualServer, err, func() string { return "deleting virtual server " + f.String() })
}

func (d *Dataplane) addReal(f model.Frontend, rs ipvs.RealServer) error {
	err := d.kernel.IPVS.AddReal(f, rs)
	if errors.Is(err, syscall.EEXIST) {
		// A listing that ran beside another program's write can miss an entry.
		return d.updateReal(f, rs)
	}
	return d.addedReal(f, rs.Addr, err)
}

func (d *Dataplane) addedReal(f model.Frontend, addr netip.AddrPort, err error) error {
	return d.wrote(model.KindRealServer, err, func() string { return fmt.Sprintf("adding real server %v to %v", addr, f) })
}

func (d *Dataplane) updateReal(f model.Frontend, rs ipvs.RealServer) error {
	return d.wrote(model.KindRealServer, d.kernel.IPVS.UpdateReal(f, rs), func() string {
		return fmt.Sprintf("setting real server %v of %v to weight %d", rs.Addr, f, rs.Weight)
	})
}

func (d *Dataplane) deleteReal(f model.Frontend, addr netip.AddrPort) error {
	err := d.kernel.IPVS.DeleteReal(f, addr)
	if errors.Is(err, syscall.ENOENT) {
		return nil
	}
	return d.wrote(model.KindRealServer, err, func() string { return fmt.Sprintf("deleting real server %v from %v", addr, f) })
}
