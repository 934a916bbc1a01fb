//go:build lab

package e2e

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/test/lab"
)

func readProcNet(t *testing.T, n *lab.Node, name string) string {
	t.Helper()
	var content []byte
	check(t, n.Do(func() (err error) {
		content, err = os.ReadFile("/proc/thread-self/net/" + name)
		return err
	}))
	return string(content)
}

// idleLife returns how long IPVS will remember a connection that stays idle.
func idleLife(t *testing.T, n *lab.Node, conn *lab.Conn) time.Duration {
	t.Helper()
	var seconds int
	// The listing skips entries when others expire while it is read.
	lab.Eventually(t, func() (err error) {
		for line := range strings.Lines(readProcNet(t, n, "ip_vs_conn")) {
			// Pro FromIP FPrt ToIP TPrt DestIP DPrt State Expires
			fields := strings.Fields(line)
			if fields[0] == "TCP" && fields[1] == fmt.Sprintf("%X", conn.Answer.Source.Addr().AsSlice()) && fields[2] == fmt.Sprintf("%04X", conn.LocalPort) &&
				fields[3] == fmt.Sprintf("%X", conn.Frontend.Addr.Addr().AsSlice()) && fields[7] == "ESTABLISHED" {
				seconds, err = strconv.Atoi(fields[8])
				return err
			}
		}
		return fmt.Errorf("IPVS has no established connection through %s", conn.Frontend)
	})
	return time.Duration(seconds) * time.Second
}

func TestIdleConnectionLivesAsLongAsConntrackKeepsIt(t *testing.T) {
	t.Parallel()
	c := lab.Shared(t)
	svc := lab.CreateService(t, lab.Ready(c.B.Pods[0]), overTCP)
	c.A.Sync(t)
	conn := c.A.Client.Connect(t, svc.ClusterIP().In(lab.IPv4)[0])
	seconds, err := strconv.Atoi(c.A.Sysctl(t, "net.netfilter.nf_conntrack_tcp_timeout_established"))
	check(t, err)
	if got, want := idleLife(t, c.A, conn), time.Duration(seconds)*time.Second-2*lab.Patience; got < want {
		t.Errorf("IPVS forgets an idle connection after %v, want at least %v", got, want)
	}
}

func TestTimeoutsAndSysctls(t *testing.T) {
	t.Parallel()
	n := lab.NewCluster(t, lab.ClusterOptions{}).A
	verifyTimeouts := func(want string) {
		t.Helper()
		if got := n.Run(t, "ipvsadm", "--list", "--timeout"); !strings.HasSuffix(got, ": "+want+"\n") {
			t.Errorf("want %s, got %s", want, got)
		}
	}
	verifySysctls := func(want map[string]string) {
		t.Helper()
		for name, value := range want {
			if got := n.Sysctl(t, name); got != value {
				t.Errorf("%s is %s, want %s", name, got, value)
			}
		}
	}
	// Another user of IPVS has chosen long timeouts, and an old kube-proxy a mode for old kernels.
	n.Run(t, "ipvsadm", "--set", "500000", "77", "88")
	n.SetSysctl(t, "net.ipv4.vs.conn_reuse_mode", "0")
	n.SetSysctl(t, "net.ipv4.ip_forward", "0")

	proxy := n.StartProxy(t, lab.ProxyOptions{})
	n.Sync(t)
	verifyTimeouts("500000 77 88")
	verifySysctls(map[string]string{
		"net.ipv4.ip_forward":                                "1",
		"net.ipv4.vs.conntrack":                              "1",
		"net.ipv4.vs.conn_reuse_mode":                        "1",
		"net.ipv4.vs.expire_nodest_conn":                     "1",
		"net.ipv4.vs.expire_quiescent_template":              "1",
		"net.ipv4.conf.all.arp_ignore":                       "0",
		"net.netfilter.nf_conntrack_tcp_timeout_established": "86400",
		"net.netfilter.nf_conntrack_tcp_timeout_close_wait":  "3600",
	})
	proxy.Stop(t)

	n.StartProxy(t, flags("--ipvs-tcp-timeout=10m", "--ipvs-tcpfin-timeout=30s", "--ipvs-udp-timeout=45s", "--ipvs-strict-arp",
		"--conntrack-tcp-be-liberal", "--conntrack-udp-timeout=40s", "--conntrack-udp-timeout-stream=200s"))
	n.Sync(t)
	verifyTimeouts("600 30 45")
	verifySysctls(map[string]string{
		"net.ipv4.conf.all.arp_ignore":                  "1",
		"net.ipv4.conf.all.arp_announce":                "2",
		"net.netfilter.nf_conntrack_tcp_be_liberal":     "1",
		"net.netfilter.nf_conntrack_udp_timeout":        "40",
		"net.netfilter.nf_conntrack_udp_timeout_stream": "200",
	})
}

func TestConnectionTableIsSizedWhenWeLoadIPVS(t *testing.T) {
	// IPVS can be loaded again once this subtest has ended.
	t.Run("Unload", func(t *testing.T) { lab.RemoveModule(t, "ip_vs") })
	n := lab.NewCluster(t, lab.ClusterOptions{}).A
	runInitOnly(t, n)

	var version string
	var buckets int
	_, err := fmt.Sscanf(readProcNet(t, n, "ip_vs"), "IP Virtual Server version %s (size=%d)", &version, &buckets)
	check(t, err)
	mebibytes, err := strconv.Atoi(os.Getenv("LAB_MEMORY"))
	check(t, err)
	t.Logf("%d buckets for %d MiB", buckets, mebibytes)
	if want := min(48*mebibytes, 1<<20); buckets < want {
		t.Errorf("the connection table has %d buckets, want at least %d", buckets, want)
	}
}
