//go:build lab && long

package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/ipvs-proxy/ipvs-proxy/test/lab"
)

func TestUpgradeFromV1WithoutBinding(t *testing.T) {
	t.Parallel()
	n, services := upgradeFromV1(t, "none", "")
	// Calico takes a local route on any other link for an address of the host.
	lab.Eventually(t, func() error {
		routes := n.Run(t, "ip", "route", "show", "table", "all", "type", "local")
		for _, svc := range services {
			for _, addr := range svc.ClusterAddrs() {
				route := fmt.Sprintf("local %s dev ", addr)
				if strings.Count(routes, route) != 1 || !strings.Contains(routes, route+"kube-ipvs0 ") {
					return fmt.Errorf("want one local route to %s, on kube-ipvs0, got:\n%s", addr, routes)
				}
			}
		}
		return nil
	})
}

func TestUpgradeFromV1WithoutAPodDetector(t *testing.T) {
	t.Parallel()
	upgradeFromV1(t, "cluster", "--cluster-cidr")
}

func TestUpgradeFromV1WithAllBound(t *testing.T) {
	t.Parallel()
	n, services := upgradeFromV1(t, "all", "")
	for _, svc := range services {
		for _, f := range slices.Concat(svc.ClusterIP(), svc.ExternalIP(), svc.LoadBalancerIP()).Over(lab.TCP) {
			if !isBound(t, n, f.Addr.Addr()) {
				t.Errorf("%s has left kube-ipvs0", f.Addr.Addr())
			}
		}
	}
}
