//go:build lab

package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/ipvs-proxy/ipvs-proxy/test/lab"
)

func runInitOnly(t *testing.T, n *lab.Node) {
	t.Helper()
	if output, status := n.RunProxy(t, flags("--init-only")); status != 0 {
		t.Fatalf("--init-only ended with status %d:\n%s", status, output)
	}
}

func TestInitOnlyPreparesAnUnprivilegedRun(t *testing.T) {
	t.Parallel()
	c := lab.NewCluster(t, lab.ClusterOptions{})
	// As in a container that is not privileged.
	confined := lab.ProxyOptions{Wrapper: []string{
		"unshare", "--mount", "sh", "-ec",
		`busybox mount --bind /proc/sys /proc/sys; busybox mount -o remount,bind,ro /proc/sys
		exec setpriv --bounding-set=-all,+net_admin,+net_raw "$@"`, "sh",
	}}
	if output, status := c.A.RunProxy(t, confined); status == 0 || !strings.Contains(output, "--init-only") {
		t.Errorf("want a failure that points to --init-only, got status %d and:\n%s", status, output)
	}

	runInitOnly(t, c.A)
	if table := c.A.VirtualServers(t); len(table) > 0 {
		t.Errorf("--init-only has written %d virtual servers", len(table))
	}
	c.A.StartProxy(t, confined)
	svc := lab.CreateService(t, lab.Ready(c.B.Pods[0]), lab.EveryFrontend)
	c.A.Sync(t)
	lab.Verify(t, allReach(c, every(svc, c.A), c.B.Pods[0])...)
}

func TestStartWithFlagsAloneAndJSONLogs(t *testing.T) {
	t.Parallel()
	c := lab.NewCluster(t, lab.ClusterOptions{})
	// No mode is named, and one flag belongs to another mode.
	proxy := c.A.StartProxy(t, lab.ProxyOptions{Bare: true, Flags: []string{
		"--kubeconfig", lab.ProxyKubeconfig(), "--hostname-override=" + strings.ToUpper(c.A.Name), "--conntrack-max-per-core=0",
		"--detect-local-mode=InterfaceNamePrefix", "--pod-interface-name-prefix=" + lab.PodLinkPrefix,
		"--iptables-sync-period=10s", "--feature-gates=FromTheFuture=true", "--logging-format=json", "--v=3",
	}})
	verifyServes(t, c)
	expectStatus(t, c.A, "/healthz", http.StatusOK)
	proxy.Stop(t)

	var messages []string
	for line := range strings.Lines(proxy.Log()) {
		var entry struct {
			TS  float64
			Msg string
		}
		if err := json.Unmarshal([]byte(line), &entry); err != nil || entry.TS == 0 {
			t.Errorf("want JSON with a time, got %q (%v)", line, err)
		}
		messages = append(messages, entry.Msg)
	}
	for _, word := range []string{"Starting ipvs-proxy", "iptables-sync-period", "FromTheFuture", "Exiting"} {
		if count := strings.Count(strings.Join(messages, "\n"), word); count != 1 {
			t.Errorf("want %q in one message, got it in %d", word, count)
		}
	}
}

func TestStartWithConfigAlone(t *testing.T) {
	t.Parallel()
	c := lab.NewCluster(t, lab.ClusterOptions{})
	file := lab.WriteFile(t, "config", lab.ConfigFile("hostnameOverride: "+c.A.Name, "clusterCIDR: "+lab.PodRange.String(), "featureGates: {KubeProxyIPVS: true}"))
	c.A.StartProxy(t, lab.ProxyOptions{Bare: true, Flags: []string{"--config=" + file}})
	verifyServes(t, c)
	// It has found its Node.
	expectStatus(t, c.A, "/healthz", http.StatusOK)
}

func TestOtherModesAreRefusedBeforeAnythingIsWritten(t *testing.T) {
	t.Parallel()
	n := untouchedNode(t)
	for _, mode := range []string{"iptables", "nftables"} {
		verifyStartFails(t, n, flags("--proxy-mode="+mode), "--proxy-mode", mode)
		file := strings.Replace(lab.ConfigFile(), "mode: ipvs", fmt.Sprint("mode: ", mode), 1)
		verifyStartFails(t, n, lab.ProxyOptions{Config: file}, "mode", "config.conf", mode)
	}
}
