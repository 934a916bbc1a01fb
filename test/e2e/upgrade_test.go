//go:build lab

package e2e

import (
	"fmt"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/test/lab"
)

func TestUpgradeFromV1(t *testing.T) {
	t.Parallel()
	upgradeFromV1(t, "cluster", "")
}

// upgradeFromV1 replaces v1 on node A under load, and returns once nothing of its format is left.
// Both proxies go without the flag omit.
func upgradeFromV1(t *testing.T, binding, omit string) (*lab.Node, []*lab.Service) {
	if _, err := exec.LookPath(lab.OursV1.Program()); err != nil {
		t.Fatalf("hack/lab.sh could not build the old version, and said why before it booted: %v", err)
	}
	c := lab.NewCluster(t, lab.ClusterOptions{})
	n, outside, stranger := c.A, c.Outside.Via(c.A), c.Stranger.Via(c.A)
	// Every view has a choice, so that a flow which is scheduled again can show it.
	endpoints := lab.Ready(n.Pods[0], n.Pods[1], c.B.Pods[0])
	var (
		services []*lab.Service
		paths    []lab.Path
		guarded  lab.Frontends
	)
	for _, options := range [][]lab.Option{nil, {lab.ExternalLocal}, {lab.ExternalLocal, lab.InternalLocal}} {
		svc := lab.CreateService(t, endpoints, append(options, lab.EveryFrontend)...)
		services, paths = append(services, svc), append(paths, c.Paths(n, every(svc, n))...)
		// Without a pod detector, nobody masquerades an outside client of a ClusterIP, so another node's pod cannot answer it.
		paths = slices.DeleteFunc(paths, func(p lab.Path) bool {
			return omit != "" && p.Client.Node == nil && slices.Contains(svc.ClusterIP(), p.To)
		})
	}
	ranges := lab.SourceRanges(c.Outside.Subnet.Strings()...)
	for _, policy := range []lab.Option{lab.ExternalCluster, lab.ExternalLocal} {
		guarded = append(guarded, lab.CreateService(t, endpoints, lab.LoadBalancer, policy, ranges).LoadBalancerIP()...)
	}
	widened := lab.CreateService(t, lab.Ready(n.Pods[0]), lab.LoadBalancer, ranges)
	for _, to := range slices.Concat(guarded, widened.LoadBalancerIP()) {
		paths = append(paths, lab.Path{Client: outside, To: to})
	}
	// Old virtual servers stay until IPVS has forgotten their connections.
	for i := range paths {
		paths[i].Client = paths[i].Client.With(lab.Resetting)
	}
	args := []string{"--vip-binding=" + binding, "--ipvs-tcpfin-timeout=2s", "--ipvs-udp-timeout=10s"}

	old := n.StartProxy(t, lab.ProxyOptions{Implementation: lab.OursV1, Flags: args, Omit: omit})
	n.Sync(t)
	if len(leftByV1(t, n)) == 0 {
		t.Fatal("the test does not recognise what v1 writes")
	}
	load := lab.StartLoad(t, pathsOver(paths, lab.TCP), 1)
	verifyFlows := keepFlowsBusy(t, pathsOver(paths, lab.UDP))
	verifyKeptOut := keepKnocking(t, stranger, guarded)

	old.Stop(t)
	proxy := n.StartProxy(t, lab.ProxyOptions{Implementation: lab.Ours, Flags: args, Omit: omit})
	n.Sync(t)
	// An old guard that stayed for the old connections would enforce the old ranges.
	widened.Update(t, lab.SourceRanges(slices.Concat(c.Outside.Subnet.Strings(), c.Stranger.Subnet.Strings())...))
	n.Sync(t)
	lab.Verify(t, lab.From(stranger.With(lab.Resetting)).To(widened.LoadBalancerIP()).Reaches(n.Pods[0]).Probes(1))
	load.Round()

	proxy.Restart(t)
	n.Sync(t)
	verifyFlows()
	load.VerifyNoLoss(t)

	// Draining is checked ever more seldom, up to every 2 minutes.
	closed := time.Now()
	for left := leftByV1(t, n); len(left) > 0; left = leftByV1(t, n) {
		if time.Since(closed) > 2*time.Minute+20*time.Second {
			verifyKeptOut()
			t.Fatalf("%d things of v1 are left, such as:\n%s", len(left), strings.Join(left[:min(20, len(left))], "\n"))
		}
		time.Sleep(4 * time.Second)
	}
	t.Logf("the old format was gone %v after its last connection", time.Since(closed).Round(time.Second))
	if lab.UsesNftables() {
		ask(t, n, "status", 0, `^Firewall: +iptables, since the first release`)
		load = lab.StartLoad(t, pathsOver(paths, lab.TCP), 1)
		n.Proxy().Restart(t)
		n.Sync(t)
		ask(t, n, "status", 0, `^Firewall: +nftables`)
		load.VerifyNoLoss(t)
	}
	verifyKeptOut()
	for _, path := range paths {
		if _, err := path.Client.Probe(path.To); err != nil {
			t.Fatalf("%s, once the old format is gone: %v", path, err)
		}
	}
	return n, services
}

