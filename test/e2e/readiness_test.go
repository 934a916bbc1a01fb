//go:build lab

package e2e

import (
	"context"
	"net/http"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ipvs-proxy/ipvs-proxy/test/lab"
)

func TestReadyzWaitsForTheFirstSync(t *testing.T) {
	t.Parallel()
	c := lab.NewCluster(t, lab.ClusterOptions{})
	// In this mode the first sync waits for the Node's podCIDR. The Node comes late, and its podCIDR later.
	name := c.A.Name + "-late"
	c.A.StartProxy(t, flags("--hostname-override="+name, "--detect-local-mode=NodeCIDR"))
	c.A.Proxy().ExpectLog(t, "Listed the cluster")
	expectStatus(t, c.A, "/readyz", http.StatusServiceUnavailable)
	ask(t, c.A, "status", 1, `^Node: +the cluster has no Node "`+name+`": set --hostname-override`)

	nodes := lab.API().CoreV1().Nodes()
	node, err := nodes.Create(t.Context(), &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
	check(t, err)
	t.Cleanup(func() { check(t, nodes.Delete(context.Background(), name, metav1.DeleteOptions{})) })
	expectStatus(t, c.A, "/healthz", http.StatusOK)
	expectStatus(t, c.A, "/readyz", http.StatusServiceUnavailable)

	node.Spec.PodCIDRs = lab.PodRange.Strings()
	node.Spec.PodCIDR = node.Spec.PodCIDRs[0]
	_, err = nodes.Update(t.Context(), node, metav1.UpdateOptions{})
	check(t, err)
	expectStatus(t, c.A, "/readyz", http.StatusOK)
	ask(t, c.A, "status", 0, `^Ready: +yes`)
}
