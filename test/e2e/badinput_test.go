//go:build lab

package e2e

import (
	"strings"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/test/lab"
)

// verifyStartFails wants status 1 and one line that holds each of the words.
func verifyStartFails(t *testing.T, n *lab.Node, options lab.ProxyOptions, words ...string) {
	t.Helper()
	options.Flags = append(options.Flags, "-v=0")
	output, status := n.RunProxy(t, options)
	if status != 1 || strings.Count(output, "\n") != 1 {
		t.Errorf("want status 1 and one line, got status %d and:\n%s", status, output)
	}
	for _, word := range words {
		if !strings.Contains(output, word) {
			t.Errorf("want the message to name %q, got:\n%s", word, output)
		}
	}
}

// untouchedNode returns a node on which nothing may be written during the test.
func untouchedNode(t *testing.T) *lab.Node {
	t.Helper()
	n := lab.NewCluster(t, lab.ClusterOptions{}).A
	n.SetSysctl(t, "net.ipv4.ip_forward", "0")
	before := n.State(t)
	t.Cleanup(func() {
		verifyState(t, n, before)
		if n.Sysctl(t, "net.ipv4.ip_forward") != "0" {
			t.Error("a start that failed has changed a sysctl")
		}
	})
	return n
}

func TestKernelWithoutIPVSEndsTheStart(t *testing.T) {
	lab.RemoveModule(t, "ip_vs")
	verifyStartFails(t, untouchedNode(t), lab.ProxyOptions{}, "IPVS", "ip_vs")
}

func TestBadInputEndsTheStart(t *testing.T) {
	t.Parallel()
	n := untouchedNode(t)
	for _, tc := range []struct {
		name    string
		options lab.ProxyOptions
		names   string
	}{
		{"MissingPrivilege", lab.ProxyOptions{Wrapper: []string{"setpriv", "--bounding-set=-net_admin"}}, "NET_ADMIN"},
		{"UnknownScheduler", flags("--ipvs-scheduler=fastest"), "fastest"},
		{"MalformedCIDR", flags("--cluster-cidr=10.244.0.0/33"), "10.244.0.0/33"},
		{"MissingKubeconfig", flags("--kubeconfig=/no/such/kubeconfig"), "/no/such/kubeconfig"},
		{"MissingConfig", flags("--config=/no/such/config"), "/no/such/config"},
		{"ConfigThatIsNotYAML", lab.ProxyOptions{Config: "{mode: [ipvs"}, "config.conf"},
		{"ConfigWithWrongType", lab.ProxyOptions{Config: lab.ConfigFile("ipvs: {strictARP: often}")}, "strictARP"},
	} {
		t.Run(tc.name, func(t *testing.T) { verifyStartFails(t, n, tc.options, tc.names) })
	}
}

func TestUnreachableAPIServerIsRetried(t *testing.T) {
	t.Parallel()
	c := lab.NewCluster(t, lab.ClusterOptions{})
	cut := &netlink.Route{Dst: netlink.NewIPNet(lab.APIServer.Addr().AsSlice()), Type: unix.RTN_UNREACHABLE}
	check(t, c.A.Netlink.RouteAdd(cut))
	proxy := c.A.StartProxy(t, lab.ProxyOptions{})
	proxy.ExpectLog(t, "no route to host")
	time.Sleep(time.Second)

	check(t, c.A.Netlink.RouteDel(cut))
	verifyServes(t, c)
}

func TestServiceThatCannotBeProgrammedBlocksNoOther(t *testing.T) {
	t.Parallel()
	c := lab.Shared(t)
	taken, pod, foreignPod := lab.NewExternalAddrs(), c.B.Pods[0], c.A.Pods[1]
	foreign := taken.Port(lab.ServicePort).Over(lab.TCP).In(lab.IPv4)
	addForeignServer(t, c.A, foreign[0].Addr, foreignPod)
	t.Cleanup(func() { c.A.Run(t, "ipvsadm", "--delete-service", "--tcp-service", foreign[0].Addr.String()) })

	blocked := lab.CreateService(t, lab.Ready(pod), lab.ExternalIPs(taken))
	other := lab.CreateService(t, lab.Ready(pod), lab.LoadBalancer)
	blocked.ExpectWarning(t, "ProgrammingFailed")
	c.Sync(t)
	lab.Verify(t,
		lab.From(c.A.Client).To(every(other, c.A), blocked.ClusterIP()).Reaches(pod).Probes(1),
		lab.From(c.A).To(foreign).Reaches(foreignPod),
	)

	blocked.Delete(t)
	c.Sync(t)
	lab.Verify(t, lab.From(c.A).To(foreign).Reaches(foreignPod))
}
