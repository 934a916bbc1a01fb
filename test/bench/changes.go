//go:build lab

package main

import (
	"net/rpc"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/test/bench/host"
	"github.com/ipvs-proxy/ipvs-proxy/test/bench/results"
	"github.com/ipvs-proxy/ipvs-proxy/test/bench/workload"
)

const (
	// Sampling ends at either of these, so a slow peer gives one sample.
	mostSamples  = 31
	samplingTime = 5 * time.Second
	// sustainedGap makes 50 changes a second.
	sustainedGap = 20 * time.Millisecond
)

// replace replaces one endpoint of the n-th Service, so far only in memory.
func (tr *trial) replace(n int) (workload.Service, goal) {
	s := &tr.services[n%len(tr.services)]
	g := answering(*s)
	tr.replaced++
	g.removed, g.added = s.Replace(tr.replaced)
	return *s, g
}

// replaceSpread is replace for Services that lie evenly among all.
func (tr *trial) replaceSpread(count int) (changed []workload.Service, goals []goal) {
	count = min(count, len(tr.services))
	stride := len(tr.services) / count
	for i := range count {
		// The offset varies, so that every type of Service and every namespace gets its share.
		s, g := tr.replace(i*stride + i*37%stride)
		changed, goals = append(changed, s), append(goals, g)
	}
	return changed, shuffled(goals)
}

// timeWrite has the host write objects, and times them until the goals are reached.
func (tr *trial) timeWrite(method string, services []workload.Service, goals ...goal) results.Figure {
	p := tr.newProber()
	defer p.close()
	limit, began := tr.waitLimit(), time.Now()
	call := tr.send(method, services)
	took, reached := tr.awaitAll(p, goals, began, limit)
	tr.finish(tr.t, call)
	return results.Figure{Value: took.Seconds(), MoreThan: !reached}
}

// ready lets the program settle, and reports whether time is left for a phase and a change.
func (tr *trial) ready(phase time.Duration) bool {
	if !tr.hasTime(phase) {
		return false
	}
	tr.settle()
	return tr.hasTime(phase)
}

// sample records the median of several measurements, and returns it.
func (tr *trial) sample(row results.Row, measure func(i int) results.Figure) time.Duration {
	return tr.sampleUpTo(mostSamples, row, measure)
}

func (tr *trial) sampleUpTo(most int, row results.Row, measure func(i int) results.Figure) time.Duration {
	var samples []float64
	var spent float64
	for len(samples) < most && spent < samplingTime.Seconds() && tr.ready(0) {
		f := measure(len(samples))
		if f.MoreThan && len(samples) > 0 && tr.proxy.IsPeer() {
			// A peer keeps its finished samples. We must not hide a lost change so.
			break
		}
		if f.MoreThan {
			tr.record(row, f)
			return duration(f.Value)
		}
		samples, spent = append(samples, f.Value), spent+f.Value
	}
	if len(samples) == 0 {
		return 0
	}
	median := results.Median(samples)
	tr.record(row, median)
	return duration(median.Value)
}

func duration(seconds float64) time.Duration { return time.Duration(seconds * float64(time.Second)) }

// changeOne changes the i-th of a sequence of Services that is the same for every program.
func (tr *trial) changeOne(i int) results.Figure {
	const stride = 7919
	s, g := tr.replace(i * stride)
	return tr.timeWrite(host.Update, []workload.Service{s}, g)
}

func (tr *trial) measureChange() { tr.changeTime = tr.sample(results.Change, tr.changeOne) }

func (tr *trial) measureLarge() {
	if tr.proxy != results.Ours {
		tr.sample(results.Large, tr.changeOne)
		return
	}
	tr.settle()
	before, changes := tr.kernelWrites(), 0
	tr.sample(results.Large, func(i int) results.Figure {
		changes++
		return tr.changeOne(i)
	})
	if tr.settle(); changes > 0 {
		writes := tr.kernelWrites() - before
		tr.record(results.LargeWrites, results.Figure{Value: float64((writes + changes - 1) / changes)})
	}
}

// measureNew leaves its Services until the trial ends: deleting one would cost a slow peer another sync.
func (tr *trial) measureNew() {
	tr.sample(results.New, func(int) results.Figure {
		s := workload.Added(tr.added)
		tr.added++
		tr.extra = append(tr.extra, s)
		return tr.timeWrite(host.Create, []workload.Service{s}, answering(s))
	})
}

func (tr *trial) measureBurst() {
	if !tr.ready(0) {
		return
	}
	changed, goals := tr.replaceSpread(results.BurstSlices)
	defer tr.profile(results.Burst)()
	tr.record(results.Burst, tr.timeWrite(host.Update, changed, goals...))
}

// measureSustained writes on schedule, however far the program is behind. Only
// the oldest change that is not served yet is probed.
func (tr *trial) measureSustained() {
	if !tr.ready(tr.Window) {
		return
	}
	type change struct {
		goal
		written time.Time
		call    *rpc.Call
	}
	p := tr.newProber()
	defer p.close()
	defer tr.profile(results.Sustained)()
	changes := make(chan change, tr.Window/sustainedGap)
	began := time.Now()
	go func() {
		defer close(changes)
		for i := range cap(changes) {
			time.Sleep(time.Until(began.Add(time.Duration(i) * sustainedGap)))
			s, g := tr.replace(i)
			changes <- change{g, time.Now(), tr.send(host.Update, []workload.Service{s})}
		}
	}()
	// Even if the trial fails, the writer must end before the next one begins.
	defer func() {
		for open := true; open; {
			_, open = <-changes
		}
	}()

	deadline := began.Add(min(tr.Window+tr.waitLimit(), time.Until(tr.deadline)))
	var times []float64
	var calls []*rpc.Call
	var gaveUp time.Time
	for c := range changes {
		calls = append(calls, c.call)
		if gaveUp.IsZero() {
			if reached, _ := tr.await(p, c.goal, c.written, deadline); reached {
				times = append(times, time.Since(c.written).Seconds())
				continue
			}
			gaveUp = time.Now()
		}
		times = append(times, max(0, gaveUp.Sub(c.written).Seconds()))
	}
	for _, call := range calls {
		tr.finish(tr.t, call)
	}
	tr.record(results.Sustained, results.Figure{Value: results.Quantile(times, 0.99), MoreThan: !gaveUp.IsZero(), Samples: len(times)})
}
