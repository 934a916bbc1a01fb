//go:build lab

package e2e

import (
	"net"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/test/lab"
)

func TestCleanupBesideARunningProxyChangesNothing(t *testing.T) {
	t.Parallel()
	// The period is long, so that no repair can hide a removal.
	c := startOnA(t, flags("--ipvs-sync-period=1h"))
	svc := lab.CreateService(t, lab.Ready(c.B.Pods[0]), overTCP, lab.EveryFrontend)
	c.A.Sync(t)
	conns := connectAll(t, c, every(svc, c.A))

	if output, status := cleanUp(t, c.A); status == 0 || !strings.Contains(output, "another ipvs-proxy is running") {
		t.Errorf("want a failure that names the running proxy, got status %d and:\n%s", status, output)
	}
	verifyEcho(t, conns, 100)
	lab.Verify(t, allReach(c, every(svc, c.A), c.B.Pods[0])...)
	if count := sumOfMetric(t, c.A, repairsTotal); count != 0 {
		t.Errorf("the running proxy had to repair %v objects", count)
	}
}

func TestOneWriterThoughAnotherUserHoldsTheLocksName(t *testing.T) {
	t.Parallel()
	n := lab.NewCluster(t, lab.ClusterOptions{}).A
	// The kernel notes the user of the thread that listens, and these calls change that of one thread alone.
	check(t, n.Do(func() error {
		const nobody, unchanged = 65534, ^uintptr(0)
		if _, _, errno := unix.RawSyscall(unix.SYS_SETRESUID, unchanged, nobody, unchanged); errno != 0 {
			return errno
		}
		listener, err := net.Listen("unix", "@ipvs-proxy.lock")
		if _, _, errno := unix.RawSyscall(unix.SYS_SETRESUID, unchanged, 0, unchanged); errno != 0 {
			panic(errno)
		}
		if err == nil {
			t.Cleanup(func() { listener.Close() })
		}
		return err
	}))

	n.StartProxy(t, lab.ProxyOptions{}).ExpectLog(t, "An unprivileged process holds the name")
	n.Sync(t)
	if output, status := cleanUp(t, n); status == 0 || !strings.Contains(output, "another ipvs-proxy is running") {
		t.Errorf("want a failure that names the running proxy, got status %d and:\n%s", status, output)
	}
}
