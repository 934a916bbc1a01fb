//go:build lab

package main

import (
	"fmt"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"

	"github.com/ipvs-proxy/ipvs-proxy/test/lab"
)

// edited is a Service that loses its frontends in each way that there is, and gets them
// back. New connections may fail meanwhile, so it has only those that were open at the start.
type edited struct {
	*lab.Service
	endpoints []lab.Endpoint
	options   []lab.Option
	conns     []*lab.Conn
	edits     int
	broken    []error
}

func newEdited(t lab.T, c *lab.Cluster, policy lab.Option) *edited {
	e := &edited{
		endpoints: lab.Ready(c.A.Pods[0], c.B.Pods[0]),
		options:   []lab.Option{lab.LoadBalancerOn(lab.NewExternalAddrs()), lab.Ports(lab.Port(lab.TCP, lab.ServicePort, lab.TargetPort)), policy},
	}
	e.Service = lab.CreateService(t, e.endpoints, e.options...)
	clusterIPs, nodePort := e.Spec.ClusterIPs, e.Spec.Ports[0].NodePort
	e.options = append(e.options, func(s *corev1.Service) {
		s.Spec.ClusterIP, s.Spec.ClusterIPs, s.Spec.Ports[0].NodePort = clusterIPs[0], clusterIPs, nodePort
	})
	return e
}

func (e *edited) connect(t lab.T, c *lab.Cluster) {
	for _, n := range c.Nodes() {
		for _, path := range c.Paths(n, slices.Concat(e.ClusterIP(), e.NodePort(n), e.LoadBalancerIP())) {
			e.conns = append(e.conns, path.Client.Connect(t, path.To))
		}
	}
}

// edit first uses each connection, which has then lived with the previous edit for a while.
func (e *edited) edit(t lab.T) {
	e.use()
	restore := func() { e.Update(t, e.options...) }
	steps := []func(){
		func() { e.Update(t, func(s *corev1.Service) { s.Status.LoadBalancer.Ingress = nil }) }, restore,
		func() { e.Update(t, func(s *corev1.Service) { s.Spec.Ports[0].Port++ }) }, restore,
		func() { e.Update(t, asClusterIP) }, restore,
		func() { e.Delete(t) }, func() { e.Service = lab.CreateService(t, e.endpoints, e.options...) },
	}
	steps[e.edits%len(steps)]()
	e.edits++
}

func asClusterIP(s *corev1.Service) {
	s.Spec.Type, s.Spec.ExternalTrafficPolicy, s.Spec.HealthCheckNodePort, s.Spec.Ports[0].NodePort = corev1.ServiceTypeClusterIP, "", 0, 0
	s.Spec.AllocateLoadBalancerNodePorts, s.Status.LoadBalancer.Ingress = nil, nil
}

func (e *edited) use() {
	var wg sync.WaitGroup
	outcomes := make([]error, len(e.conns))
	for i, conn := range e.conns {
		wg.Go(func() { outcomes[i] = conn.Use() })
	}
	wg.Wait()
	for i, err := range slices.Backward(outcomes) {
		if err != nil {
			e.broken = append(e.broken, fmt.Errorf("after %d edits of its Service: %w", e.edits, err))
			e.conns = slices.Delete(e.conns, i, i+1)
		}
	}
}
