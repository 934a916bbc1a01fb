//go:build lab

package e2e

import (
	"fmt"
	"net/netip"
	"testing"

	"github.com/ipvs-proxy/ipvs-proxy/test/lab"
)

// addHostPort does what the CNI portmap plugin does for a hostPort: it
// translates the port on every address that the node takes for its own.
func addHostPort(t *testing.T, n *lab.Node, port uint16, pod *lab.Host) {
	t.Helper()
	for family, addr := range pod.Addrs {
		lines := []string{"*nat"}
		for _, chain := range []string{"PREROUTING", "OUTPUT"} {
			for _, protocol := range []string{"tcp", "udp"} {
				lines = append(lines, fmt.Sprintf("-A %s -p %s --dport %d -m addrtype --dst-type LOCAL -j DNAT --to-destination %s",
					chain, protocol, port, netip.AddrPortFrom(addr, lab.TargetPort)))
			}
		}
		n.Restore(t, lab.Family(family), append(lines, "COMMIT")...)
	}
}

func TestHostPortDoesNotCaptureAServicePort(t *testing.T) {
	t.Parallel()
	c := lab.Shared(t)
	port, endpoint, hostPortPod := lab.NewPort(), c.B.Pods[0], c.A.Pods[1]
	addHostPort(t, c.A, port, hostPortPod)
	svc := lab.CreateService(t, lab.Ready(endpoint), lab.EveryFrontend, onPort(port))
	c.Sync(t)

	lab.Verify(t, fromEverywhere(c, func(from lab.Check) lab.Check {
		return from.To(svc.ClusterIP(), svc.ExternalIP(), svc.LoadBalancerIP()).Reaches(endpoint).Probes(1)
	})...)
	lab.Verify(t, fromEverywhere(c, func(from lab.Check) lab.Check {
		return from.To(c.A.Addrs.Port(port)).Reaches(hostPortPod).Probes(1)
	})...)
}
