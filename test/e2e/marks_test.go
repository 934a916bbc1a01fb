//go:build lab

package e2e

import (
	"fmt"
	"slices"
	"testing"

	"github.com/ipvs-proxy/ipvs-proxy/test/lab"
)

// markingProgram marks every packet, copies the mark as it is told, and drops a packet whose mark has changed.
const markingProgram = `table inet marking; delete table inet marking
table inet marking {
	chain prerouting { type filter hook prerouting priority mangle; meta mark set %#[1]x %[2]s; }
	chain output { type route hook output priority mangle; meta mark set %#[1]x %[2]s; }
	chain saving { type filter hook postrouting priority mangle; counter %[3]s; }
	chain postrouting { type filter hook postrouting priority 400; meta mark != %#[1]x drop; }
}`

func TestOtherProgramsMarks(t *testing.T) {
	t.Parallel()
	c := lab.NewCluster(t, lab.ClusterOptions{})
	n, near, far, outside := c.A, c.A.Pods[0], c.B.Pods[0], c.Outside.Via(c.A)
	// With this policy, our rules at the end of FORWARD decide what the stranger may do.
	restore(t, n, "*filter", ":FORWARD DROP [0:0]", "-A FORWARD -i "+lab.PodLinkPrefix+"+ -j ACCEPT", "COMMIT")
	n.StartProxy(t, lab.ProxyOptions{})
	local := lab.CreateService(t, lab.Ready(near), lab.LoadBalancer, lab.ExternalLocal)
	remote := lab.CreateService(t, lab.Ready(far), lab.LoadBalancer)
	n.Sync(t)

	const wgQuick, save = 0xca6c, "ct mark set meta mark"
	for _, tc := range []struct {
		name        string
		mark        uint32
		early, late string
	}{
		{"WgQuickOnPackets", wgQuick, "", ""},
		{"WgQuickSavedLate", wgQuick, "", save},
		{"WgQuickSavedEarly", wgQuick, save, ""},
		{"MasqueradeBitOnPackets", 1 << 14, "", ""},
		{"MasqueradeBitSavedEarly", 1 << 14, save, ""},
		{"SteeringBitOnPackets", 1 << 15, "", ""},
		{"SteeringBitSavedEarly", 1 << 15, save, ""},
	} {
		t.Run(tc.name, func(t *testing.T) {
			n.Run(t, "nft", fmt.Sprintf(markingProgram, tc.mark, tc.early, tc.late))
			// Masquerade would give these another port.
			var plain []lab.Path
			for _, to := range slices.Concat(c.Neighbour.Addrs.Port(lab.TargetPort), far.Addrs.Port(lab.TargetPort)) {
				plain = append(plain, lab.Path{Client: n.Client, To: to}, lab.Path{Client: n.Host, To: to})
			}
			forEach(t, plain, func(path lab.Path) error {
				conn, err := path.Client.Dial(path.To, lab.DialOptions{})
				if err != nil {
					return err
				}
				defer conn.Close()
				if source := conn.Answer.Source; !path.Client.Owns(source.Addr()) || source.Port() != conn.LocalPort {
					return fmt.Errorf("sent from port %d, but %v", conn.LocalPort, conn.Answer)
				}
				return nil
			})
			fromPod, fromOutside := lab.From(n.Client).To(remote.ClusterIP()).Reaches(far), lab.From(outside).To(external(local, n)).Reaches(near)
			// That one case looks just like our own mark after such a copy. It is among the limits in docs/services.md.
			if lab.UsesNftables() || tc.mark != 1<<14 || tc.early == "" {
				fromPod, fromOutside = fromPod.Showing(n.Client), fromOutside.Showing(outside)
			}
			lab.Verify(t, fromPod.Probes(1), fromOutside.Probes(1),
				lab.From(c.Stranger).To(near.Addrs.Port(lab.TargetPort)).IsDropped(),
				lab.From(outside).To(external(remote, n)).Reaches(far).Showing(n).Probes(1),
				lab.From(n).To(every(remote, n)).Reaches(far).Showing(n).Probes(1))
		})
	}
}
