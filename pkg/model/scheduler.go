package model

import "strings"

// Scheduler is the kernel's name for a way to pick a real server.
type Scheduler string

// Schedulers returns those that Linux ships.
func Schedulers() []Scheduler {
	return []Scheduler{"rr", "wrr", "lc", "wlc", "sed", "nq", "sh", "dh", "mh", "fo", "ovf", "lblc", "lblcr", "twos"}
}

// Module returns the name of the kernel module that has the scheduler.
func (s Scheduler) Module() string { return "ip_vs_" + string(s) }

// JoinSchedulers lists schedulers for a message.
func JoinSchedulers(schedulers []Scheduler) string {
	names := make([]string, len(schedulers))
	for i, s := range schedulers {
		names[i] = string(s)
	}
	return strings.Join(names, ", ")
}
