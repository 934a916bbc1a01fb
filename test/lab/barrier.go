//go:build lab

package lab

import (
	"context"
	"fmt"
	"regexp"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/inspect"
)

// Sync waits until each node with a running proxy has programmed every Service
// and EndpointSlice written so far.
func (c *Cluster) Sync(t T) {
	t.Helper()
	var nodes []*Node
	for _, n := range c.Nodes() {
		if p := n.Proxy(); p != nil && !p.ended.Load() {
			nodes = append(nodes, n)
		}
	}
	if len(nodes) == 0 {
		t.Fatalf("Sync needs a running proxy")
	}
	syncNodes(t, nodes)
}

// Sync is Cluster.Sync for one node.
func (n *Node) Sync(t T) {
	t.Helper()
	syncNodes(t, []*Node{n})
}

// syncNodes waits for later changes to show. A new Service with slices passes
// through both watches and both families. It may be written in one batch with
// the earlier changes, and before them; a second change cannot be.
func syncNodes(t T, nodes []*Node) {
	t.Helper()
	backend := nodes[0].Client
	marker := CreateService(t, Ready(backend), Ports(Port(TCP, ServicePort, TargetPort)))
	awaitMarker(t, nodes, marker, TargetPort)
	marker.Spec.Ports[0] = Port(TCP, ServicePort, OtherTargetPort)
	marker.SetEndpoints(t, Ready(backend)...)
	awaitMarker(t, nodes, marker, OtherTargetPort)
	marker.Delete(t)
	for _, n := range nodes {
		n.awaitBackground(t)
	}
}

// awaitBackground waits for the diverts that the iptables firewall writes beside later changes.
func (n *Node) awaitBackground(t T) {
	t.Helper()
	if p := n.Proxy(); p == nil || !withIptablesFirewall.MatchString(p.Log()) {
		return
	}
	var client *inspect.Client
	must(t, n.Do(func() error {
		client = inspect.NewClient("")
		return nil
	}), "finding the proxy's socket")
	Eventually(t, func() error {
		status, err := client.Status(context.Background())
		if err == nil && status.Pending.Services > 0 {
			err = fmt.Errorf("%s has not written %d Services", n, status.Pending.Services)
		}
		return err
	})
}

var withIptablesFirewall = regexp.MustCompile(`Chose the firewall.*firewall"?[=:]"iptables"`)

func awaitMarker(t T, nodes []*Node, marker *Service, port uint16) {
	t.Helper()
	for _, n := range nodes {
		for _, to := range marker.ClusterIP() {
			wait := 100 * time.Millisecond
			// A proxy may be starting, which takes far longer than a change.
			err := poll(2*Patience, func() error {
				if p := n.Proxy(); p != nil && p.Exited() {
					t.Fatalf("the proxy on %s has exited", n)
				}
				wait = min(wait+50*time.Millisecond, time.Second)
				return From(n).Reaches(nodes[0].Client).OnPort(port).Probes(1).try(to, wait)
			})
			must(t, err, fmt.Sprintf("waiting for %s to serve a new Service on %s", n, to))
		}
	}
}
