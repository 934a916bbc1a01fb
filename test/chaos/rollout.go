//go:build lab

package main

import (
	"fmt"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/test/lab"
)

// drainTime is how long clients go on using a pod that gets no new connections.
const drainTime = 2 * time.Second

// rollout replaces the pods of some Services as a Deployment would.
type rollout struct {
	cluster  *lab.Cluster
	load     *lab.Load
	services []*service
	// births numbers all pods that ever were, by address, the oldest lowest.
	births map[netip.Addr]int
	// followed reports whether a node has stopped choosing the pod that was last replaced.
	followed func(*lab.Node) bool
}

type service struct {
	*lab.Service
	// pods are oldest first. Each node has one that is ready.
	pods []*pod
	// balancers has each node's virtual servers, once it has one for each frontend.
	balancers map[*lab.Node]lab.Frontends
}

type pod struct {
	*lab.Host
	state lab.State
	// stubborn pods have clients that stay until the end of the run.
	stubborn bool
	// bypassed is when both nodes were seen to send it no new connections.
	bypassed time.Time
	closing  bool
	unused   atomic.Bool
}

func newRollout(t lab.T, c *lab.Cluster) *rollout {
	r := &rollout{cluster: c, births: map[netip.Addr]int{}}
	for i := range serviceCount {
		options := []lab.Option{lab.LoadBalancer, lab.Ports(lab.Port(lab.TCP, lab.ServicePort, lab.TargetPort))}
		if i%2 == 1 {
			options = append(options, lab.ExternalLocal)
		}
		s := &service{Service: lab.CreateService(t, nil, options...), pods: []*pod{r.newPod(t, c.A), r.newPod(t, c.B)}, balancers: map[*lab.Node]lab.Frontends{}}
		s.pods[i/2%2].stubborn = true
		s.publish(t)
		r.services = append(r.services, s)
	}
	return r
}

func (r *rollout) newPod(t lab.T, n *lab.Node) *pod {
	birth := len(r.births) / len(lab.Families)
	p := &pod{Host: n.AddPod(t, fmt.Sprint("pod-", birth))}
	for _, addr := range p.Addrs {
		r.births[addr] = birth
	}
	return p
}

func (s *service) frontends(n *lab.Node) lab.Frontends {
	return slices.Concat(s.ClusterIP(), s.NodePort(n), s.LoadBalancerIP())
}

func (s *service) publish(t lab.T) {
	var endpoints []lab.Endpoint
	for _, p := range s.pods {
		endpoints = append(endpoints, lab.Endpoint{Host: p.Host, State: p.state})
	}
	s.SetEndpoints(t, endpoints...)
}

func (r *rollout) paths() (paths []lab.Path) {
	for _, s := range r.services {
		for _, n := range r.cluster.Nodes() {
			paths = append(paths, r.cluster.Paths(n, s.frontends(n))...)
		}
	}
	return paths
}

// replace readies a new pod, and then marks the Service's oldest ready one as terminating.
func (r *rollout) replace(t lab.T, index int) {
	s := r.services[index]
	old := s.pods[slices.IndexFunc(s.pods, func(p *pod) bool { return p.state == lab.StateReady })]
	s.pods = append(s.pods, r.newPod(t, old.Node))
	s.publish(t)
	old.state = lab.StateTerminating
	s.publish(t)
	r.followed = func(n *lab.Node) bool { return r.isBypassed(t, s, old, n) }
}

// awaitNode waits for a node to follow the latest replacement, and reports whether it did in time.
func (r *rollout) awaitNode(t lab.T, n *lab.Node) bool {
	for deadline := time.Now().Add(catchUpLimit); !r.followed(n); time.Sleep(pace) {
		if time.Now().After(deadline) {
			return false
		}
		r.retire(t)
	}
	return true
}

// retire takes each terminating pod a step towards its end. A pod serves until
// the nodes have stopped choosing it, as with a long enough preStop hook: no
// proxy can follow the API while one of the two is down.
func (r *rollout) retire(t lab.T) {
	for _, s := range r.services {
		for _, p := range slices.Clone(s.pods) {
			switch {
			case p.state != lab.StateTerminating || p.stubborn:
			case p.bypassed.IsZero():
				if r.isBypassed(t, s, p, r.cluster.Nodes()...) {
					p.bypassed = time.Now()
				}
			case !p.closing && time.Since(p.bypassed) > drainTime:
				p.closing = true
				go func() {
					r.load.Reconnect(p.Host)
					p.unused.Store(true)
				}()
			case p.unused.Load():
				p.unplug(t)
				s.pods = slices.DeleteFunc(s.pods, func(other *pod) bool { return other == p })
				s.publish(t)
			}
		}
	}
}

// isBypassed looks for older pods too: a node that lags may not have heard of this one yet.
func (r *rollout) isBypassed(t lab.T, s *service, p *pod, nodes ...*lab.Node) bool {
	for _, n := range nodes {
		if len(s.balancers[n]) < len(s.frontends(n)) {
			if s.balancers[n] = n.Balancers(t, s.Service); len(s.balancers[n]) < len(s.frontends(n)) {
				return false
			}
		}
		for _, f := range s.balancers[n] {
			serving := false
			for at, server := range n.LookUpServer(t, f).RealServers {
				if server.Weight > 0 && r.births[at.Addr()] <= r.births[p.Addrs[lab.IPv4]] {
					return false
				}
				serving = serving || server.Weight > 0
			}
			if !serving {
				return false
			}
		}
	}
	return true
}

// unplug makes any later packet to the pod a loss.
func (p *pod) unplug(t lab.T) {
	link, err := p.Netlink.LinkByName("eth0")
	if err == nil {
		err = p.Netlink.LinkSetDown(link)
	}
	if err != nil {
		t.Fatalf("unplugging %s: %v", p, err)
	}
}

func (r *rollout) terminating() (count int) {
	for _, s := range r.services {
		count += len(s.pods) - len(r.cluster.Nodes())
	}
	return count
}

// finish lets the remaining old pods go.
func (r *rollout) finish(t lab.T) {
	for _, s := range r.services {
		for _, p := range s.pods {
			p.stubborn = false
		}
	}
	for deadline := time.Now().Add(2 * lab.Patience); r.terminating() > 0; time.Sleep(pace) {
		if time.Now().After(deadline) {
			t.Logf("the nodes still choose, or clients still use, %d terminating pods", r.terminating())
			if lab.Tested() == lab.Ours {
				t.Errorf("want every replacement finished")
			}
			return
		}
		r.retire(t)
	}
}
