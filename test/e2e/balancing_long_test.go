//go:build lab && long

package e2e

import (
	"fmt"
	"net/netip"
	"testing"

	"github.com/ipvs-proxy/ipvs-proxy/test/lab"
)

func TestSlowStart(t *testing.T) {
	t.Parallel()
	c := lab.NewCluster(t, lab.ClusterOptions{})
	old, cold := c.B.Pods[0], c.B.Pods[1]
	slow := lab.CreateService(t, lab.Ready(old), overTCP, lab.Annotated("scheduler=lc", "slow-start=1h"))
	quick := lab.CreateService(t, lab.Ready(old), overTCP, lab.Annotated("scheduler=lc", "slow-start=3s"))
	c.A.StartProxy(t, lab.ProxyOptions{})
	c.Sync(t)
	var held []*lab.Conn
	for _, svc := range []*lab.Service{slow, quick} {
		held = append(held, verifyLanding(t, c.A.Client, svc.ClusterIP()[0], tally{old.Name: 15})...)
		svc.SetEndpoints(t, lab.Ready(old, cold)...)
	}
	c.Sync(t)
	// Without the ramp, all of these would go to the cold pod. With it, that holds a tenth of what the other does.
	verifyLanding(t, c.A.Client, slow.ClusterIP()[0], tally{cold.Name: 3, old.Name: 9})

	to := quick.ClusterIP()[0]
	lab.Eventually(t, func() error {
		if reals := c.A.LookUpServer(t, to).RealServers; reals[netip.AddrPortFrom(cold.Addrs[lab.IPv4], lab.TargetPort)].Weight != 10 {
			return fmt.Errorf("the ramp has not ended: %v", reals)
		}
		return nil
	})
	verifyLanding(t, c.A.Client, to, tally{cold.Name: 15})

	// A third pod would ramp for an hour, and so would the others if a restart took them for new.
	c.A.Proxy().Restart(t)
	c.Sync(t)
	slow.SetEndpoints(t, lab.Ready(old, cold, c.A.Pods[0])...)
	c.Sync(t)
	verifyLanding(t, c.A.Client, slow.ClusterIP()[0], tally{cold.Name: 13, c.A.Pods[0].Name: 2})
	verifyEcho(t, held, 100)
}
