package iptables

import (
	"github.com/ipvs-proxy/ipvs-proxy/pkg/firewall"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/kernel/xtables"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/model"
)

// Writing a divert runs iptables-restore and iptables-save, which take seconds once there
// are thousands. So it is done beside the caller, one write at a time.

// backgroundWrite has the kernel's Rules to itself until it is collected.
type backgroundWrite struct {
	task    firewall.Task
	changed map[model.Frontend]model.Views
	// These are the task's until it has ended.
	outcome xtables.Outcome
	err     error
}

// Detach lets later writes of diverts go on in the background, with the outcome firewall.ErrPending.
func (f *Firewall) Detach(start firewall.StartTask) { f.start = start }

func (f *Firewall) startWriting(changed map[model.Frontend]model.Views) {
	w, rules, chains := &backgroundWrite{changed: changed}, f.kernel.Rules, f.chainsWith(changed)
	w.task = f.start(func() { w.outcome, w.err = rules.Ensure(chains()) })
	f.background = w
}

// Busy implements firewall.Firewall.
func (f *Firewall) Busy() bool {
	if f.background != nil && f.background.task.Ended() {
		f.collect()
	}
	return f.background != nil
}

// collect waits for the background write, if there is one. After a failure the next write is not detached, and so reports the cause.
func (f *Firewall) collect() {
	w := f.background
	if w == nil {
		return
	}
	w.task.Wait()
	if f.background, f.enforced = nil, f.enforced && w.err == nil; w.err != nil {
		return
	}
	f.recordDiverts(w.changed)
	if w.outcome.Wrote {
		f.untold = append(f.untold, rulesChange(w.outcome.Repaired))
	}
}
