// Package health answers probes: those of the proxy itself, and those that
// load balancers send to a Service's healthCheckNodePort.
package health

import (
	"slices"
	"sync"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/internal/abandoned"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/metrics"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/model"
)

// minStuckAfter keeps a short sync period from making an honest, long step
// look like a stuck loop.
const minStuckAfter = 10 * time.Second

// Monitor judges whether the proxy keeps up with the cluster. It is safe for
// concurrent use, and no method waits for I/O.
type Monitor struct {
	families   []model.Family
	staleAfter time.Duration
	stuckAfter time.Duration

	mu           sync.Mutex
	lastSynced   [2]time.Time
	waitingSince [2]time.Time // Zero while no change waits.
	busySince    time.Time    // Zero while the loop is idle.
	nodeEligible bool
	nodeMissing  bool
}

// NewMonitor returns a monitor of the given families. It starts healthy, with
// a node that is not eligible for traffic.
func NewMonitor(syncPeriod time.Duration, families []model.Family) *Monitor {
	return &Monitor{
		families:   slices.Clone(families),
		staleAfter: 2 * syncPeriod,
		stuckAfter: max(2*syncPeriod, minStuckAfter),
	}
}

// Queued records that a change was received. The proxy turns unhealthy when
// the oldest such change has waited for two sync periods.
func (m *Monitor) Queued(family model.Family) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.waitingSince[family].IsZero() {
		m.waitingSince[family] = time.Now()
	}
}

// Synced records a successful sync, which ends the wait of all changes so far.
func (m *Monitor) Synced(family model.Family) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.lastSynced[family] = time.Now()
	m.waitingSince[family] = time.Time{}
}

// SetNodeEligible says whether load balancers should send traffic to this node.
func (m *Monitor) SetNodeEligible(eligible bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.nodeEligible = eligible
}

// SetNodeMissing says whether the cluster lacks a Node of the proxy's name.
func (m *Monitor) SetNodeMissing(missing bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.nodeMissing = missing
	metrics.SetNodeMissing(missing)
}

// Busy marks the start of one step of the sync loop. A step that outlasts both
// two sync periods and 10 seconds makes the proxy unhealthy.
func (m *Monitor) Busy() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.busySince = time.Now()
}

// Idle marks the end of the step that Busy began.
func (m *Monitor) Idle() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.busySince = time.Time{}
}

// Healthy reports whether the proxy keeps up, whatever the node's eligibility.
func (m *Monitor) Healthy() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.healthy(time.Now())
}

// State is all that the probes judge, at one moment.
type State struct {
	Healthy bool
	// Ready says that the proxy is healthy, has its Node, and has synced every family once.
	// A Service that fails alone does not fail a sync, so it cannot hold up a rollout.
	Ready                     bool
	NodeEligible, NodeMissing bool
	// KernelHangs says that so many calls hang that no more are made. The proxy is then unhealthy.
	KernelHangs bool
}

// State returns the present state.
func (m *Monitor) State() State {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.state(time.Now())
}

// state needs m.mu held.
func (m *Monitor) state(now time.Time) State {
	healthy := m.healthy(now)
	unsynced := slices.ContainsFunc(m.families, func(family model.Family) bool { return m.lastSynced[family].IsZero() })
	return State{
		Healthy: healthy, Ready: healthy && !unsynced && !m.nodeMissing,
		NodeEligible: m.nodeEligible, NodeMissing: m.nodeMissing, KernelHangs: abandoned.AnyAtLimit(),
	}
}

// healthy needs m.mu held.
func (m *Monitor) healthy(now time.Time) bool {
	for _, family := range m.families {
		if !m.familyHealthy(family, now) {
			return false
		}
	}
	return true
}

// familyHealthy needs m.mu held. One loop and one kernel serve both families,
// so a stuck loop or a kernel that hangs fails both.
func (m *Monitor) familyHealthy(family model.Family, now time.Time) bool {
	stuck := abandoned.AnyAtLimit() || !m.busySince.IsZero() && now.Sub(m.busySince) > m.stuckAfter
	waiting := m.waitingSince[family]
	return !stuck && (waiting.IsZero() || now.Sub(waiting) < m.staleAfter)
}
