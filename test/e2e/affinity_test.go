//go:build lab

package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/test/lab"
)

// verifySticks wants the client to stay with one pod on each frontend, and
// returns the names of those pods.
func verifySticks(t *testing.T, client *lab.Host, frontends lab.Frontends) map[lab.Frontend]string {
	t.Helper()
	pods := map[lab.Frontend]string{}
	for _, to := range frontends {
		for range 4 {
			answer, err := client.Probe(to)
			if err != nil {
				t.Fatalf("%s to %s: %v", client, to, err)
			}
			if first, ok := pods[to]; ok && answer.Backend != first {
				t.Fatalf("%s to %s reached %s, and then %s", client, to, first, answer.Backend)
			}
			pods[to] = answer.Backend
		}
	}
	return pods
}

func TestAffinityIsSwitchedOnAndOff(t *testing.T) {
	t.Parallel()
	c := lab.Shared(t)
	a, b, outside := c.A.Pods[0], c.B.Pods[0], c.Outside.Via(c.A)
	svc := lab.CreateService(t, lab.Ready(a, b), lab.LoadBalancer)
	spreads := []lab.Check{
		lab.From(c.A.Client).To(svc.ClusterIP()).Reaches(a, b),
		lab.From(outside).To(external(svc, c.A)).Reaches(a, b),
	}
	lab.Expect(t, spreads...)
	conns := slices.Concat(hold(t, c.A.Client, svc.ClusterIP()), hold(t, outside, external(svc, c.A)))

	svc.Update(t, lab.Affinity(3600))
	c.Sync(t)
	verifySticks(t, c.A.Client, svc.ClusterIP())
	verifySticks(t, c.A.Host, svc.ClusterIP())
	verifySticks(t, outside, external(svc, c.A))
	conns = append(conns, hold(t, c.A.Client, svc.ClusterIP())...)
	verifyEcho(t, conns, 100)

	svc.Update(t, lab.NoAffinity)
	c.Sync(t)
	lab.Verify(t, spreads...)
	verifyEcho(t, conns, 100)
}

func TestAffinityIsPerClientAndEndsWithTheEndpoint(t *testing.T) {
	t.Parallel()
	c := lab.Shared(t)
	svc := lab.CreateService(t, lab.Ready(c.B.Pods[0], c.B.Pods[1]), lab.Affinity(3600))
	c.Sync(t)

	// The clients' addresses are neighbours, so a mask that is too short shows.
	first, second := verifySticks(t, c.A.Pods[0], svc.ClusterIP()), verifySticks(t, c.A.Pods[1], svc.ClusterIP())
	for to, pod := range first {
		if second[to] == pod {
			t.Errorf("on %s both clients stick to %s, where they should take turns", to, pod)
		}
	}

	svc.SetEndpoints(t, lab.Ready(c.B.Pods[1])...)
	c.Sync(t)
	lab.Verify(t,
		lab.From(c.A.Pods[0]).To(svc.ClusterIP()).Reaches(c.B.Pods[1]),
		lab.From(c.A.Pods[1]).To(svc.ClusterIP()).Reaches(c.B.Pods[1]),
	)
}

func TestAffinityTimesOut(t *testing.T) {
	t.Parallel()
	// IPVS keeps an affinity while it remembers any of the client's
	// connections. For TCP that takes two minutes; for UDP it can be short.
	c := startOnA(t, flags("--ipvs-udp-timeout=1s"))
	const seconds = 10
	svc := lab.CreateService(t, lab.Ready(c.B.Pods[0], c.B.Pods[1]), lab.Affinity(seconds))
	c.Sync(t)
	frontends := svc.ClusterIP().Over(lab.UDP)

	before := verifySticks(t, c.A.Client, frontends)
	time.Sleep(seconds * time.Second)
	// A timer can be late, and the listing can skip an entry, so it must be empty twice.
	lab.Eventually(t, func() error {
		if listing := readProcNet(t, c.A, "ip_vs_conn") + readProcNet(t, c.A, "ip_vs_conn"); strings.Contains(listing, " 0000 ") {
			return fmt.Errorf("IPVS still has an affinity, which it lists with the client port 0:\n%s", listing)
		}
		return nil
	})
	for to, pod := range verifySticks(t, c.A.Client, frontends) {
		if pod == before[to] {
			t.Errorf("on %s the client still reaches %s after the timeout, though it is the other pod's turn", to, pod)
		}
	}
}
