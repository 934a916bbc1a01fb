//go:build lab

package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/test/lab"
)

// standIn is a script in front of an iptables program of IPv4. It fails or hangs on demand.
type standIn string

func newStandIn(t *testing.T, n *lab.Node, suffix string) standIn {
	t.Helper()
	name := n.IptablesProgram(lab.IPv4, suffix)
	program, err := exec.LookPath(name)
	check(t, err)
	path := lab.WriteFile(t, name, fmt.Sprintf(`#!/bin/sh
[ ! -e "$0.broken" ] || exit 4
[ ! -p "$0.hang" ] || read line <"$0.hang"
exec %s "$@"
`, program))
	check(t, os.Chmod(path, 0o700))
	return standIn(path)
}

// before has a proxy with these flags find it first.
func (s standIn) before(args ...string) lab.ProxyOptions {
	return lab.ProxyOptions{Flags: args, Env: []string{"PATH=" + filepath.Dir(string(s)) + ":" + os.Getenv("PATH")}}
}

func (s standIn) hang(t *testing.T) (release func()) {
	t.Helper()
	path := string(s) + ".hang"
	check(t, unix.Mkfifo(path, 0o600))
	return func() {
		pipe, err := os.OpenFile(path, os.O_RDWR, 0)
		check(t, err)
		t.Cleanup(func() { pipe.Close() })
		check(t, os.Remove(path))
		_, err = pipe.WriteString("go on\n")
		check(t, err)
	}
}

func TestNoChangeWaitsForAnotherServicesIptablesRules(t *testing.T) {
	t.Parallel()
	c := lab.NewCluster(t, lab.ClusterOptions{})
	n, old, fresh, outside := c.A, c.A.Pods[0], c.A.Pods[1], c.Outside.Via(c.A)
	restorer := newStandIn(t, n, "-restore")
	n.StartProxy(t, restorer.before(withIptables, "--ipvs-sync-period=1h"))
	changing := lab.CreateService(t, lab.Ready(old), lab.LoadBalancer, lab.ExternalLocal)
	n.Sync(t)

	release := restorer.hang(t)
	waiting := lab.CreateService(t, lab.Ready(old), lab.LoadBalancer, lab.ExternalLocal)
	lab.Expect(t, lab.From(n.Client).To(waiting.ClusterIP()).Reaches(old).Probes(1))
	changing.SetEndpoints(t, lab.Ready(fresh)...)
	added := lab.CreateService(t, lab.Ready(fresh), lab.NodePort)
	lab.Expect(t, lab.From(outside).To(changing.LoadBalancerIP(), added.NodePort(n)).Reaches(fresh))
	ask(t, n, "status", 0, `^Pending: +[1-9]`)

	release()
	lab.Expect(t, lab.From(outside).To(waiting.LoadBalancerIP()).Reaches(old).Probes(1))
	expectHealth(t, outside, n, waiting, 1)
}
