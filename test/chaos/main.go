//go:build lab

// Command chaos counts the connections that a proxy loses while pods are replaced,
// Services are edited, the proxy is killed and the API server restarts. Run it with make chaos.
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
	// An edit takes a frontend from one Service or gives it back, and changes the scheduler of another.
	replacementsPerEdit = 5
	// pace is the mean time between replacements.
	pace = 300 * time.Millisecond
	// Kills would outrun an emulated proxy's start, and nothing would ever change.
	// So most wait this long for the node to catch up. The rest may hit a start.
	catchUpLimit    = 15 * time.Second
	hastyKillsOneIn = 5
)

func main() { lab.Run(run) }

func run(t lab.T) {
	lab.AllowManyFiles(t)
	c := lab.NewCluster(t, lab.ClusterOptions{})
	r := newRollout(t, c)
	underEdit := []*edited{newEdited(t, c, lab.ExternalCluster), newEdited(t, c, lab.ExternalLocal)}
	c.StartProxies(t, lab.ProxyOptions{})
	for _, e := range underEdit {
		e.connect(t, c)
	}
	paths := r.paths()
	r.load = lab.StartLoad(t, paths, leastHeld/len(paths)+1)

	started := time.Now()
	var killed, restarted, behind int
	// The seed is fixed, so that every proxy meets the same schedule.
	random := rand.New(rand.NewPCG(1, 1))
	for done := 1; done <= replacements; done++ {
		next := time.Now().Add(pace/2 + time.Duration(random.Int64N(int64(pace))))
		victim, kill := c.Nodes()[killed%2], killed < done*kills/replacements
		if kill && (killed+1)%hastyKillsOneIn != 0 && !r.awaitNode(t, victim) {
			behind++
		}
		r.replace(t, done%serviceCount)
		if done%replacementsPerEdit == 0 {
			turn := done / replacementsPerEdit
			underEdit[turn%len(underEdit)].edit(t)
			r.services[turn%serviceCount].Update(t, lab.Annotated("scheduler="+[]string{"lc", "rr"}[turn/serviceCount%2]))
		}
		if kill {
			// The delay spreads the kills over the sync that the replacement causes.
			time.Sleep(time.Duration(random.IntN(100)) * time.Millisecond)
			proxy := victim.Proxy()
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
	}
	r.finish(t)
	tally := r.load.Stop()
	for _, e := range underEdit {
		e.use()
		tally.Broken = append(tally.Broken, e.broken...)
		t.Logf("%s: %d of %d connections to a Service lived through %d edits", lab.Tested(), len(e.conns), len(e.conns)+len(e.broken), e.edits)
	}

	t.Logf("%s: %d rolling replacements, %d kills of the proxy and %d restarts of the API server in %.0f s",
		lab.Tested(), replacements, killed, restarted, time.Since(started).Seconds())
	t.Logf("%s: before %d of the kills, the node had not caught up within %v", lab.Tested(), behind, catchUpLimit)
	t.Logf("%s: %v\n%s", lab.Tested(), tally, tally.Examples())
	if lab.Tested() == lab.Ours && (len(tally.Broken)+len(tally.Failed) > 0 || tally.FewestOpen < leastHeld) {
		t.Errorf("want none broken, none failed, and %d open throughout", leastHeld)
	}
}
