//go:build lab

package e2e

import (
	"strings"
	"testing"

	"github.com/ipvs-proxy/ipvs-proxy/test/lab"
)

// cleanUp runs --cleanup, with no way to reach the API server.
func cleanUp(t *testing.T, n *lab.Node, more ...string) (output string, status int) {
	t.Helper()
	return n.RunProxy(t, lab.ProxyOptions{Bare: true, Flags: append([]string{"--cleanup"}, more...)})
}

func TestCleanupNamesWhatItCannotRemove(t *testing.T) {
	t.Parallel()
	c := startOnA(t, flags(withIptables))
	svc := lab.CreateService(t, lab.Ready(c.A.Pods[0]), lab.LoadBalancer)
	c.A.Sync(t)
	c.A.Proxy().Stop(t)
	const set = "IPVS-PROXY-6-SERVERS"
	c.A.VerifyDryRun(t, set, "kube-ipvs0", "IPVS-PROXY-PREROUTING", "nftables table ipvs-proxy",
		svc.ClusterIP().In(lab.IPv4)[0].Addr.String(), svc.NodePort(c.A).In(lab.IPv6)[0].Addr.String())

	// The kernel keeps a set for as long as anyone's rule uses it.
	const rule = " FORWARD -m set --match-set " + set + " dst,dst -j ACCEPT"
	c.A.Restore(t, lab.IPv6, "*filter", "-A"+rule, "COMMIT")
	if output, status := cleanUp(t, c.A); status == 0 || !strings.Contains(output, set) {
		t.Errorf("want a failure that names %s, got status %d and:\n%s", set, status, output)
	}
	if table := c.A.VirtualServers(t); len(table) > 0 {
		t.Errorf("want the rest removed, but %d virtual servers remain", len(table))
	}

	c.A.Restore(t, lab.IPv6, "*filter", "-D"+rule, "COMMIT")
	runCleanup(t, c.A)
	if output, status := cleanUp(t, c.A, "--dry-run"); status != 0 || output != "" {
		t.Errorf("want nothing left to list, got status %d and:\n%s", status, output)
	}
}
