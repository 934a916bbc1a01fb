//go:build lab

// Command chaos counts the connections that a proxy loses while pods are
// replaced, the proxy is killed and the API server restarts. Run it with make chaos.
package main

import (
	"math/rand/v2"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/test/lab"
)

const (
	leastHeld    = 1000
	replacements = 200
	kills        = 30
	apiRestarts  = 3
	serviceCount = 10
	// pace is the mean time between replacements.
	pace = 500 * time.Millisecond
	// With more pods terminating than this, the rollout waits, as long as it
	// keeps to slowestPace. Otherwise kills would outrun an emulated proxy's start.
	mostTerminating = 25
	slowestPace     = 900 * time.Millisecond
)

func main() { lab.Run(run) }

func run(t lab.T) {
	lab.AllowManyFiles(t)
	c := lab.NewCluster(t, lab.ClusterOptions{})
	r := newRollout(t, c)
	c.StartProxies(t, lab.ProxyOptions{})
	paths := r.paths()
	r.load = lab.StartLoad(t, paths, leastHeld/len(paths)+1)

	started := time.Now()
	var killed, restarted int
	// The seed is fixed, so that every proxy meets the same schedule.
	random := rand.New(rand.NewPCG(1, 1))
	for done := 1; done <= replacements; done++ {
		next := time.Now().Add(pace/2 + time.Duration(random.Int64N(int64(pace))))
		r.replace(t, done%serviceCount)
		if killed < done*kills/replacements {
			// The delay spreads the kills over the sync that the replacement causes.
			time.Sleep(time.Duration(random.IntN(100)) * time.Millisecond)
			proxy := c.Nodes()[killed%2].Proxy()
			proxy.Kill(t)
			proxy.Restart(t)
			killed++
		}
		if restarted < min(done*(apiRestarts+1)/replacements, apiRestarts) {
			lab.RestartAPIServer(t)
			restarted++
		}
		r.retire(t)
		if done%50 == 0 {
			t.Logf("%4.0f s: %d replacements, %d kills, %d API server restarts, %d pods terminating",
				time.Since(started).Seconds(), done, killed, restarted, r.terminating())
		}
		time.Sleep(time.Until(next))
		for r.terminating() > mostTerminating && time.Since(started) < time.Duration(done)*slowestPace {
			time.Sleep(pace)
			r.retire(t)
		}
	}
	r.finish(t)
	tally := r.load.Stop()

	t.Logf("%s: %d rolling replacements, %d kills of the proxy and %d restarts of the API server in %.0f s",
		lab.Tested(), replacements, killed, restarted, time.Since(started).Seconds())
	t.Logf("%s: %v\n%s", lab.Tested(), tally, tally.Examples())
	if lab.Tested() == lab.Ours && (len(tally.Broken)+len(tally.Failed) > 0 || tally.FewestOpen < leastHeld) {
		t.Errorf("want none broken, none failed, and %d open throughout", leastHeld)
	}
}
