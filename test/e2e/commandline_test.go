//go:build lab

package e2e

import (
	"fmt"
	"net/netip"
	"os"
	"runtime"
	"strconv"
	"strings"
	"testing"

	"github.com/ipvs-proxy/ipvs-proxy/test/lab"
)

// verifyServes wants a proxy that has just started on node A to serve a Service.
func verifyServes(t *testing.T, c *lab.Cluster) {
	t.Helper()
	svc := lab.CreateService(t, lab.Ready(c.B.Pods[0]))
	c.Sync(t)
	lab.Verify(t, lab.From(c.A.Client).To(svc.ClusterIP()).Reaches(c.B.Pods[0]).Showing(c.A.Client))
}

func TestConfigFile(t *testing.T) {
	t.Parallel()
	c := startOnA(t, lab.ProxyOptions{
		Config: lab.ConfigFile("clusterCIDR: "+lab.PodRange.String(), "iptables: {masqueradeAll: true}", "ipvs: {scheduler: lc}"),
		// Our own flags act beside the file; kube-proxy's are overridden by it.
		Flags: []string{"--steering-mark-bit=12", "--ipvs-scheduler=wrr"},
	})
	// Another program clears the default bit, which would undo the masquerade.
	restore(t, c.A, "*mangle", "-A POSTROUTING -j CONNMARK --set-xmark 0/0x8000", "COMMIT")
	pod := c.B.Pods[0]
	svc := lab.CreateService(t, lab.Ready(pod), lab.LoadBalancer)
	c.Sync(t)

	lab.Verify(t, fromEverywhere(c, func(from lab.Check) lab.Check {
		return from.To(every(svc, c.A)).Reaches(pod).Showing(c.A).Probes(1)
	})...)
	if got := c.A.VirtualServers(t)[svc.ClusterIP()[0]].Scheduler; got != "lc" {
		t.Errorf("the scheduler is %q, want the file's lc", got)
	}
}

func TestMasterOverridesKubeconfig(t *testing.T) {
	t.Parallel()
	closedPort := netip.AddrPortFrom(lab.APIServer.Addr(), 1)
	verifyServes(t, startOnA(t, flags(
		"--kubeconfig="+lab.WriteKubeconfig(t, closedPort, lab.ProxyToken),
		"--master=https://"+lab.APIServer.String(),
	)))
}

func TestInClusterCredentials(t *testing.T) {
	t.Parallel()
	const dir = "/var/run/secrets/kubernetes.io/serviceaccount"
	t.Cleanup(func() { check(t, os.RemoveAll(dir)) })
	check(t, os.MkdirAll(dir, 0o700))
	check(t, os.WriteFile(dir+"/token", []byte(lab.ProxyToken), 0o600))
	check(t, os.Symlink(lab.CAFile(), dir+"/ca.crt"))

	verifyServes(t, startOnA(t, lab.ProxyOptions{
		Omit: "--kubeconfig",
		Env: []string{
			fmt.Sprint("KUBERNETES_SERVICE_HOST=", lab.APIServer.Addr()),
			fmt.Sprint("KUBERNETES_SERVICE_PORT=", lab.APIServer.Port()),
		},
	}))
}

func TestMasqueradeAll(t *testing.T) {
	t.Parallel()
	c := startOnA(t, flags("--masquerade-all"))
	svc := lab.CreateService(t, lab.Ready(c.A.Pods[0], c.B.Pods[0]))
	c.Sync(t)

	lab.Verify(t,
		lab.From(c.A.Client).To(svc.ClusterIP()).Reaches(c.A.Pods[0], c.B.Pods[0]).Showing(c.A),
		lab.From(c.A.Client).To(c.B.Pods[0].Addrs.Port(lab.TargetPort)).Reaches(c.B.Pods[0]).Showing(c.A.Client),
	)
}

func TestScheduler(t *testing.T) {
	t.Parallel()
	c := startOnA(t, flags("--ipvs-scheduler=sh"))
	svc := lab.CreateService(t, lab.Ready(c.A.Pods[0], c.B.Pods[0], c.B.Pods[1]), lab.NodePort)
	c.Sync(t)

	// Source hashing keeps a client on one pod, where round robin would not.
	verifySticks(t, c.A.Client, every(svc, c.A))
}

func TestVersion(t *testing.T) {
	t.Parallel()
	output, status := lab.Shared(t).A.RunProxy(t, lab.ProxyOptions{Bare: true, Flags: []string{"--version"}})
	if status != 0 || strings.Count(output, "\n") != 1 || len(strings.Fields(output)) < 2 {
		t.Errorf("want status 0 and one line with a name and a version, got %d and %q", status, output)
	}
}

const conntrackMax = "net.netfilter.nf_conntrack_max"

func TestConntrackSizes(t *testing.T) {
	n := lab.FirstNamespaceNode(t)
	before, err := strconv.Atoi(n.Sysctl(t, conntrackMax))
	check(t, err)
	t.Cleanup(func() {
		n.SetSysctl(t, conntrackMax, strconv.Itoa(before))
		runCleanup(t, n)
	})

	perCore := before/runtime.NumCPU() + 50000
	for _, tc := range []struct{ least, want int }{
		{least: 1000, want: perCore * runtime.NumCPU()},
		{least: before + 400000, want: before + 400000},
	} {
		proxy := n.StartProxy(t, flags(fmt.Sprint("--conntrack-max-per-core=", perCore), fmt.Sprint("--conntrack-min=", tc.least)))
		lab.Eventually(t, func() error {
			if got := n.Sysctl(t, conntrackMax); got != strconv.Itoa(tc.want) {
				return fmt.Errorf("%s is %s, want %d", conntrackMax, got, tc.want)
			}
			if got, _ := strconv.Atoi(n.Sysctl(t, "net.netfilter.nf_conntrack_buckets")); got < tc.want/4 {
				return fmt.Errorf("the hash table has %d buckets, want at least %d", got, tc.want/4)
			}
			return nil
		})
		proxy.Stop(t)
	}
}

func TestConntrackSizeThatCannotBeSetIsOnlyAWarning(t *testing.T) {
	t.Parallel()
	c := startOnA(t, flags("--conntrack-max-per-core=500000"))
	verifyServes(t, c)
	c.A.Proxy().ExpectLog(t, "conntrack")
}
