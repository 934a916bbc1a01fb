//go:build lab && long

package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/ipvs-proxy/ipvs-proxy/test/lab"
)

// It is not parallel, since every running proxy would write all these ranges.
func TestServicePastALimitGetsAnEventAndStaysGuarded(t *testing.T) {
	c := lab.Shared(t)
	pod := c.B.Pods[0]
	// Ranges count in order of address, so the subnet is first and the last host is left out.
	ranges := []string{c.Outside.Subnet[lab.IPv4].String()}
	for i := range 10_000 {
		ranges = append(ranges, fmt.Sprintf("223.0.%d.%d/32", i>>8, i&255))
	}
	large := lab.CreateService(t, lab.Ready(pod), lab.LoadBalancer, lab.SingleStack(lab.IPv4),
		lab.Ports(lab.Port(lab.TCP, 80, lab.TargetPort)), lab.SourceRanges(ranges...))
	other := lab.CreateService(t, lab.Ready(pod))
	if note := large.ExpectWarning(t, "LimitExceeded").Note; !strings.Contains(note, "more than 10000 source ranges") {
		t.Errorf("the Event does not name the limit: %s", note)
	}
	c.Sync(t)

	balanced := large.LoadBalancerIP().In(lab.IPv4)
	lab.Verify(t,
		lab.From(c.A.Client).To(other.ClusterIP()).Reaches(pod).Probes(1),
		lab.From(c.Outside.Via(c.A)).To(balanced).Reaches(pod).Probes(1),
		lab.From(c.Stranger.Via(c.A)).To(balanced).IsDropped())
}
