//go:build lab

package e2e

import (
	"net/netip"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/ipvs-proxy/ipvs-proxy/test/lab"
)

// cleanUp runs --cleanup, with no way to reach the API server.
func cleanUp(t *testing.T, n *lab.Node, more ...string) (output string, status int) {
	t.Helper()
	return n.RunProxy(t, lab.ProxyOptions{Bare: true, Flags: append([]string{"--cleanup"}, more...)})
}

// runCleanup runs --cleanup, with no way to reach the API server.
func runCleanup(t *testing.T, n *lab.Node) {
	t.Helper()
	if output, status := cleanUp(t, n); status != 0 {
		t.Fatalf("--cleanup ended with status %d:\n%s", status, output)
	}
}

// verifyState wants the node's kernel to be as it was.
func verifyState(t *testing.T, n *lab.Node, before []string) {
	t.Helper()
	if diff := cmp.Diff(before, n.State(t)); diff != "" {
		t.Fatalf("the kernel of %s changed (-before +after):\n%s", n, diff)
	}
}

// addForeignServer adds a TCP virtual server, as keepalived would.
func addForeignServer(t *testing.T, n *lab.Node, at netip.AddrPort, pod *lab.Host) {
	t.Helper()
	target := netip.AddrPortFrom(pod.Addrs[lab.FamilyOf(at.Addr())], lab.TargetPort)
	n.Run(t, "ipvsadm", "--add-service", "--tcp-service", at.String(), "--scheduler", "wlc")
	n.Run(t, "ipvsadm", "--add-server", "--tcp-service", at.String(), "--real-server", target.String(), "--masquerading")
}

func TestCleanupRemovesOursAndNothingElse(t *testing.T) {
	t.Parallel()
	c := lab.NewCluster(t, lab.ClusterOptions{})
	floating, foreignPod := lab.NewExternalAddrs(), c.A.Pods[1]
	c.A.AddAddrs(t, "lo", floating)
	foreign := floating.Port(lab.ServicePort).Over(lab.TCP)
	for _, f := range foreign {
		addForeignServer(t, c.A, f.Addr, foreignPod)
	}
	c.A.Run(t, "sh", "-ec", `ipset create KUBE-SRC-POLICY hash:ip; ipset add KUBE-SRC-POLICY 192.0.2.1
		ip rule add fwmark 0x200/0xf00 lookup 77; ip route add local 192.0.2.2 dev lo table 77`)
	restore(t, c.A,
		"*filter", ":KUBE-FIREWALL - [0:0]", ":KUBE-ROUTER-INPUT - [0:0]",
		"-A INPUT -j KUBE-FIREWALL", "-A KUBE-FIREWALL -p tcp --dport 23 -j DROP", "COMMIT",
		"*nat", ":CNI-HOSTPORT-DNAT - [0:0]", "-A PREROUTING -j CNI-HOSTPORT-DNAT", "COMMIT")
	// Links take their link-local addresses a moment after they come up.
	foreignWorks := lab.From(c.Outside.Via(c.A)).To(foreign).Reaches(foreignPod)
	lab.Expect(t, foreignWorks)
	before := c.A.State(t)

	proxy := c.A.StartProxy(t, lab.ProxyOptions{})
	svc := lab.CreateService(t, lab.Ready(c.A.Pods[0], c.B.Pods[0]), lab.EveryFrontend, lab.ExternalLocal, lab.SourceRanges(c.Outside.Subnet.Strings()...))
	lab.CreateService(t, nil, lab.EveryFrontend)
	c.Sync(t)
	lab.Verify(t, lab.From(c.Outside.Via(c.A)).To(external(svc, c.A)).Reaches(c.A.Pods[0]).Probes(1), foreignWorks)
	proxy.Stop(t)

	runCleanup(t, c.A)
	verifyState(t, c.A, before)
	lab.Verify(t, lab.From(c.A.Client).To(svc.ClusterIP()).IsDropped(), foreignWorks)
	// With nothing left to remove, it succeeds too.
	runCleanup(t, c.A)
}