func pathsOver(paths []lab.Path, protocol lab.Protocol) []lab.Path {
	return slices.DeleteFunc(slices.Clone(paths), func(p lab.Path) bool { return p.To.Protocol != protocol })
}

var v1Format = regexp.MustCompile(`(?m)^(.*(lookup|table) 1230001747.*|IPVS-PROXY-.-(STEERED|PASSED)|-A .* -j MARK .*)$`)

// leftByV1 lists what only v1 writes.
func leftByV1(t *testing.T, n *lab.Node) []string {
	t.Helper()
	script := fmt.Sprintf("ip -4 rule; ip -6 rule; ip route show table all; ipset list -name; %s -t mangle; %s -t mangle",
		n.IptablesProgram(lab.IPv4, "-save"), n.IptablesProgram(lab.IPv6, "-save"))
	left := v1Format.FindAllString(n.Run(t, "sh", "-ec", script), -1)
	if len(left) > 0 {
		return left
	}
	for f := range n.VirtualServers(t) {
		if lab.IsExternal(f.Addr.Addr()) {
			left = append(left, "virtual server "+f.String())
		}
	}
	return left
}

// repeat calls step with pauses between, until stop is called or the test ends.
func repeat(t *testing.T, pause time.Duration, step func(round int)) (stop func()) {
	done := make(chan struct{})
	var wg sync.WaitGroup
	wg.Go(func() {
		for round := 0; ; round++ {
			select {
			case <-done:
				return
			case <-time.After(pause):
				step(round)
			}
		}
	})
	stop = sync.OnceFunc(func() {
		close(done)
		wg.Wait()
	})
	t.Cleanup(stop)
	return stop
}

// keepFlowsBusy opens a UDP flow on each path. Until verify ends them, each
// datagram must reach the same backend from the same source as the first.
func keepFlowsBusy(t *testing.T, paths []lab.Path) (verify func()) {
	t.Helper()
	flows := make([]*lab.Conn, len(paths))
	for i, path := range paths {
		flows[i] = path.Client.Connect(t, path.To)
	}
	problems := make([]error, len(flows))
	askAll := func(int) {
		var wg sync.WaitGroup
		for i, flow := range flows {
			if problems[i] != nil {
				continue
			}
			wg.Go(func() {
				asked := time.Now().Format(time.StampMilli)
				// Shorter than IPVS's timeout, so that one loss does not end the other flows.
				if answer, err := flow.Ask(6 * time.Second); err != nil {
					problems[i] = fmt.Errorf("%s %s: %w", asked, paths[i], err)
				} else if answer != flow.Answer {
					problems[i] = fmt.Errorf("%s %s: at first %v, now %v", asked, paths[i], flow.Answer, answer)
				}
			})
		}
		wg.Wait()
	}
	stop := repeat(t, time.Second, askAll)
	return func() {
		t.Helper()
		stop()
		askAll(0)
		if err := summary(problems); err != nil {
			t.Errorf("UDP flows: %v", err)
		}
	}
}

// keepKnocking dials the frontends in turn. Until verify, none may answer.
func keepKnocking(t *testing.T, client *lab.Host, frontends lab.Frontends) (verify func()) {
	var (
		knocks   sync.WaitGroup
		mu       sync.Mutex
		problems []error
	)
	t.Cleanup(knocks.Wait)
	stop := repeat(t, 40*time.Millisecond, func(round int) {
		knocks.Go(func() {
			to, dialled := frontends[round%len(frontends)], time.Now().Format(time.StampMilli)
			var problem error
			if conn, err := client.Dial(to, lab.DialOptions{Wait: 900 * time.Millisecond}); err == nil {
				conn.Close()
				problem = fmt.Errorf("%s %s got in through %s", dialled, client, to)
			}
			mu.Lock()
			defer mu.Unlock()
			problems = append(problems, problem)
		})
	})
	return func() {
		t.Helper()
		stop()
		knocks.Wait()
		if err := summary(problems); err != nil {
			t.Errorf("source ranges: %v", err)
		}
	}
}
