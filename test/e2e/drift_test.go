//go:build lab

package e2e

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/test/lab"
)

const (
	repairsTotal = "ipvsproxy_repairs_total"
	repairLogged = "Repaired a change by another program"
)

const healthPort, metricsPort = 10256, 10249

func expectStatus(t *testing.T, n *lab.Node, path string, status int) {
	t.Helper()
	lab.Eventually(t, func() error {
		if response, err := n.GetLocal(healthPort, path); err != nil || response.Status != status {
			return fmt.Errorf("%s on %s: want %d, got %d %s, %v", path, n, status, response.Status, response.Body, fmt.Sprint(err))
		}
		return nil
	})
}

// sumOfMetric adds up the series of a metric that have all the labels.
func sumOfMetric(t *testing.T, n *lab.Node, name string, labels ...string) (sum float64) {
	t.Helper()
	response, err := n.GetLocal(metricsPort, "/metrics")
	check(t, err)
	found := false
	for line := range strings.Lines(response.Body) {
		if strings.HasPrefix(line, name+"{") && !slices.ContainsFunc(labels, func(label string) bool { return !strings.Contains(line, label) }) {
			value, err := strconv.ParseFloat(strings.Fields(line)[1], 64)
			check(t, err)
			sum, found = sum+value, true
		}
	}
	if !found {
		t.Fatalf("no series %s%v", name, labels)
	}
	return sum
}

// awaitChecks waits until the proxy has looked for drift a few more times. Its
// sync period must be a second.
func awaitChecks(t *testing.T, n *lab.Node) {
	t.Helper()
	time.Sleep(3 * time.Second)
	n.Sync(t)
}

// balancing describes the virtual servers of some frontends, without their connections.
func balancing(t *testing.T, n *lab.Node, frontends lab.Frontends) (lines []string) {
	t.Helper()
	for _, f := range frontends {
		server := n.LookUpServer(t, f)
		for _, at := range slices.SortedFunc(maps.Keys(server.RealServers), netip.AddrPort.Compare) {
			if weight := server.RealServers[at].Weight; weight > 0 {
				lines = append(lines, fmt.Sprint(f, " ", server.Scheduler, " ", at, " ", weight))
			}
		}
	}
	return lines
}

