//go:build lab

package e2e

import (
	"errors"
	"fmt"
	"maps"
	"net"
	"regexp"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"

	"github.com/ipvs-proxy/ipvs-proxy/test/lab"
)

func TestReroutedConnectionIsReset(t *testing.T) {
	t.Parallel()
	c, addrs := lab.Shared(t), lab.NewExternalAddrs()
	c.Router.AddRoute(t, addrs.Prefixes(), c.A.Addrs)
	svc := lab.CreateService(t, lab.Ready(c.A.Pods[0], c.B.Pods[0]), lab.LoadBalancerOn(addrs), lab.ExternalLocal)
	c.Sync(t)
	conns := hold(t, c.Outside.Host, svc.LoadBalancerIP())

	c.Router.AddRoute(t, addrs.Prefixes(), c.B.Addrs)
	forEach(t, conns, func(conn *lab.Conn) error {
		if err := conn.Use(); !errors.Is(err, unix.ECONNRESET) {
			return fmt.Errorf("want a reset, got %w", err)
		}
		return nil
	})
	lab.Verify(t, lab.From(c.Outside).To(svc.LoadBalancerIP()).Reaches(c.B.Pods[0]).Probes(1))
}

func TestICMPErrorsReachTheClient(t *testing.T) {
	t.Parallel()
	c := lab.Shared(t)
	var tooNarrow, closed []lab.Path
	for n, policy := range map[*lab.Node]lab.Option{c.A: lab.ExternalLocal, c.B: lab.ExternalCluster} {
		pod := n.AddPod(t, "narrow")
		narrow(t, c.A.Host, pod.Addrs)
		for port, paths := range map[uint16]*[]lab.Path{lab.TargetPort: &tooNarrow, lab.NewPort(): &closed} {
			svc := lab.CreateService(t, lab.Ready(pod), lab.Ports(lab.Port(lab.UDP, lab.ServicePort, port)), lab.EveryFrontend, policy)
			*paths = append(*paths, c.Paths(c.A, every(svc, c.A))...)
		}
	}
	c.Sync(t)

	forEach(t, closed, func(path lab.Path) error {
		if _, err := path.Client.Probe(path.To); !errors.Is(err, lab.ErrRefused) {
			return fmt.Errorf("want the pod's refusal, got %w", err)
		}
		return nil
	})
	forEach(t, tooNarrow, func(path lab.Path) error {
		flow, err := path.Client.With(lab.DontFragment).Open(path.To, 0)
		if err != nil {
			return err
		}
		defer flow.Close()
		for _, moment := range []string{"first", "later"} {
			_, err := flow.AskWith(1400, 5*time.Second)
			// The narrow way is a route of the node's, which such a socket of its own may ignore.
			if arrived := err == nil && path.Client == c.A.Host; !arrived && !errors.Is(err, unix.EMSGSIZE) {
				return fmt.Errorf("want to be told that a %s datagram is too large, got %w", moment, err)
			}
			if _, err := flow.Ask(5 * time.Second); err != nil {
				return fmt.Errorf("a small datagram after the %s large one: %w", moment, err)
			}
		}
		return nil
	})
}

func TestPacketToAnUnservedPortDoesNotCircle(t *testing.T) {
	t.Parallel()
	c, addrs, port := lab.Shared(t), lab.NewExternalAddrs(), lab.NewPort()
	c.Router.AddRoute(t, addrs.Prefixes(), c.A.Addrs)
	lab.CreateService(t, lab.Ready(c.A.Pods[0]), lab.LoadBalancerOn(addrs))
	c.Sync(t)
	// A repeated SYN would be counted too, so each client gives up at once.
	paths := []lab.Path{}
	for _, to := range addrs.Port(port) {
		paths = append(paths, lab.Path{Client: c.Outside.Host, To: to}, lab.Path{Client: c.A.Client, To: to}, lab.Path{Client: c.A.Host, To: to})
	}
	c.Router.Run(t, "nft", fmt.Sprintf(`table inet crossings {
		set v4 { typeof ip saddr . meta l4proto; flags dynamic; }; set v6 { typeof ip6 saddr . meta l4proto; flags dynamic; }
		chain forward { type filter hook forward priority 0
			th dport %[1]d add @v4 { ip saddr . meta l4proto counter }
			th dport %[1]d add @v6 { ip6 saddr . meta l4proto counter }
		}
	}`, port))
	for _, path := range paths {
		conn, err := path.Client.Open(path.To, 0)
		check(t, err)
		if path.To.Protocol == lab.UDP {
			_, _ = conn.Ask(0)
		}
		conn.Close()
	}

	listing := c.Router.Run(t, "nft", "list table inet crossings")
	c.Router.Run(t, "nft", "delete table inet crossings")
	counts := regexp.MustCompile(`packets (\d+)`).FindAllStringSubmatch(listing, -1)
	if len(counts) != len(paths) {
		t.Fatalf("want %d packets to reach the router:\n%s", len(paths), listing)
	}
	for _, count := range counts {
		if crossings, _ := strconv.Atoi(count[1]); crossings > 2 {
			t.Fatalf("a packet crossed the router %d times:\n%s", crossings, listing)
		}
	}
}

