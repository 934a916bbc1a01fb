//go:build lab

package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/ipvs-proxy/ipvs-proxy/test/lab"
)

func TestWhileRulesCannotBeWritten(t *testing.T) {
	t.Parallel()
	c := lab.NewCluster(t, lab.ClusterOptions{})
	n, old, fresh, outside := c.A, c.A.Pods[0], c.A.Pods[1], c.Outside.Via(c.A)
	// The stand-in fails while a file exists.
	name := n.IptablesProgram(lab.IPv4, "-restore")
	program, err := exec.LookPath(name)
	check(t, err)
	standIn := lab.WriteFile(t, name, fmt.Sprintf("#!/bin/sh\n[ ! -e \"$0.broken\" ] || exit 4\nexec %s \"$@\"\n", program))
	check(t, os.Chmod(standIn, 0o700))
	n.StartProxy(t, lab.ProxyOptions{Flags: []string{"--ipvs-sync-period=4s", withIptables}, Env: []string{"PATH=" + filepath.Dir(standIn) + ":" + os.Getenv("PATH")}})
	served := lab.CreateService(t, lab.Ready(old), lab.LoadBalancer, lab.ExternalLocal)
	n.Sync(t)

	check(t, os.WriteFile(standIn+".broken", nil, 0o600))
	unwritten := lab.CreateService(t, lab.Ready(old), overTCP, lab.LoadBalancer, lab.ExternalLocal)
	// This one gains a frontend that needs a rule, in the same step as it loses an endpoint.
	served.Update(t, lab.ExternalIPs(lab.NewExternalAddrs()))
	served.SetEndpoints(t, lab.Ready(fresh)...)
	n.Sync(t)
	lab.Verify(t, allReach(c, served.LoadBalancerIP(), fresh)...)

	lab.Eventually(t, func() error {
		if r, err := outside.Get(healthURL(unwritten, n.Addrs[lab.IPv4])); err != nil || r.Status != 503 {
			return fmt.Errorf("want 503 from the health-check port, got %d %s, %v", r.Status, r.Body, fmt.Sprint(err))
		}
		return nil
	})
	ask(t, n, explain(unwritten.LoadBalancerIP(), outside), 0, "untouched", "does not have this frontend")

	check(t, os.Remove(standIn+".broken"))
	expectHealth(t, outside, n, unwritten, 1)
	lab.Verify(t, lab.From(outside).To(unwritten.LoadBalancerIP()).Reaches(old).Probes(1))
}

func TestFlushedRulesetDoesNotWaitForTheNextCheck(t *testing.T) {
	t.Parallel()
	c := startOnA(t, flags("--ipvs-sync-period=1h", "--vip-binding=all"))
	n, pod := c.A, c.A.Pods[0]
	svc := lab.CreateService(t, lab.Ready(pod), lab.LoadBalancer, lab.SourceRanges(c.Outside.Subnet.Strings()...))
	n.Sync(t)
	flushGuards := byFirewall("nft flush chain ip ipvs-proxy-firewall source-ranges; nft flush set ip6 ipvs-proxy-firewall guarded",
		n.IptablesProgram(lab.IPv4, " --wait -t raw -F; ")+n.IptablesProgram(lab.IPv6, " --wait -t raw -F"))
	for _, script := range []string{flushGuards, "nft flush ruleset"} {
		n.Run(t, "sh", "-ec", script)
		lab.Expect(t, lab.From(c.Outside.Via(n)).To(svc.LoadBalancerIP()).Reaches(pod).Probes(1), lab.From(c.Stranger.Via(n)).To(svc.LoadBalancerIP()).IsDropped())
	}
}
