//go:build lab

package e2e

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/ipvs-proxy/ipvs-proxy/test/lab"
)

func overTCP(s *corev1.Service) { lab.Ports(lab.Port(lab.TCP, lab.ServicePort, lab.TargetPort))(s) }

func internalCluster(s *corev1.Service) {
	s.Spec.InternalTrafficPolicy = new(corev1.ServiceInternalTrafficPolicyCluster)
}

// connectAll opens a connection from a pod, the node and outside to each frontend on node A.
func connectAll(t *testing.T, c *lab.Cluster, frontends lab.Frontends) (conns []*lab.Conn) {
	t.Helper()
	for _, path := range c.Paths(c.A, frontends) {
		conns = append(conns, path.Client.Connect(t, path.To))
	}
	return conns
}

// allReach wants new connections from a pod, the node and outside to reach one pod alone.
func allReach(c *lab.Cluster, frontends lab.Frontends, pod *lab.Host) []lab.Check {
	return fromEverywhere(c, func(from lab.Check) lab.Check { return from.To(frontends).Reaches(pod).Probes(2) })
}

func realServerOf(pod *lab.Host, f lab.Frontend) netip.AddrPort {
	return netip.AddrPortFrom(pod.Addrs[f.Family()], lab.TargetPort)
}

func expectScheduler(t *testing.T, n *lab.Node, frontends lab.Frontends, scheduler string) {
	t.Helper()
	lab.Eventually(t, func() error {
		for _, f := range frontends {
			if got := n.LookUpServer(t, f); got.Scheduler != scheduler || len(got.RealServers) == 0 {
				return fmt.Errorf("%s is %+v, want real servers and the scheduler %s", f, got, scheduler)
			}
		}
		return nil
	})
}

func TestDrainingAndComingBack(t *testing.T) {
	t.Parallel()
	for name, options := range map[string][]lab.Option{
		"Plain":    {overTCP},
		"Affinity": {overTCP, lab.Affinity(3600)},
		"SCTP":     {lab.Ports(lab.Port(lab.SCTP, lab.ServicePort, lab.TargetPort))},
		// Pods and the node are diverted to the ClusterIP, or to a spare port of it.
		"ExternalLocal": {overTCP, lab.ExternalLocal},
		"BothLocal":     {overTCP, lab.ExternalLocal, lab.InternalLocal},
	} {
		t.Run(name, func(t *testing.T) {
			c := lab.Shared(t)
			first, second := c.A.Pods[0], c.A.Pods[1]
			svc := lab.CreateService(t, lab.Ready(first), append(options, lab.EveryFrontend)...)
			frontends := every(svc, c.A)
			c.A.Sync(t)

			var conns []*lab.Conn
			for _, step := range []struct {
				endpoints []lab.Endpoint
				serving   *lab.Host
			}{
				{[]lab.Endpoint{{Host: first, State: lab.StateTerminating}, {Host: second}}, second},
				{lab.Ready(first), first},
			} {
				conns = append(conns, connectAll(t, c, frontends)...)
				svc.SetEndpoints(t, step.endpoints...)
				c.A.Sync(t)
				lab.Verify(t, allReach(c, frontends, step.serving)...)
				verifyEcho(t, conns, 100)
			}

			svc.SetEndpoints(t)
			c.A.Sync(t)
			lab.Verify(t, lab.From(c.A.Client).To(svc.ClusterIP()).IsRefused())
			verifyEcho(t, conns, 100)
		})
	}
}

func TestReusedSourcePortLeavesADrainingEndpoint(t *testing.T) {
	t.Parallel()
	c := lab.Shared(t)
	leaves, stays := c.B.Pods[0], c.B.Pods[1]
	svc := lab.CreateService(t, lab.Ready(leaves), overTCP, lab.EveryFrontend)
	c.A.Sync(t)
	// These keep the real servers from being deleted, which would hide a fault.
	others := connectAll(t, c, every(svc, c.A))
	reused := connectAll(t, c, every(svc, c.A))
	svc.SetEndpoints(t, lab.Ready(stays)...)
	c.A.Sync(t)

	var slowest time.Duration
	for i, path := range c.Paths(c.A, every(svc, c.A)) {
		reused[i].Abort(t)
		started := time.Now()
		conn, err := path.Client.Dial(path.To, lab.DialOptions{LocalPort: reused[i].LocalPort})
		// A process that another test is starting holds a copy of the old socket for a moment.
		for errors.Is(err, syscall.EADDRINUSE) && time.Since(started) < lab.Patience {
			time.Sleep(50 * time.Millisecond)
			conn, err = path.Client.Dial(path.To, lab.DialOptions{LocalPort: reused[i].LocalPort})
		}
		if err != nil {
			t.Fatalf("%s from the same port: %v", path, err)
		}
		slowest = max(slowest, time.Since(started))
		conn.Close()
		if conn.Answer.Backend != stays.Name {
			t.Errorf("%s from the same port: want %s, but %s", path, stays, conn.Answer)
		}
	}
	t.Logf("the slowest connection from a reused port took %v", slowest)
	verifyEcho(t, others, 100)
}

func TestConnectionsOutliveChangesOfPolicy(t *testing.T) {
	t.Parallel()
	c := lab.Shared(t)
	local, remote := c.A.Pods[0], c.B.Pods[0]
	both, localOnly := []lab.Party{local, remote}, []lab.Party{local}
	svc := lab.CreateService(t, lab.Ready(local, remote), overTCP, lab.EveryFrontend)
	c.A.Sync(t)

	var conns []*lab.Conn
	for _, step := range []struct {
		change             lab.Option
		internal, external []lab.Party
	}{
		{lab.ExternalLocal, both, localOnly},
		{lab.InternalLocal, localOnly, localOnly},
		// This deletes the spare port that the diverted connections came through.
		{lab.ExternalCluster, localOnly, both},
		{internalCluster, both, both},
		{func(s *corev1.Service) { lab.ExternalLocal(s); lab.InternalLocal(s) }, localOnly, localOnly},
	} {
		// Each frontend has three clients, so two rounds give each client both pods.
		conns = slices.Concat(conns, connectAll(t, c, every(svc, c.A)), connectAll(t, c, every(svc, c.A)))
		svc.Update(t, step.change)
		c.A.Sync(t)
		lab.Verify(t,
			lab.From(c.A.Client).To(svc.ClusterIP()).Reaches(step.internal...).Probes(2),
			lab.From(c.Outside.Via(c.A)).To(external(svc, c.A)).Reaches(step.external...).Probes(2))
		verifyEcho(t, conns, 100)
	}

	// The frontends now drop new connections, and must still pass the old ones.
	svc.SetEndpoints(t, lab.Ready(remote)...)
	c.A.Sync(t)
	lab.Verify(t, lab.From(c.Outside.Via(c.A)).To(every(svc, c.A)).IsDropped())
	verifyEcho(t, conns, 100)
}