func TestUnansweredDatagramsToAnEndpointOnAnExternalAddressAreNoLoop(t *testing.T) {
	t.Parallel()
	c, port := lab.Shared(t), lab.NewPort()
	lab.CreateService(t, nil, onPort(lab.NewPort()), lab.ExternalIPs(c.B.Addrs))
	svc := lab.CreateService(t, lab.Ready(c.B), lab.Ports(lab.Port(lab.UDP, lab.ServicePort, port)), lab.LoadBalancer)
	var sink *net.UDPConn
	check(t, c.B.Do(func() (err error) {
		sink, err = net.ListenUDP("udp", &net.UDPAddr{Port: int(port)})
		return err
	}))
	defer sink.Close()
	c.Sync(t)
	for _, to := range svc.LoadBalancerIP() {
		flow, err := c.A.Open(to, 0)
		check(t, err)
		defer flow.Close()
		for i := range 3 {
			_, _ = flow.Ask(0)
			check(t, sink.SetReadDeadline(time.Now().Add(5*time.Second)))
			if _, err := sink.Read(make([]byte, 16)); err != nil {
				t.Fatalf("datagram %d to %s: %v", i+1, to, err)
			}
		}
	}
}

func TestFloatingAddressMovesUnderOpenConnections(t *testing.T) {
	t.Parallel()
	c := lab.Shared(t)
	floating, port := c.LAN.At(202), lab.NewPort()
	// Keepalived deprecates its IPv6 address too. Otherwise the node would masquerade to it.
	float := func(n *lab.Node, verb string) {
		n.Run(t, "sh", "-ec", fmt.Sprintf("ip address %[1]s %[2]v dev eth0; ip address %[1]s %[3]v dev eth0 nodad preferred_lft 0", verb, floating[lab.IPv4], floating[lab.IPv6]))
	}
	float(c.A, "add")
	var conns []*lab.Conn
	services := []*lab.Service{
		lab.CreateService(t, lab.Ready(c.B.Pods[0]), onPort(port), lab.ExternalIPs(floating)),
		lab.CreateService(t, lab.Ready(c.A.Pods[0]), onPort(lab.NewPort()), lab.ExternalIPs(floating), lab.ExternalLocal),
	}
	c.Sync(t)
	for _, svc := range services {
		for _, to := range svc.ExternalIP() {
			conns = append(conns, c.A.Client.Connect(t, to), c.B.Client.Connect(t, to), c.B.Connect(t, to))
		}
	}

	float(c.A, "delete")
	float(c.B, "add")
	defer float(c.B, "delete")
	forEach(t, conns, (*lab.Conn).Use)
}

func TestDivertedConnectionsAreCounted(t *testing.T) {
	t.Parallel()
	c, port := lab.Shared(t), lab.NewPort()
	// The host-network endpoint then lives on an external address, as under k3s.
	lab.CreateService(t, nil, onPort(lab.NewPort()), lab.ExternalIPs(c.A.Addrs))
	for name, tc := range map[string]struct {
		endpoint *lab.Host
		policy   lab.Option
	}{"Local": {c.A.Pods[0], lab.ExternalLocal}, "Cluster": {c.B.Pods[0], lab.ExternalCluster}, "HostNetwork": {c.A.Host, lab.ExternalLocal}} {
		t.Run(name, func(t *testing.T) {
			listener := tc.endpoint.Listen(t, port)
			svc := lab.CreateService(t, lab.Ready(tc.endpoint), lab.Ports(lab.Port(lab.TCP, lab.ServicePort, port)), lab.LoadBalancer, tc.policy)
			c.A.Sync(t)
			balancers := c.A.Balancers(t, svc)
			for _, path := range c.Paths(c.A, svc.LoadBalancerIP()) {
				verifyCounts(t, listener, path, func() (active int) {
					for _, f := range balancers.In(path.To.Family()) {
						for _, rs := range c.A.LookUpServer(t, f).RealServers {
							active += rs.ActiveConnections
						}
					}
					return active
				})
			}
		})
	}
}

