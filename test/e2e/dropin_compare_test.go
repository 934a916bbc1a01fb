//go:build lab && long

package e2e

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ipvs-proxy/ipvs-proxy/test/lab"
)

// helpLine matches a flag's name and, unless it is a switch, its type.
var helpLine = regexp.MustCompile(`(?m)^ +(?:-\w, )?--([\w-]+)(?: (\S+))?(?:  |$)`)

func TestEveryFlagOfKubeProxyIsAccepted(t *testing.T) {
	t.Parallel()
	n := lab.Shared(t).A
	help, status := n.RunProxy(t, lab.ProxyOptions{Implementation: lab.KubeProxyIPVS, Bare: true, Flags: []string{"--help"}})
	found := helpLine.FindAllStringSubmatch(help, -1)
	if status != 0 || len(found) < 40 {
		t.Fatalf("kube-proxy --help gave status %d and %d flags:\n%s", status, len(found), help)
	}
	values := map[string]string{
		"": "false", "duration": "1s", "ip": "0.0.0.0", "ipport": "0.0.0.0:1", "mapStringBool": "AllBeta=true", "pattern=N,...": "loop=1",
		"version[=true]": "false", "ProxyMode": "ipvs", "LocalMode": "NodeCIDR", "strings": "10.0.0.0/8", "traceLocation": "a.go:1",
	}
	var args []string
	for _, flag := range found {
		args = append(args, "--"+flag[1]+"="+cmp.Or(values[flag[2]], "1"))
	}
	// Flags are parsed before --help acts, so one start checks them all.
	if output, status := n.RunProxy(t, lab.ProxyOptions{Bare: true, Flags: append(args, "--help")}); status != 0 {
		t.Errorf("status %d for %s:\n%s", status, args, output)
	}
	t.Logf("%d flags", len(args))
}

// jsonShape lists the paths and types in a JSON value.
func jsonShape(path string, value any) []string {
	object, ok := value.(map[string]any)
	if !ok {
		return []string{fmt.Sprintf("%s %T", path, value)}
	}
	var shape []string
	for key, member := range object {
		shape = append(shape, jsonShape(path+"."+key, member)...)
	}
	slices.Sort(shape)
	return shape
}

// outline reduces an answer to what two correct proxies have in common.
func outline(t *testing.T, n *lab.Node, port uint16, path string) string {
	t.Helper()
	response, err := n.GetLocal(port, path)
	check(t, err)
	body := response.Body
	var object map[string]any
	if json.Unmarshal([]byte(body), &object) == nil {
		if _, ok := object["kubeproxy.config.k8s.io"].(map[string]any); ok {
			// kube-proxy 1.34 serves its internal field names, and later ones the file's.
			object["kubeproxy.config.k8s.io"] = "an object"
		}
		body = strings.Join(jsonShape("", object), ", ")
	}
	return fmt.Sprintf("%d, %s, %s: %q", response.Status, response.Header.Get("Content-Type"), response.Header.Get("X-Content-Type-Options"), body)
}

// kubeProxySeries lists the types and series of the kubeproxy_ metrics, without values.
func kubeProxySeries(t *testing.T, n *lab.Node) (series []string) {
	t.Helper()
	response, err := n.GetLocal(metricsPort, "/metrics")
	check(t, err)
	for line := range strings.Lines(response.Body) {
		if strings.HasPrefix(line, "# TYPE kubeproxy_") {
			series = append(series, strings.TrimSpace(line))
		} else if strings.HasPrefix(line, "kubeproxy_") {
			series = append(series, strings.Fields(line)[0])
		}
	}
	return series
}

func startingEvent(t *testing.T, n *lab.Node) (outline string) {
	t.Helper()
	lab.Eventually(t, func() error {
		list, err := lab.API().EventsV1().Events(metav1.NamespaceAll).List(t.Context(), metav1.ListOptions{FieldSelector: "reason=Starting,regarding.name=" + n.Name})
		if err != nil || len(list.Items) == 0 {
			return fmt.Errorf("no Starting Event about %s (%s)", n, fmt.Sprint(err))
		}
		e := list.Items[0]
		outline = fmt.Sprintln(e.Namespace, e.Type, e.Action, e.ReportingController, e.Regarding.Kind, e.Regarding.Name)
		return nil
	})
	return strings.ReplaceAll(outline, n.Name, "NODE")
}

// Not parallel, for the reason given at lab.ForEachKubeProxyMode.
func TestLooksLikeKubeProxyFromOutside(t *testing.T) {
	c := lab.NewCluster(t, lab.ClusterOptions{})
	ours, theirs := c.A, c.B
	// kube-proxy serves some series only once they have a value.
	lab.CreateService(t, lab.Ready(ours.Pods[0]), overUDP, lab.InternalLocal)
	ours.StartProxy(t, lab.ProxyOptions{})
	theirs.StartKubeProxy(t, lab.KubeProxyIPVS)
	ours.Sync(t)
	compare := func(t *testing.T, port uint16, paths ...string) {
		t.Helper()
		for _, path := range paths {
			if got, want := outline(t, ours, port, path), outline(t, theirs, port, path); got != want {
				t.Errorf("%s on port %d:\n got %s\nwant %s", path, port, got, want)
			}
		}
	}

	t.Run("Pages", func(t *testing.T) {
		compare(t, healthPort, "/healthz", "/livez", "/absent")
		compare(t, metricsPort, "/healthz", "/proxyMode", "/configz", "/debug/pprof/")
	})
	t.Run("AutoscalerTaint", func(t *testing.T) {
		for _, n := range c.Nodes() {
			n.Update(t, func(node *corev1.Node) {
				node.Spec.Taints = []corev1.Taint{{Key: "ToBeDeletedByClusterAutoscaler", Effect: corev1.TaintEffectNoSchedule}}
			})
			expectStatus(t, n, "/healthz", http.StatusServiceUnavailable)
			expectStatus(t, n, "/livez", http.StatusOK)
		}
		compare(t, healthPort, "/healthz", "/livez")
		ours.Update(t, func(node *corev1.Node) { node.Spec.Taints = nil })
		expectStatus(t, ours, "/healthz", http.StatusOK)
	})
	t.Run("StartingEvent", func(t *testing.T) {
		if got, want := startingEvent(t, ours), startingEvent(t, theirs); got != want {
			t.Errorf("\n got %swant %s", got, want)
		}
	})
	t.Run("Metrics", func(t *testing.T) {
		got, want := kubeProxySeries(t, ours), kubeProxySeries(t, theirs)
		if len(want) < 40 {
			t.Fatalf("kube-proxy serves only %q", want)
		}
		for _, series := range want {
			if !slices.Contains(got, series) {
				t.Errorf("missing: %s", series)
			}
		}
		// A further bucket would change what a dashboard's quantiles show.
		for _, series := range got {
			labels, _, isBucket := strings.Cut(series, "le=")
			if isBucket && !slices.Contains(want, series) && slices.Contains(want, labels+`le="+Inf"}`) {
				t.Errorf("kube-proxy has no %s", series)
			}
		}
		t.Logf("compared %d lines, of %d metrics", len(want), strings.Count(strings.Join(want, ""), "# TYPE"))
	})
}
