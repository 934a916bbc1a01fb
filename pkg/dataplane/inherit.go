package dataplane

import (
	"errors"
	"net/netip"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/kernel/vip"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/model"
)

// Inheritance is what another proxy has left serving, and how to see it off.
type Inheritance struct {
	// Frontends and Bound, the addresses on the dummy interface, become ours.
	Frontends []model.Frontend
	Bound     []netip.Addr
	// BeforeSwitch runs once our state is in place, just before our rules take new connections.
	BeforeSwitch func() error
	// AfterSwitch runs once nothing depends on the other proxy, or on its record of what it made.
	AfterSwitch func()
}

// handover is the progress of an Inheritance.
type handover struct {
	Inheritance
	switched bool
	attempts int
}

// maxHandoverAttempts lets a passing error pass before traffic is taken from the other
// proxy, without letting one bad Service hold up the rest for good.
const maxHandoverAttempts = 3

// Inherit takes over from another proxy. Its nat rules go on serving until
// every Service is in place. Call it before Apply.
func (d *Dataplane) Inherit(inheritance Inheritance) {
	d.handover = &handover{Inheritance: inheritance}
	for _, frontend := range inheritance.Frontends {
		d.server(frontend).ours = true
	}
	for _, addr := range inheritance.Bound {
		d.locals.mark(vip.Local{Kind: vip.Bound, Addr: addr}, present)
	}
}

// inheriting reports whether our nat jumps are still held back.
func (d *Dataplane) inheriting() bool { return d.handover != nil && !d.handover.switched }

func (d *Dataplane) switchOver() error {
	if !d.inheriting() {
		return nil
	}
	d.handover.attempts++
	if len(d.failing) > 0 && d.handover.attempts <= maxHandoverAttempts {
		return errors.New("the previous proxy's rules stay for now, since a Service could not be programmed")
	}
	if err := d.handover.BeforeSwitch(); err != nil {
		return err
	}
	d.handover.switched = true
	return nil
}

func (d *Dataplane) finishHandover(swept bool) {
	if d.handover == nil {
		return
	}
	d.handover.attempts++
	if swept || d.handover.attempts > 2*maxHandoverAttempts {
		d.handover.AfterSwitch()
		d.handover = nil
	}
}