// verifyCounts opens connections that never send a byte, and ends them in each way. The later ones reuse the ports.
func verifyCounts(t *testing.T, listener *lab.Listener, path lab.Path, active func() int) {
	t.Helper()
	expect := func(want int, when string) {
		t.Helper()
		lab.Eventually(t, func() error {
			if got := active(); got != want {
				return fmt.Errorf("%s: IPVS counts %d active connections %s, want %d", path, got, when, want)
			}
			return nil
		})
	}
	path.Client = path.Client.With(lab.SharingPorts)
	ports := make([]uint16, 4)
	for _, ending := range []struct {
		name string
		end  func(lab.Ends) error
	}{
		{"the client's reset", func(e lab.Ends) error { return resetSeenBy(e.ServerEnd, e.ClientEnd) }},
		{"the server's close", func(e lab.Ends) error { return closeInTurn(e.ServerEnd, e.ClientEnd) }},
		{"the client's close", func(e lab.Ends) error { return closeInTurn(e.ClientEnd, e.ServerEnd) }},
		// A port that is reused straight after this one is among the limits in docs/services.md.
		{"the server's reset", func(e lab.Ends) error { return resetSeenBy(e.ClientEnd, e.ServerEnd) }},
	} {
		conns := make([]lab.Ends, len(ports))
		for i := range conns {
			conns[i] = listener.Accept(t, path, ports[i])
			ports[i] = conns[i].LocalPort()
		}
		expect(len(conns), "before "+ending.name)
		forEach(t, conns, ending.end)
		expect(0, "after "+ending.name)
	}
}

// A client that is masqueraded, or diverted to an inside view, is lost to a pod that speaks first, as under kube-proxy.
func TestConntrackForgetsFirst(t *testing.T) {
	t.Parallel()
	c, port := lab.Shared(t), lab.NewPort()
	var conns []lab.Ends
	for _, endpoint := range []*lab.Host{c.A.Pods[0], c.A.Host} {
		listener := endpoint.Listen(t, port)
		svc := lab.CreateService(t, lab.Ready(endpoint), lab.Ports(lab.Port(lab.TCP, lab.ServicePort, port)), lab.LoadBalancer, lab.ExternalLocal)
		c.A.Sync(t)
		for _, to := range external(svc, c.A) {
			conns = append(conns, listener.Accept(t, lab.Path{Client: c.Outside.Via(c.A), To: to}, 0))
		}
	}
	for _, first := range []string{"pod", "client", "pod"} {
		for _, family := range []netlink.InetFamily{unix.AF_INET, unix.AF_INET6} {
			_, err := c.A.Netlink.ConntrackDeleteFilters(netlink.ConntrackTable, family, flowsOfPort(port))
			check(t, err)
		}
		forEach(t, conns, func(e lab.Ends) error {
			one, other := e.ServerEnd, e.ClientEnd
			if first == "client" {
				one, other = other, one
			}
			if err := errors.Join(lab.Pass(one, other), lab.Pass(other, one), lab.Pass(one, other)); err != nil {
				return fmt.Errorf("when the %s speaks first: %w", first, err)
			}
			return nil
		})
	}
}

// flowsOfPort matches the flows of a pod's port, whichever side began them.
type flowsOfPort uint16

func (port flowsOfPort) MatchConntrackFlow(flow *netlink.ConntrackFlow) bool {
	return flow.Forward.SrcPort == uint16(port) || flow.Reverse.SrcPort == uint16(port)
}

func TestLeastConnectionOnALoadBalancerIP(t *testing.T) {
	t.Parallel()
	c := lab.Shared(t)
	client, a, b := c.Outside.Via(c.A), c.A.Pods[0], c.B.Pods[0]
	svc := lab.CreateService(t, lab.Ready(a, b), overTCP, lab.LoadBalancer, lab.Annotated("scheduler=lc"))
	c.A.Sync(t)
	for _, to := range svc.LoadBalancerIP() {
		var freed []uint16
		for _, conn := range verifyLanding(t, client, to, tally{a.Name: 5, b.Name: 5}) {
			if conn.Answer.Backend == a.Name {
				freed = append(freed, conn.LocalPort)
				conn.Abort(t)
			}
		}
		// Had IPVS missed the resets, every other one of these would go to b.
		refill := verifyLanding(t, client, to, tally{a.Name: 4})
		// A reused port is balanced anew, and does not keep its pod.
		refill = append(refill, verifyLanding(t, client, to, tally{a.Name: 1})...)
		reused := tally{}
		for _, port := range freed[:4] {
			conn, err := client.Dial(to, lab.DialOptions{LocalPort: port})
			check(t, err)
			t.Cleanup(conn.Close)
			reused[conn.Answer.Backend]++
		}
		if want := (tally{a.Name: 2, b.Name: 2}); !maps.Equal(reused, want) {
			t.Errorf("%s: reused ports landed as %v, want %v", to, reused, want)
		}
		verifyEcho(t, refill, 16)
	}
}

