//go:build lab

package main

import (
	"github.com/ipvs-proxy/ipvs-proxy/test/bench/host"
	"github.com/ipvs-proxy/ipvs-proxy/test/bench/results"
	"github.com/ipvs-proxy/ipvs-proxy/test/bench/workload"
)

// addLocal returns a new Local LoadBalancer, and the goal that its last port answers on its load-balancer IP.
func (tr *trial) addLocal(ports int) (workload.Service, goal) {
	s := workload.AddedLocal(tr.added, ports)
	tr.added++
	tr.extra = append(tr.extra, s)
	return s, goal{addr: s.LoadBalancerIP(), port: workload.Port + uint16(ports-1)}
}

func (tr *trial) timeNewLocal(int) results.Figure {
	s, g := tr.addLocal(1)
	return tr.timeWrite(host.Create, []workload.Service{s}, g)
}

// measureLocal comes late, since it leaves the node with nearly twice the virtual servers.
func (tr *trial) measureLocal() {
	tr.sample(results.Local, tr.timeNewLocal)

	const portsEach = 100
	services, goals := make([]workload.Service, results.DivertedFrontends/portsEach), make([]goal, results.DivertedFrontends/portsEach)
	for i := range services {
		services[i], goals[i] = tr.addLocal(portsEach)
	}
	if tr.timeWrite(host.Create, services, goals...).MoreThan {
		tr.t.Fatalf("%s: the diverted frontends are not all served", tr.name())
	}
	tr.sample(results.LocalAmongMany, tr.timeNewLocal)

	const mostBehind = 7
	tr.sampleUpTo(mostBehind, results.BehindLocal, func(i int) results.Figure {
		s, _ := tr.addLocal(1)
		tr.call(tr.t, host.Create, []workload.Service{s})
		return tr.changeOne(mostSamples + i)
	})
}
