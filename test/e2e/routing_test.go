//go:build lab

package e2e

import (
	"cmp"
	"slices"
	"testing"

	"github.com/ipvs-proxy/ipvs-proxy/test/lab"
)

// policy is a Service's two traffic policies.
type policy struct {
	name                         string
	internalLocal, externalLocal bool
}

var policies = []policy{
	{"Cluster", false, false},
	{"InternalLocal", true, false},
	{"ExternalLocal", false, true},
	{"BothLocal", true, true},
}

func (p policy) options() []lab.Option {
	options := []lab.Option{lab.EveryFrontend}
	if p.internalLocal {
		options = append(options, lab.InternalLocal)
	}
	if p.externalLocal {
		options = append(options, lab.ExternalLocal)
	}
	return options
}

// cell is one client dialling one kind of frontend of one Service.
type cell struct {
	policy    policy
	endpoints []*lab.Host
	client    *lab.Host
	frontends lab.Frontends
	clusterIP bool
	// balancer is the node whose proxy picks the endpoint.
	balancer *lab.Node
	// role is what the balancer takes the client for.
	role role
}

type role int

const (
	asPod role = iota
	asNode
	asOutside
)

// difference names cells in which we depart from kube-proxy on purpose.
type difference struct {
	reason  string
	applies func(cell) bool
	// ours turns a cell into the one whose outcome we give.
	ours func(cell) cell
	// peerUndefined picks those of the cells in which kube-proxy has no outcome
	// to assert.
	peerUndefined func(cell) bool
}

var differences = []difference{{
	reason: "Under externalTrafficPolicy Local, a pod that dials another node's NodePort is an outside client there. " +
		"kube-proxy sends it to any endpoint with its source kept, and replies from other nodes then bypass the translation.",
	applies: func(c cell) bool {
		return c.policy.externalLocal && c.role == asPod && c.client.Node != c.balancer
	},
	ours: func(c cell) cell {
		c.role = asOutside
		return c
	},
	peerUndefined: func(c cell) bool { return len(c.localEndpoints()) < len(c.endpoints) },
}}

func (c cell) localEndpoints() []*lab.Host {
	return slices.DeleteFunc(slices.Clone(c.endpoints), func(e *lab.Host) bool { return e.Node != c.balancer })
}

// eligible returns the endpoints that the API allows for the cell.
func (c cell) eligible() []*lab.Host {
	if (c.clusterIP && c.policy.internalLocal) || (!c.clusterIP && c.policy.externalLocal && c.role == asOutside) {
		return c.localEndpoints()
	}
	return c.endpoints
}

// source returns the host whose address an endpoint must see.
func (c cell) source(endpoint *lab.Host) lab.Party {
	var masqueraded bool
	switch {
	case endpoint == c.balancer.Host:
		// The packet never leaves the node, so it never meets POSTROUTING.
	case endpoint == c.client:
		masqueraded = true
	case c.clusterIP:
		masqueraded = c.role != asPod
	default:
		masqueraded = !c.policy.externalLocal || c.role == asNode
	}
	if masqueraded {
		return c.balancer
	}
	return c.client
}

// check returns what must happen in the cell.
func (c cell) check() lab.Check {
	check, eligible := lab.From(c.client).To(c.frontends), c.eligible()
	if len(c.endpoints) == 0 {
		return check.IsRefused()
	}
	if len(eligible) == 0 {
		return check.IsDropped()
	}
	// These probes are enough for round robin to visit every endpoint.
	check = check.Reaches(parties(eligible)...).OnPort(lab.TargetPort).Probes(2*len(c.endpoints) - 1)
	for _, endpoint := range eligible {
		check = check.ShowingTo(endpoint, c.source(endpoint))
	}
	return check
}

func parties(hosts []*lab.Host) (all []lab.Party) {
	for _, h := range hosts {
		all = append(all, h)
	}
	return all
}

// cellsOf crosses every client with every kind of frontend.
func cellsOf(c *lab.Cluster, svc *lab.Service, p policy, endpoints []*lab.Host) (cells []cell) {
	clients := []*lab.Host{c.A.Client, c.A.Host, c.B.Host, c.Outside.Via(c.A)}
	if len(endpoints) > 0 && isPod(endpoints[0]) {
		clients = append(clients, endpoints[0])
	}
	for _, client := range clients {
		// Addresses that belong to no node are served by the first node on the way.
		first := cmp.Or(client.Node, c.A)
		for _, frontend := range []cell{
			{frontends: svc.ClusterIP(), balancer: first, clusterIP: true},
			{frontends: svc.NodePort(c.A), balancer: c.A},
			{frontends: svc.NodePort(c.B), balancer: c.B},
			{frontends: svc.ExternalIP(), balancer: first},
			{frontends: svc.LoadBalancerIP(), balancer: first},
		} {
			frontend.policy, frontend.endpoints, frontend.client = p, endpoints, client
			switch {
			case isPod(client):
				frontend.role = asPod
			case client == frontend.balancer.Host:
				frontend.role = asNode
			default:
				frontend.role = asOutside
			}
			cells = append(cells, frontend)
		}
	}
	return cells
}

