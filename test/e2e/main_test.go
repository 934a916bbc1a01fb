//go:build lab

// Package e2e sends real packets through the built daemon. Run it with
// hack/lab.sh.
package e2e

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"

	"github.com/ipvs-proxy/ipvs-proxy/test/lab"
)

func TestMain(m *testing.M) { lab.Main(m) }

// external returns a Service's frontends that the external policy governs.
func external(svc *lab.Service, n *lab.Node) lab.Frontends {
	return slices.Concat(svc.NodePort(n), svc.ExternalIP(), svc.LoadBalancerIP())
}

// every returns all of a Service's frontends, with the NodePorts of one node.
func every(svc *lab.Service, n *lab.Node) lab.Frontends {
	return slices.Concat(svc.ClusterIP(), external(svc, n))
}

// fromEverywhere returns a check from a pod on node A, from that node and from
// outside through it.
func fromEverywhere(c *lab.Cluster, finish func(lab.Check) lab.Check) []lab.Check {
	return []lab.Check{finish(lab.From(c.A.Client)), finish(lab.From(c.A)), finish(lab.From(c.Outside.Via(c.A)))}
}

// onPort gives a Service one port number, over TCP and UDP.
func onPort(port uint16) lab.Option {
	return lab.Ports(lab.Port(lab.TCP, port, lab.TargetPort), lab.Port(lab.UDP, port, lab.TargetPort))
}

// startOnA builds a cluster for one test, with a proxy on node A alone. Pods on
// node B can still be endpoints.
func startOnA(t *testing.T, options lab.ProxyOptions) *lab.Cluster {
	t.Helper()
	c := lab.NewCluster(t, lab.ClusterOptions{})
	c.A.StartProxy(t, options)
	return c
}

func flags(args ...string) lab.ProxyOptions { return lab.ProxyOptions{Flags: args} }

const withIptables, withNftables = "--firewall=iptables", "--firewall=nftables"

// byFirewall returns what applies to the one under test.
func byFirewall[T any](nftables, iptables T) T {
	if lab.UsesNftables() {
		return nftables
	}
	return iptables
}

// restore adds the same iptables rules in both families.
func restore(t *testing.T, n *lab.Node, lines ...string) {
	t.Helper()
	for _, family := range lab.Families {
		n.Restore(t, family, lines...)
	}
}

// hold opens a connection to each TCP frontend.
func hold(t *testing.T, client *lab.Host, frontends lab.Frontends) (conns []*lab.Conn) {
	t.Helper()
	for _, to := range frontends.Over(lab.TCP) {
		conns = append(conns, client.Connect(t, to))
	}
	return conns
}

// verifyEcho wants each connection to carry size bytes both ways.
func verifyEcho(t *testing.T, conns []*lab.Conn, size int) {
	t.Helper()
	problems := make([]error, len(conns))
	var wg sync.WaitGroup
	for i, conn := range conns {
		wg.Go(func() {
			if err := conn.Echo(size); err != nil {
				problems[i] = fmt.Errorf("%d bytes through %s: %w", size, conn.Frontend, err)
			}
		})
	}
	wg.Wait()
	check(t, errors.Join(problems...))
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
