//go:build lab

package main

import (
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/test/bench/host"
	"github.com/ipvs-proxy/ipvs-proxy/test/bench/results"
)

// restartChanges is more than one, so that no proxy is lucky in its order of work.
const restartChanges = 10

// timeStart starts the program, and times it until the goals are reached.
func (tr *trial) timeStart(row results.Row, goals []goal, limit time.Duration) results.Figure {
	p := tr.newProber()
	defer p.close()
	began := tr.start()
	defer tr.profile(row)()
	took, reached := tr.awaitAll(p, goals, began, limit)
	return results.Figure{Value: took.Seconds(), MoreThan: !reached}
}

// measureCold reports whether every Service came to answer, and the start then ended.
func (tr *trial) measureCold() bool {
	goals := make([]goal, len(tr.services))
	for i, s := range tr.services {
		goals[i] = answering(s)
	}
	f := tr.timeStart(results.Cold, shuffled(goals), min(tr.StartLimit.For(tr.proxy, tr.size), time.Until(tr.deadline)))
	if tr.wants(results.Cold) {
		tr.record(results.Cold, f)
	} else {
		f.Row = results.Cold
		tr.logf("%-17s %-13s %s", tr.name(), "(start)", &f)
	}
	if f.MoreThan {
		return false
	}
	tr.coldTime = duration(f.Value)
	tr.notePeakMemory()
	tr.logf("%-17s %-13s %.0f MiB", tr.name(), "(peak so far)", tr.peakMemory/(1<<20))
	tr.checkPeriods()
	tr.profileHeap()
	return tr.awaitFirstSync()
}

func (tr *trial) measureRestart() {
	// A program that is killed in mid-sync would have more to do afterwards.
	if !tr.ready(0) {
		return
	}
	tr.stop()
	changed, goals := tr.replaceSpread(restartChanges)
	tr.call(tr.t, host.Update, changed)
	f := tr.timeStart(results.Restart, goals, tr.waitLimit())
	tr.record(results.Restart, f)
	if f.MoreThan {
		// It serves no change until it has started.
		tr.deadline = time.Now()
	}
}

func (tr *trial) measureIdle() {
	if !tr.ready(tr.Window) {
		return
	}
	// A periodic sync may be timed from the end of the last one. A window that began
	// right then would end just before it.
	time.Sleep(tr.Window / 6)
	defer tr.profile(results.Idle)()
	before, began := cpuTime(tr.process.PID()), time.Now()
	time.Sleep(tr.Window)
	tr.mustRun()
	used := cpuTime(tr.process.PID()) - before
	tr.record(results.Idle, results.Figure{Value: used.Seconds() / time.Since(began).Seconds()})
}

func (tr *trial) measureMemory() {
	tr.mustRun()
	tr.notePeakMemory()
	tr.record(results.Memory, results.Figure{Value: tr.peakMemory})
}

// measureCleanup runs even when the budget is spent: the tables must go anyway.
func (tr *trial) measureCleanup() {
	limit := min(tr.WaitLimit.For(tr.proxy, tr.size), tr.totalLeft())
	if limit <= 0 {
		return
	}
	tr.stop()
	program, _ := tr.commandLine()
	cmd := tr.node.Command(program, "--cleanup")
	began := time.Now()
	tr.process = tr.node.Start(tr.t, cmd)
	for !tr.process.Exited() && time.Since(began) < limit {
		time.Sleep(tick)
	}
	f := results.Figure{Value: time.Since(began).Seconds(), MoreThan: !tr.process.Exited()}
	if !f.MoreThan {
		// kube-proxy also fails over things that were never there, so packets decide.
		if status := tr.process.Wait(tr.t); status != 0 {
			tr.logf("%s: --cleanup exited with status %d", tr.name(), status)
		}
		p := tr.newProber()
		defer p.close()
		if p.reached(answering(tr.services[len(tr.services)-1]), 10*tick) {
			tr.t.Fatalf("%s: a Service still answers after --cleanup", tr.name())
		}
	}
	tr.record(results.Cleanup, f)
}
