package iptables

import (
	"fmt"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/firewall"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/kernel/xtables"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/model"
)

// Writing a divert runs iptables-restore and iptables-save, which take seconds once there
// are thousands. So it is done beside the caller, one write at a time.

// backgroundWrite has the kernel's Rules to itself until it is collected.
type backgroundWrite struct {
	task    firewall.Task
	began   time.Time
	changed map[model.Frontend]model.Views
	// These are the task's until it has ended.
	outcome xtables.Outcome
	err     error
}

// patience is how long Enforce leaves the rules to a background write. Then it waits for it, so that one which hangs shows as a
// stuck loop. That also helps one which is starved: iptables-nft starts again whenever anyone commits to nftables, as we do for other changes.
const patience = 10 * time.Second

// Detach lets later writes of diverts go on in the background, with the outcome firewall.ErrPending.
func (f *Firewall) Detach(start firewall.StartTask) { f.start = start }

func (f *Firewall) startWriting(changed map[model.Frontend]model.Views) {
	w, rules, chains := &backgroundWrite{began: time.Now(), changed: changed}, f.kernel.Rules, f.chainsWith(changed)
	w.task = f.start(func() { w.outcome, w.err = rules.Ensure(chains()) })
	f.background = w
}

// Busy implements firewall.Firewall.
func (f *Firewall) Busy() bool { return f.background != nil && !f.background.task.Ended() }

// Collect implements firewall.Firewall.
func (f *Firewall) Collect() error {
	w := f.background
	if w == nil {
		return nil
	}
	w.task.Wait()
	f.background = nil
	if w.err != nil {
		f.enforced, f.divertsFail = false, true
		return fmt.Errorf("%w with iptables: %w", firewall.ErrRules, w.err)
	}
	f.recordDiverts(w.changed)
	if w.outcome.Wrote {
		f.untold = append(f.untold, rulesChange(w.outcome.Repaired))
	}
	return nil
}
