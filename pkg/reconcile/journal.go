package reconcile

import (
	"k8s.io/klog/v2"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/firewall"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/model"
)

// Observer hears of what is done to the kernel.
type Observer interface {
	// Wrote reports a write. A repair undoes a change by another program.
	Wrote(kind model.Kind, repair bool)
	RulesFailed()
	// Ended reports connections that we have ended. Any goroutine may call it.
	Ended(connections int, reason model.EndReason)
}

// journal logs what is done, and tells the Observer.
type journal struct {
	observer Observer
	family   model.Family
	// repairs counts those of the present pass.
	repairs int
}

// loggedRepairs bounds the log lines of one pass, since a wipe can mean a million repairs.
const loggedRepairs = 20

// wrote builds the description only if it is needed.
func (j *journal) wrote(kind model.Kind, repair bool, describe func() string) {
	j.observer.Wrote(kind, repair)
	if repair {
		j.repairs++
	}
	if repair && j.repairs <= loggedRepairs {
		klog.InfoS("Repaired a change by another program", "family", j.family, "kind", kind, "by", describe())
	} else if log := klog.V(4); log.Enabled() {
		log.InfoS("Wrote to the kernel", "family", j.family, "change", describe())
	}
}

func (j *journal) changed(changes []firewall.Change) {
	for _, c := range changes {
		j.wrote(c.Kind, c.Repair, func() string { return c.What })
	}
}

func (j *journal) endPass() {
	if j.repairs > loggedRepairs {
		klog.InfoS("Repaired more changes by another program", "family", j.family, "count", j.repairs-loggedRepairs)
	}
	j.repairs = 0
}

// ended may be called from any goroutine.
func (j *journal) ended(service model.ServiceName, at model.Frontend, connections int, reason model.EndReason) {
	klog.InfoS("Ended connections", "service", service, "frontend", at, "connections", connections, "reason", reason)
	j.observer.Ended(connections, reason)
}
