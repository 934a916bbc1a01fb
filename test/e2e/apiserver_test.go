//go:build lab && long

package e2e

import (
	"context"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ipvs-proxy/ipvs-proxy/test/lab"
)

func TestAPIServerGoesAndReturnsWithExpiredWatches(t *testing.T) {
	c := lab.NewCluster(t, lab.ClusterOptions{})
	c.StartProxies(t, flags("--ipvs-sync-period=1s"))
	old, fresh := c.A.Pods[0], c.B.Pods[0]
	changed := lab.CreateService(t, lab.Ready(old), overTCP, lab.EveryFrontend)
	deleted := lab.CreateService(t, lab.Ready(old), lab.EveryFrontend)
	c.Sync(t)
	load := lab.StartLoad(t, append(c.Paths(c.A, every(changed, c.A)), c.Paths(c.B, every(changed, c.B))...), 1)

	// Node A's proxy lives through the outage, and node B's starts during it.
	lab.StopAPIServer(t)
	c.B.Proxy().Restart(t)
	lab.ExpireWatches(t)
	// The nodes stay cut off a little longer, so that they miss some changes.
	cut := &netlink.Route{Dst: &net.IPNet{IP: lab.APIServer.Addr().AsSlice(), Mask: net.CIDRMask(32, 32)}, Type: unix.RTN_UNREACHABLE}
	for _, n := range c.Nodes() {
		check(t, n.Netlink.RouteAdd(cut))
	}
	lab.StartAPIServer(t)
	changed.SetEndpoints(t, lab.Ready(fresh)...)
	deleted.Delete(t)
	created := lab.CreateService(t, lab.Ready(fresh))
	load.Round()
	for _, n := range c.Nodes() {
		expectStatus(t, n, "/livez", http.StatusOK)
		lab.Verify(t, lab.From(n.Client.With(lab.Resetting)).To(changed.ClusterIP(), deleted.ClusterIP()).Reaches(old).Probes(1))
	}

	returned := time.Now()
	for _, n := range c.Nodes() {
		check(t, n.Netlink.RouteDel(cut))
	}
	c.Sync(t)
	t.Logf("both nodes caught up in %v", time.Since(returned).Round(time.Millisecond))
	load.VerifyNoLoss(t)
	for _, n := range c.Nodes() {
		lab.Verify(t, lab.From(n.Client).To(changed.ClusterIP(), created.ClusterIP()).Reaches(fresh).Probes(2))
		expectNoTrace(t, n, deleted)
	}
}

// allowReading lets a user list and watch resources, until the test ends.
func allowReading(t *testing.T, user, group string, resources ...string) {
	t.Helper()
	rbac, meta := lab.API().RbacV1(), metav1.ObjectMeta{Name: user + "-" + resources[0]}
	_, err := rbac.ClusterRoles().Create(t.Context(), &rbacv1.ClusterRole{
		ObjectMeta: meta,
		Rules:      []rbacv1.PolicyRule{{APIGroups: []string{group}, Resources: resources, Verbs: []string{"list", "watch"}}},
	}, metav1.CreateOptions{})
	check(t, err)
	t.Cleanup(func() { check(t, rbac.ClusterRoles().Delete(context.Background(), meta.Name, metav1.DeleteOptions{})) })
	_, err = rbac.ClusterRoleBindings().Create(t.Context(), &rbacv1.ClusterRoleBinding{
		ObjectMeta: meta,
		Subjects:   []rbacv1.Subject{{Kind: rbacv1.UserKind, Name: user}},
		RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: meta.Name},
	}, metav1.CreateOptions{})
	check(t, err)
	t.Cleanup(func() {
		check(t, rbac.ClusterRoleBindings().Delete(context.Background(), meta.Name, metav1.DeleteOptions{}))
	})
}

func TestNothingIsDeletedUntilEverythingIsListed(t *testing.T) {
	t.Parallel()
	c := startOnA(t, lab.ProxyOptions{})
	pod := c.B.Pods[0]
	kept, deleted := lab.CreateService(t, lab.Ready(pod)), lab.CreateService(t, lab.Ready(pod))
	c.A.Sync(t)
	c.A.Proxy().Stop(t)
	deleted.Delete(t)

	// This user sees the Services, and not yet their endpoints.
	const user = "without-slices"
	allowReading(t, user, "", "services", "nodes")
	admin, err := os.ReadFile(lab.WriteKubeconfig(t, lab.APIServer, lab.AdminToken))
	check(t, err)
	kubeconfig := lab.WriteFile(t, "kubeconfig", strings.Replace(string(admin), "{token:", "{as: "+user+", token:", 1))
	proxy := c.A.StartProxy(t, flags("--kubeconfig="+kubeconfig, "--ipvs-sync-period=500ms"))
	proxy.ExpectLog(t, "forbidden")
	// This answers 200 once the Node has been listed.
	expectStatus(t, c.A, "/healthz", http.StatusOK)
	for end := time.Now().Add(2 * time.Second); time.Now().Before(end); time.Sleep(200 * time.Millisecond) {
		lab.Verify(t, lab.From(c.A.Client.With(lab.Resetting)).To(kept.ClusterIP(), deleted.ClusterIP()).Reaches(pod).Probes(1))
	}

	allowReading(t, user, "discovery.k8s.io", "endpointslices")
	c.A.Sync(t)
	lab.Verify(t, lab.From(c.A.Client).To(kept.ClusterIP()).Reaches(pod).Probes(1))
	expectNoTrace(t, c.A, deleted)
}
