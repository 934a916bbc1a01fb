//go:build lab

package e2e

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/ipvs-proxy/ipvs-proxy/test/lab"
)

// childPageFaults grows whenever a process has run a child.
func childPageFaults(t *testing.T, pid int) string {
	t.Helper()
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	check(t, err)
	const cminflt = 10
	return strings.Fields(string(stat))[cminflt]
}

// The test runs alone, so that no other Service changes meanwhile.
func TestEndpointChangeStartsNoProcessAndTouchesOneService(t *testing.T) {
	// The periodic audit does start processes.
	c := startOnA(t, flags("--ipvs-sync-period=1h"))
	a1, a2, b1, b2 := c.A.Pods[0], c.A.Pods[1], c.B.Pods[0], c.B.Pods[1]
	lab.CreateService(t, lab.Ready(a1, b1), lab.EveryFrontend)
	svc := lab.CreateService(t, lab.Ready(a1, b1), lab.EveryFrontend, lab.ExternalLocal)
	c.Sync(t)
	// The first change also waits until the traces of Sync itself are gone.
	change := func(pods ...lab.Party) {
		t.Helper()
		svc.SetEndpoints(t, lab.Ready(pods...)...)
		lab.Expect(t, lab.From(c.A.Client).To(svc.ClusterIP(), svc.LoadBalancerIP()).Reaches(pods...))
	}
	change(a1, b2)

	recorder := c.A.RecordIPVSWrites(t)
	before := childPageFaults(t, c.A.Proxy().PID())
	change(a2, b1)
	change(b1, b2)
	change(a1, a2)

	writes := recorder.Writes(t)
	if lab.UsesNftables() {
		// With this firewall, neither does any other change.
		added := lab.CreateService(t, lab.Ready(a1), lab.EveryFrontend, lab.ExternalLocal, lab.SourceRanges(c.Outside.Subnet.Strings()...))
		lab.Expect(t, lab.From(c.Outside.Via(c.A)).To(added.LoadBalancerIP()).Reaches(a1).Probes(1))
		added.Delete(t)
		c.Sync(t)
	}

	if before == "0" {
		t.Fatal("the proxy's start ran no child, so the count of their page faults shows nothing")
	}
	if after := childPageFaults(t, c.A.Proxy().PID()); after != before {
		t.Errorf("the proxy ran a process: its children's page faults went from %s to %s", before, after)
	}
	if len(writes) == 0 {
		t.Fatal("no write to IPVS was recorded")
	}
	own := slices.Concat(c.A.Balancers(t, svc), svc.NodePortOn(c.A.Gateway))
	for _, write := range writes {
		if !slices.Contains(own, write.Frontend) {
			t.Errorf("the change touched another Service: %s of %s", write.Command, write.Frontend)
		}
	}
}
