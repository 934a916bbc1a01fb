//go:build lab && long

package e2e

import (
	"testing"

	"github.com/ipvs-proxy/ipvs-proxy/test/lab"
)

func TestVIPBinding(t *testing.T) {
	t.Parallel()
	for _, tc := range []struct {
		mode              string
		cluster, external bool
	}{
		{"cluster", true, false},
		{"all", true, true},
		{"none", false, false},
	} {
		t.Run(tc.mode, func(t *testing.T) {
			t.Parallel()
			c := startOnA(t, flags("--vip-binding="+tc.mode))
			svc := lab.CreateService(t, lab.Ready(c.B.Pods[0]), lab.EveryFrontend)
			verifyRoutingOnA(t, c)
			verifyNoHostDaemon(t, c, svc)

			verifyBound := func(frontends lab.Frontends, want bool) {
				for _, f := range frontends {
					if got := isBound(t, c.A, f.Addr.Addr()); got != want {
						t.Errorf("%s is on kube-ipvs0: %v, want %v", f.Addr.Addr(), got, want)
					}
				}
			}
			verifyBound(svc.ClusterIP(), tc.cluster)
			verifyBound(append(svc.ExternalIP(), svc.LoadBalancerIP()...), tc.external)
		})
	}
}
