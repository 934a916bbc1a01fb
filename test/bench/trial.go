//go:build lab

package main

import (
	"fmt"
	"net"
	"path/filepath"
	"slices"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/test/bench/host"
	"github.com/ipvs-proxy/ipvs-proxy/test/bench/results"
	"github.com/ipvs-proxy/ipvs-proxy/test/bench/workload"
	"github.com/ipvs-proxy/ipvs-proxy/test/lab"
)

// trial is one program at one size, on a node that has seen no other.
type trial struct {
	*bench
	t     lab.T
	proxy results.Proxy
	size  int

	// node runs the program. Its client pod sends the probes, and its first pod
	// is every endpoint.
	node    *lab.Node
	process *lab.Process
	log     []byte

	// deadline ends the program's budget.
	deadline time.Time
	// changeTime is what one change took. No wait is begun with less time left.
	changeTime time.Duration
	coldTime   time.Duration
	// extra are the Services that the trial added.
	extra      []workload.Service
	peakMemory float64
}

// step measures a row.
type step struct {
	row     results.Row
	measure func(*trial)
	// applies says which programs it is for.
	applies func(results.Proxy) bool
}

func everyProgram(results.Proxy) bool { return true }
func proxies(p results.Proxy) bool    { return p != results.Floor }
func oursAlone(p results.Proxy) bool  { return p == results.Ours }

// steps are in the order in which a slow peer's budget is best spent.
var steps = []step{
	{results.Change, (*trial).measureChange, everyProgram},
	{results.Large, (*trial).measureLarge, everyProgram},
	// After the burst, a node is not idle until its old endpoints have drained.
	{results.Idle, (*trial).measureIdle, proxies},
	{results.Burst, (*trial).measureBurst, everyProgram},
	{results.New, (*trial).measureNew, everyProgram},
	{results.Restart, (*trial).measureRestart, proxies},
	{results.Sustained, (*trial).measureSustained, everyProgram},
	{results.Memory, (*trial).measureMemory, proxies},
	{results.Local, (*trial).measureLocal, oursAlone},
	{results.Cleanup, (*trial).measureCleanup, proxies},
}

func (tr *trial) name() string {
	switch tr.size {
	case results.LargeSize:
		return string(tr.proxy) + "-large"
	case results.SlowPodSize:
		return string(tr.proxy) + "-slow-pod"
	}
	return fmt.Sprint(tr.proxy, "-", tr.size)
}

func (tr *trial) wants(row results.Row) bool {
	return slices.Contains(tr.RowsAt(tr.size), row) && (!tr.proxy.IsPeer() || slices.Contains(tr.PeerRows, row))
}

func (tr *trial) steps() []step {
	return slices.DeleteFunc(slices.Clone(steps), func(s step) bool {
		return !tr.wants(s.row) || !s.applies(tr.proxy)
	})
}

// announce enters every row as not reached, until it is measured.
func (tr *trial) announce(t lab.T) {
	var rows []results.Row
	if tr.wants(results.Cold) {
		rows = append(rows, results.Cold)
	}
	for _, s := range tr.steps() {
		rows = append(rows, s.row)
	}
	for _, row := range rows {
		tr.results.Put(results.Figure{Proxy: tr.proxy, Size: tr.size, Row: row, NotReached: true})
	}
	tr.saveResults(t)
}

func (tr *trial) run(t lab.T) {
	tr.t = t
	tr.buildNodes()
	// Deferred, this comes before the lab's own clean-ups.
	defer tr.end()
	tr.deadline = time.Now().Add(min(tr.Budget.For(tr.proxy, tr.size), tr.totalLeft()))
	if !tr.measureCold() {
		return
	}
	for _, s := range tr.steps() {
		reserve := tr.reserveDuring(s.row)
		tr.deadline = tr.deadline.Add(-reserve)
		s.measure(tr)
		tr.deadline = tr.deadline.Add(reserve)
	}
}

// reserveDuring keeps time for a peer's restart, which a target needs, from the rows that none needs.
func (tr *trial) reserveDuring(row results.Row) time.Duration {
	spare := row == results.New || row == results.Idle && tr.proxy != results.IPVS
	if !spare || !tr.proxy.IsPeer() || !tr.wants(results.Restart) {
		return 0
	}
	return min(tr.coldTime, tr.WaitLimit.For(tr.proxy, tr.size))
}

func (tr *trial) buildNodes() {
	c := lab.NewCluster(tr.t, lab.ClusterOptions{})
	tr.node = c.A
	tr.lastNode = new(tr.node.Witness(tr.t))
	tr.releaseQuickly()

	backend := tr.node.Pods[0]
	endpoints := &net.IPNet{IP: workload.EndpointRange.Addr().AsSlice(), Mask: net.CIDRMask(workload.EndpointRange.Bits(), 32)}
	const loopback = 1
	check(tr.t, backend.Netlink.RouteAdd(&netlink.Route{
		Dst: endpoints, Type: unix.RTN_LOCAL, Table: unix.RT_TABLE_LOCAL, Scope: netlink.SCOPE_HOST, LinkIndex: loopback,
	}), "giving the backend every endpoint's address")
	check(tr.t, tr.node.Netlink.RouteAdd(&netlink.Route{Dst: endpoints, Gw: backend.Addrs[lab.IPv4].AsSlice()}), "routing to the backend")
	tr.listen(backend, workload.TargetPort)

	// This also fills the neighbour tables.
	p := tr.newProber()
	defer p.close()
	if _, answered := p.probe(tr.services[0].Endpoints[0], workload.TargetPort, lab.Patience); !answered {
		tr.t.Fatalf("the backend does not answer, even without a proxy")
	}
}

// releaseQuickly keeps a killed proxy's connections from holding on to the namespace.
func (tr *trial) releaseQuickly() {
	tr.node.SetSysctl(tr.t, "net.ipv4.tcp_orphan_retries", "1")
	tr.node.SetSysctl(tr.t, "net.ipv4.tcp_fin_timeout", "1")
}

// end leaves the objects as the next program should find them.
func (tr *trial) end() {
	tr.stop()
	tr.keep("log", tr.log)
	tr.call(tr.t, host.Delete, tr.extra)
}

// keep saves a file about this trial on the host.
func (tr *trial) keep(suffix string, content []byte) {
	tr.call(tr.t, host.Save, host.File{Path: filepath.Join(tr.Out, tr.name()+"."+suffix), Content: content})
}

func (tr *trial) record(row results.Row, f results.Figure) {
	f.Proxy, f.Size, f.Row = tr.proxy, tr.size, row
	tr.results.Put(f)
	tr.logf("%-17s %-13s %s", tr.name(), row, &f)
	tr.saveResults(tr.t)
}

func (tr *trial) totalLeft() time.Duration { return tr.Total - time.Since(tr.began) }

// waitLimit is the time that the next wait may take.
func (tr *trial) waitLimit() time.Duration {
	return min(tr.WaitLimit.For(tr.proxy, tr.size), time.Until(tr.deadline))
}

// hasTime reports whether the budget has room for a phase and one change.
func (tr *trial) hasTime(phase time.Duration) bool {
	return time.Until(tr.deadline) > phase+tr.changeTime
}
