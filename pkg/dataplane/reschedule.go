package dataplane

import (
	"cmp"
	"net/netip"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/kernel/ipvs"
)

// reschedule changes a scheduler. For some milliseconds the kernel has none,
// and would refuse new connections. Dropped instead, they are tried again.
func (d *Dataplane) reschedule(srv *server, options ipvs.Options) error {
	frontend, before := srv.wanted.Frontend, srv.member
	if d.dry {
		return d.updateServer(frontend, options)
	}
	if err := d.join(frontend, srv, before.with(droppedSet, true), droppedSet); err != nil {
		return err
	}
	err := d.updateServer(frontend, options)
	return cmp.Or(d.leave(frontend, srv, before, droppedSet), err)
}

// switchScheduler goes back to the previous scheduler if the kernel refuses the
// wanted one, which can leave it with none. The endpoints then still stay current.
func (d *Dataplane) switchScheduler(u *update, srv *server, previous, wanted ipvs.Options) error {
	err := d.reschedule(srv, wanted)
	if !refusedByKernel(err) {
		return err
	}
	u.fail(err)
	return d.reschedule(srv, previous)
}

func splitRaised(altered, live []ipvs.RealServer) (raised, rest []ipvs.RealServer) {
	weights := make(map[netip.AddrPort]uint32, len(live))
	for _, rs := range live {
		weights[rs.Addr] = rs.Weight
	}
	for _, rs := range altered {
		if rs.Weight > weights[rs.Addr] {
			raised = append(raised, rs)
		} else {
			rest = append(rest, rs)
		}
	}
	return raised, rest
}