func isPod(h *lab.Host) bool { return h.Node != nil && h.Node.Host != h }

// checksOf returns the checks for the proxy under test.
func checksOf(t *testing.T, cells []cell) (checks []lab.Check) {
	for _, c := range asTested(t, cells) {
		checks = append(checks, c.check())
	}
	return checks
}

// asTested applies the differences between the proxies.
func asTested(t *testing.T, cells []cell) (tested []cell) {
	for _, c := range cells {
		if i := slices.IndexFunc(differences, func(d difference) bool { return d.applies(c) }); i >= 0 {
			d := differences[i]
			if lab.Tested() == lab.Ours {
				c = d.ours(c)
			} else if d.peerUndefined(c) {
				t.Logf("not asked of %s: %s to %s. %s", lab.Tested(), c.client, c.balancer, d.reason)
				continue
			}
		}
		tested = append(tested, c)
	}
	return tested
}

// TestRoutingTable walks client × frontend × policy × endpoint place, in both
// families, over TCP and UDP, with the port remapped and not. For each cell,
// "explain" must predict what the packets did. It runs alone, because it keeps the guest busy.
func TestRoutingTable(t *testing.T) {
	c := lab.Shared(t)
	places := []struct {
		name      string
		endpoints []*lab.Host
	}{
		{"SameNode", []*lab.Host{c.A.Pods[0]}},
		{"OtherNode", []*lab.Host{c.B.Pods[0]}},
		{"BothNodes", []*lab.Host{c.A.Pods[0], c.B.Pods[0]}},
		{"None", nil},
		{"HostNetwork", []*lab.Host{c.A.Host, c.B.Host}},
		{"NoSelector", []*lab.Host{c.Neighbour}},
	}
	ports := lab.Ports(
		lab.Port(lab.TCP, lab.ServicePort, lab.TargetPort), lab.Port(lab.UDP, lab.ServicePort, lab.TargetPort),
		lab.Port(lab.TCP, lab.TargetPort, lab.TargetPort), lab.Port(lab.UDP, lab.TargetPort, lab.TargetPort),
	)
	for _, p := range policies {
		for _, place := range places {
			svc := lab.CreateService(t, lab.Ready(parties(place.endpoints)...), append(p.options(), ports)...)
			// Parallel subtests start when this function has returned.
			t.Run(p.name+"/"+place.name, func(t *testing.T) {
				t.Parallel()
				cells := cellsOf(c, svc, p, place.endpoints)
				lab.Verify(t, checksOf(t, cells)...)
				verifyExplained(t, cells)
			})
		}
	}
	c.Sync(t)

	t.Run("PlainTraffic", func(t *testing.T) {
		t.Parallel()
		verifyPlainTraffic(t, c)
	})
	t.Run("HostPort", func(t *testing.T) {
		t.Parallel()
		port := lab.NewPort()
		addHostPort(t, c.A, port, c.A.Pods[1])
		lab.Verify(t,
			lab.From(c.Outside).To(c.A.Addrs.Port(port)).Reaches(c.A.Pods[1]).Showing(c.Outside),
			lab.From(c.B.Client).To(c.A.Addrs.Port(port)).Reaches(c.A.Pods[1]).Showing(c.B.Client),
		)
	})
}

// verifyRoutingOnA walks the cells of node A for two Services with an endpoint
// on each node. Tests of unusual nodes use it.
func verifyRoutingOnA(t *testing.T, c *lab.Cluster) {
	t.Helper()
	endpoints := []*lab.Host{c.A.Pods[0], c.B.Pods[0]}
	var cells []cell
	for _, p := range []policy{{}, {externalLocal: true}} {
		svc := lab.CreateService(t, lab.Ready(parties(endpoints)...), p.options()...)
		cells = append(cells, cellsOf(c, svc, p, endpoints)...)
	}
	c.Sync(t)
	cells = slices.DeleteFunc(cells, func(each cell) bool { return each.balancer != c.A })
	lab.Verify(t, checksOf(t, cells)...)
	verifyExplained(t, cells)
}

// verifyPlainTraffic wants traffic that is no Service's to arrive unchanged.
func verifyPlainTraffic(t *testing.T, c *lab.Cluster) {
	t.Helper()
	hosts := []*lab.Host{c.A.Pods[0], c.A.Client, c.B.Pods[0], c.A.Host, c.B.Host, c.Neighbour, c.Outside.Host}
	var checks []lab.Check
	for _, from := range hosts {
		for _, to := range hosts {
			checks = append(checks, lab.From(from).To(to.Addrs.Port(lab.TargetPort)).Reaches(to).Showing(from).Probes(1))
		}
	}
	lab.Verify(t, checks...)
}