func TestDriftIsRepairedLoggedAndCounted(t *testing.T) {
	t.Parallel()
	c := startOnA(t, flags("--ipvs-sync-period=1s"))
	n, local, remote := c.A, c.A.Pods[0], c.B.Pods[0]
	// ipvsadm can switch a real server to direct routing only if the two ports are the same.
	samePort := lab.Ports(lab.Port(lab.TCP, lab.TargetPort, lab.TargetPort))
	plain := lab.CreateService(t, lab.Ready(remote), samePort, lab.LoadBalancer, lab.SourceRanges(c.Outside.Subnet.Strings()...))
	diverted := lab.CreateService(t, lab.Ready(remote), overTCP, lab.LoadBalancer, lab.ExternalLocal)
	n.Sync(t)
	frontends := slices.Concat(plain.ClusterIP(), plain.NodePort(n), diverted.ClusterIP(), diverted.NodePort(n))
	wanted := balancing(t, n, frontends)
	works := []lab.Check{
		lab.From(n.Client).To(plain.ClusterIP(), diverted.LoadBalancerIP()).Reaches(remote).Showing(n.Client).Probes(2),
		lab.From(c.Outside.Via(n)).To(external(plain, n)).Reaches(remote).Showing(n).Probes(1),
	}
	lab.Verify(t, works...)

	v4, v6 := plain.ClusterIP()[lab.IPv4], plain.ClusterIP()[lab.IPv6]
	balancer := plain.LoadBalancerIP()[lab.IPv4].Addr.Addr()
	names := strings.NewReplacer(
		"$IPTABLES", n.IptablesProgram(lab.IPv4, " --wait"), "$IP6TABLES", n.IptablesProgram(lab.IPv6, " --wait"),
		"$TABLE", "ipvs-proxy-firewall", "$SERVER4", v4.Addr.String(), "$SERVER6", v6.Addr.String(), "$CLUSTERIP", v4.Addr.Addr().String(),
		"$REAL4", realServerOf(remote, v4).String(), "$REAL6", realServerOf(remote, v6).String(),
		"$OTHER", realServerOf(local, v4).String(), "$BALANCER", balancer.String(),
		"$OUTSIDE", c.Outside.Subnet[lab.IPv4].String(), "$STRANGER", c.Stranger.Subnet[lab.IPv4].String())
	for _, drift := range []struct{ name, kind, script string }{
		{"VirtualServerDeleted", "virtual_server", "ipvsadm -D -t $SERVER6"},
		{"SchedulerChanged", "virtual_server", "ipvsadm -E -t $SERVER4 -s lc"},
		{"TableCleared", "virtual_server", "ipvsadm -C"},
		{"RealServerDeleted", "real_server", "ipvsadm -d -t $SERVER6 -r $REAL6"},
		{"RealServerAdded", "real_server", "ipvsadm -a -t $SERVER4 -r $OTHER -m"},
		{"WeightChanged", "real_server", "ipvsadm -e -t $SERVER4 -r $REAL4 -m -w 0"},
		{"ForwardingChanged", "real_server", "ipvsadm -e -t $SERVER4 -r $REAL4 -g -w 1"},
		{"RuleInserted", "rules", byFirewall("nft insert rule ip $TABLE source-ranges accept", "$IPTABLES -t raw -I IPVS-PROXY-GUARD -j RETURN")},
		{"MasqueradeFlushed", "rules", byFirewall("nft flush chain ip6 $TABLE postrouting-nat", "$IP6TABLES -t nat -F POSTROUTING")},
		{"RulesFlushed", "rules", byFirewall("nft flush ruleset", "$IPTABLES -t nat -F")},
		{"JumpsFlushed", "rules", "$IP6TABLES -t nat -F PREROUTING"},
		{"SetsFlushed", "set", byFirewall("nft flush set ip $TABLE servers; nft flush map ip6 $TABLE to-outside", "ipset flush")},
		{"SetEntryReplaced", "set", byFirewall(
			"nft add element ip $TABLE admitted { $BALANCER . tcp . 8080 . 198.51.101.0 . 198.51.101.255 }",
			"printf '%s IPVS-PROXY-4-ALLOWED $BALANCER,tcp:8080,%s\n' add $STRANGER del $OUTSIDE | ipset restore")},
		{"AddressDeleted", "address", "ip address del $CLUSTERIP/32 dev kube-ipvs0"},
		{"InterfaceDeleted", "address", "ip link del kube-ipvs0"},
		{"NftablesChainFlushed", "rules", "nft flush chain ip ipvs-proxy postrouting"},
		{"NftablesSetFlushed", "set", "nft flush set ip6 ipvs-proxy frontends"},
		{"SysctlChanged", "sysctl", "echo 0 >/proc/sys/net/ipv4/vs/conntrack"},
	} {
		// A node that stays damaged would fail all the rest.
		if !t.Run(drift.name, func(t *testing.T) {
			label := fmt.Sprintf("kind=%q", drift.kind)
			logged := func() (count int) {
				for line := range strings.Lines(n.Proxy().Log()) {
					if strings.Contains(line, repairLogged) {
						count++
					}
				}
				return count
			}
			countedBefore, loggedBefore := sumOfMetric(t, n, repairsTotal, label), logged()
			n.Run(t, "sh", "-fec", names.Replace(drift.script))
			started := time.Now()
			lab.Eventually(t, func() error {
				if got := balancing(t, n, frontends); !slices.Equal(got, wanted) {
					return fmt.Errorf("IPVS has %q, want %q", got, wanted)
				}
				if logged() == loggedBefore {
					return fmt.Errorf("no repair is logged")
				}
				if sumOfMetric(t, n, repairsTotal, label) == countedBefore {
					return fmt.Errorf("no repair with %s is counted", label)
				}
				return nil
			})
			lab.Expect(t, works...)
			t.Logf("repaired within %v", time.Since(started).Round(time.Millisecond))
		}) {
			return
		}
	}
	lab.Verify(t, lab.From(c.Stranger.Via(n)).To(plain.LoadBalancerIP()).IsDropped())
}

func TestForeignVirtualServersAreNeverTouched(t *testing.T) {
	t.Parallel()
	c := lab.NewCluster(t, lab.ClusterOptions{})
	theirs, ours := c.A.Pods[0], c.A.Pods[1]
	excluded, floating := lab.NewExternalAddrs(), lab.NewExternalAddrs()
	c.A.AddAddrs(t, "lo", excluded)
	c.A.AddAddrs(t, "lo", floating)
	foreign := slices.Concat(excluded.Port(lab.ServicePort).In(lab.IPv4), floating.Port(lab.ServicePort), c.A.Addrs.Port(lab.NewPort()).In(lab.IPv4)).Over(lab.TCP)
	for _, f := range foreign {
		addForeignServer(t, c.A, f.Addr, theirs)
	}
	conns := hold(t, c.Outside.Via(c.A), foreign)
	recorder := c.A.RecordIPVSWrites(t)

	proxy := c.A.StartProxy(t, flags("--ipvs-sync-period=1s", "--ipvs-exclude-cidrs="+excluded.Prefixes().String()))
	// This Service asks for frontends that are taken, and is then deleted.
	contender := lab.CreateService(t, lab.Ready(ours), overTCP, lab.ExternalIPs(floating))
	awaitChecks(t, c.A)
	lab.Verify(t, lab.From(c.A.Client).To(contender.ClusterIP()).Reaches(ours).Probes(1))
	proxy.Restart(t)
	c.A.Sync(t)
	contender.Delete(t)
	c.A.Sync(t)

	for _, write := range recorder.Writes(t) {
		// The kernel refuses to add what exists, so that attempt changes nothing.
		if write.Command == "flush" || slices.Contains(foreign, write.Frontend) && write.Command != "add virtual server" {
			t.Errorf("the proxy wrote to another program's server: %s %s", write.Command, write.Frontend)
		}
	}
	lab.Verify(t, lab.From(c.Outside.Via(c.A)).To(foreign).Reaches(theirs).Probes(2))
	verifyEcho(t, conns, 100)
}