// TestDivertingOnANodeOfItsOwn has the cases that need a proxy's flags, or its restart.
func TestDivertingOnANodeOfItsOwn(t *testing.T) {
	t.Parallel()
	c := startOnA(t, flags("--ipvs-tcp-timeout=2s"))
	n, pod := c.A, c.A.Pods[0]

	t.Run("IPVSForgetsFirst", func(t *testing.T) {
		port := lab.NewPort()
		endings := []func(lab.Ends) error{
			func(e lab.Ends) error { return resetSeenBy(e.ServerEnd, e.ClientEnd) },
			func(e lab.Ends) error { return resetSeenBy(e.ClientEnd, e.ServerEnd) },
			func(e lab.Ends) error { return closeInTurn(e.ServerEnd, e.ClientEnd) },
			func(e lab.Ends) error { return closeInTurn(e.ClientEnd, e.ServerEnd) },
		}
		idle := make([][]lab.Ends, len(endings))
		for endpoint, policy := range map[*lab.Host]lab.Option{pod: lab.ExternalLocal, c.B.Pods[0]: lab.ExternalCluster, n.Host: lab.ExternalLocal} {
			listener := endpoint.Listen(t, port)
			svc := lab.CreateService(t, lab.Ready(endpoint), lab.Ports(lab.Port(lab.TCP, lab.ServicePort, port)), lab.LoadBalancer, policy)
			n.Sync(t)
			for _, path := range c.Paths(n, svc.LoadBalancerIP()) {
				for i := range idle {
					idle[i] = append(idle[i], listener.Accept(t, path, 0))
				}
			}
		}
		time.Sleep(4 * time.Second)
		for i, end := range endings {
			forEach(t, idle[i], func(e lab.Ends) error {
				return errors.Join(lab.Pass(e.ServerEnd, e.ClientEnd), lab.Pass(e.ClientEnd, e.ServerEnd), end(e))
			})
		}
	})

	svc := lab.CreateService(t, lab.Ready(pod), lab.EveryFrontend, lab.ExternalLocal, lab.InternalLocal)
	n.Sync(t)
	views := slices.DeleteFunc(n.Balancers(t, svc), func(f lab.Frontend) bool { return slices.Contains(every(svc, n), f) })

	t.Run("SparePortsAreClosed", func(t *testing.T) {
		lab.Verify(t, fromEverywhere(c, func(from lab.Check) lab.Check { return from.To(views).IsRefused() })...)
	})
	t.Run("NoRoutingRuleIsAdded", func(t *testing.T) {
		const script = "ip -4 rule; ip -6 rule"
		if got, want := n.Run(t, "sh", "-ec", script), c.B.Run(t, "sh", "-ec", script); got != want {
			t.Errorf("the node has the rules\n%s\nand one without a proxy has\n%s", got, want)
		}
	})
	t.Run("OurTableCanBeListedAndLoaded", func(t *testing.T) {
		// Debian's nftables service and firewall scripts save the whole ruleset, and load it at the next boot.
		lab.CreateService(t, lab.Ready(pod), lab.LoadBalancer, lab.SourceRanges(append(c.Outside.Subnet.Strings(), "0.0.0.0/1", "192.0.2.1/32")...))
		n.Sync(t)
		saved := n.Run(t, "sh", "-ec", "nft list tables | grep ipvs-proxy | while read -r table; do nft list $table; done")
		c.Neighbour.Run(t, "nft", "--file", lab.WriteFile(t, "saved.nft", saved))
	})
	t.Run("SparePortsStayWhenPortsAreAddedDuringARestart", func(t *testing.T) {
		n.Proxy().Stop(t)
		svc.Update(t, func(s *corev1.Service) {
			s.Spec.Ports = slices.Insert(s.Spec.Ports, 0, lab.Port(lab.TCP, 4080, lab.OtherTargetPort))
		})
		svc.SetEndpoints(t, lab.Ready(pod)...)
		n.Proxy().Restart(t)
		n.Sync(t)
		for _, view := range views {
			reals := n.LookUpServer(t, view).RealServers
			if len(reals) != 1 || reals[realServerOf(pod, view)].Weight == 0 {
				t.Errorf("%s now leads to %v", view, reals)
			}
		}
	})
}
