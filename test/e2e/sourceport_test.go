//go:build lab

package e2e

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"

	"github.com/ipvs-proxy/ipvs-proxy/test/lab"
)

// clash is a client that uses one source port on two ways to one endpoint.
type clash struct {
	client       *lab.Host
	older, newer lab.Frontend
}

func (c clash) String() string {
	return fmt.Sprintf("%s to %s and then %s", c.client, c.older, c.newer)
}

// clashes pairs each way through one Service with each through another. Dialling the endpoint itself is a way too.
func clashes(t *testing.T, c *lab.Cluster, endpoint *lab.Host, port uint16, protocols []lab.Protocol, policy lab.Option) []clash {
	t.Helper()
	var ports []corev1.ServicePort
	for _, protocol := range protocols {
		ports = append(ports, lab.Port(protocol, lab.ServicePort, port))
	}
	var ways [2]lab.Frontends
	for i := range ways {
		svc := lab.CreateService(t, lab.Ready(endpoint), lab.Ports(ports...), lab.LoadBalancer, policy)
		ways[i] = slices.Concat(svc.ClusterIP(), svc.NodePort(c.A), svc.LoadBalancerIP(), endpoint.Addrs.Port(port))
	}
	return pairs(c, ways[0], ways[1])
}

func pairs(c *lab.Cluster, olders, newers lab.Frontends) (all []clash) {
	for _, path := range c.Paths(c.A, olders) {
		for _, newer := range newers.In(path.To.Family()).Over(path.To.Protocol) {
			if newer != path.To {
				all = append(all, clash{path.Client.With(lab.SharingPorts), path.To, newer})
			}
		}
	}
	return all
}

// bothWork opens both, uses both, and closes the newer, whose entry in IPVS stays.
func (c clash) bothWork() error {
	older, err := c.client.Dial(c.older, lab.DialOptions{})
	if err != nil {
		return fmt.Errorf("opening the older: %w", err)
	}
	defer older.Close()
	newer, err := c.client.Dial(c.newer, lab.DialOptions{LocalPort: older.LocalPort})
	if err != nil {
		return fmt.Errorf("opening the newer: %w", err)
	}
	defer newer.Close()
	if err := older.Use(); err != nil {
		return fmt.Errorf("using the older: %w", err)
	}
	if err := newer.Use(); err != nil {
		return fmt.Errorf("using the newer: %w", err)
	}
	if c.newer.Protocol == lab.TCP {
		if err := newer.HangUp(); err != nil {
			return fmt.Errorf("closing the newer: %w", err)
		}
		if err := older.Use(); err != nil {
			return fmt.Errorf("using the older once the newer is closed: %w", err)
		}
	}
	return nil
}

// startWithoutOffload builds a cluster in which a wrong checksum loses the packet.
func startWithoutOffload(t *testing.T, args ...string) *lab.Cluster {
	t.Helper()
	if lab.Tested() != lab.Ours {
		args = nil
	}
	c := startOnA(t, flags(args...))
	for _, n := range c.Nodes() {
		for _, h := range []*lab.Host{n.Host, n.Client, n.Pods[0], n.Pods[1]} {
			h.ComputeChecksums(t)
		}
	}
	c.Outside.ComputeChecksums(t)
	// This is the remedy that docs/services.md gives for older kernels.
	if os.Getenv("LAB_KERNEL") == "6.1" {
		c.A.SetSysctl(t, "net.ipv4.ip_early_demux", "0")
	}
	return c
}

func TestOneSourcePortOnSeveralWays(t *testing.T) {
	t.Parallel()
	// IPVS then forgets in 2 s a connection that it takes for closed, and in 10 s one that it takes for reset.
	c := startWithoutOffload(t, "--ipvs-tcpfin-timeout=2s")
	both := []lab.Protocol{lab.TCP, lab.UDP}

	t.Run("BothWork", func(t *testing.T) {
		all := slices.Concat(
			clashes(t, c, c.A.Pods[0], lab.TargetPort, both, lab.ExternalLocal),
			clashes(t, c, c.B.Pods[0], lab.TargetPort, both, lab.ExternalCluster),
			clashes(t, c, c.A.Host, lab.TargetPort, both, lab.ExternalLocal),
			clashes(t, c, c.A.Pods[1], lab.TargetPort, []lab.Protocol{lab.SCTP}, lab.ExternalLocal))
		c.Sync(t)
		forEach(t, all, clash.bothWork)
	})
	t.Run("WithoutChecksums", func(t *testing.T) {
		port := lab.NewPort()
		c.B.Pods[1].With(lab.ZeroChecksum).Serve(t, port)
		all := clashes(t, c, c.B.Pods[1], port, []lab.Protocol{lab.UDP}, lab.ExternalCluster)
		c.Sync(t)
		forEach(t, all, func(c clash) error {
			c.client = c.client.With(lab.ZeroChecksum)
			return c.bothWork()
		})
	})
	t.Run("FrontendsOfOneService", func(t *testing.T) {
		var all []clash
		for endpoint, policy := range map[*lab.Host]lab.Option{c.A.Pods[0]: lab.ExternalLocal, c.B.Pods[0]: lab.ExternalCluster} {
			ways := every(lab.CreateService(t, lab.Ready(endpoint), lab.LoadBalancer, policy), c.A)
			all = append(all, pairs(c, ways, ways)...)
		}
		c.Sync(t)
		forEach(t, all, clash.bothWork)
	})
	t.Run("OneEndsAndTheOtherIdles", func(t *testing.T) { verifyIdleAfterClash(t, c, 12*time.Second) })
	t.Run("PortsChosenByTheKernel", func(t *testing.T) {
		// With few ports, few connections make the clashes that thousands do otherwise.
		for _, h := range []*lab.Host{c.A.Client, c.Outside.Host} {
			h.SetSysctl(t, "net.ipv4.ip_local_port_range", "40000 40059")
		}
		verifyPools(t, c, []*lab.Host{c.A.Client, c.Outside.Via(c.A)}, 10, 40)
	})
}

// verifyIdleAfterClash ends one of each two connections, in each way that there is, and lets the other idle.
func verifyIdleAfterClash(t *testing.T, c *lab.Cluster, idle time.Duration) {
	port := lab.NewPort()
	endings := []func(lab.Ends) error{
		func(e lab.Ends) error { return closeInTurn(e.ClientEnd, e.ServerEnd) },
		func(e lab.Ends) error { return closeInTurn(e.ServerEnd, e.ClientEnd) },
		func(e lab.Ends) error { return resetSeenBy(e.ServerEnd, e.ClientEnd) },
		func(e lab.Ends) error { return resetSeenBy(e.ClientEnd, e.ServerEnd) },
	}
	type survivor struct {
		lab.Ends
		after string
	}
	var survivors []survivor
	for endpoint, policy := range map[*lab.Host]lab.Option{c.A.Pods[0]: lab.ExternalLocal, c.B.Pods[0]: lab.ExternalCluster} {
		listener := endpoint.Listen(t, port)
		all := clashes(t, c, endpoint, port, []lab.Protocol{lab.TCP}, policy)
		c.Sync(t)
		for i, clash := range all {
			// Each clash gets two of the endings, and its twin in the other family the other two.
			for j := range 2 {
				ending := (i + 2*int(clash.older.Family()) + j) % len(endings)
				older := listener.Accept(t, lab.Path{Client: clash.client, To: clash.older}, 0)
				newer := listener.Accept(t, lab.Path{Client: clash.client, To: clash.newer}, older.LocalPort())
				if err := endings[ending](older); err != nil {
					t.Fatalf("%s: ending %d of the older: %v", clash, ending, err)
				}
				survivors = append(survivors, survivor{newer, fmt.Sprintf("ending %d of the one to %s", ending, clash.older)})
			}
		}
	}
	time.Sleep(idle)
	forEach(t, survivors, func(s survivor) error {
		if err := errors.Join(lab.Pass(s.ServerEnd, s.ClientEnd), lab.Pass(s.ClientEnd, s.ServerEnd)); err != nil {
			return fmt.Errorf("after %s: %w", s.after, err)
		}
		return nil
	})
}

func closeInTurn(first, second *net.TCPConn) error {
	for _, pair := range [][2]*net.TCPConn{{first, second}, {second, first}} {
		if err := pair[0].CloseWrite(); err != nil {
			return err
		}
		if err := lab.Await(pair[1]); !errors.Is(err, io.EOF) {
			return fmt.Errorf("want the FIN to arrive, got %w", err)
		}
	}
	return errors.Join(first.Close(), second.Close())
}

func resetSeenBy(other, resetting *net.TCPConn) error {
	if err := lab.Reset(resetting); err != nil {
		return err
	}
	if err := lab.Await(other); !errors.Is(err, unix.ECONNRESET) {
		return fmt.Errorf("want the reset to arrive, got %w", err)
	}
	return nil
}

// verifyPools has each client hold connections to one Service while it makes short
// ones to another with the same pod. It then dials the pod itself.
func verifyPools(t *testing.T, c *lab.Cluster, clients []*lab.Host, held, short int) {
	pod := c.A.Pods[1]
	readWrite := lab.CreateService(t, lab.Ready(pod), lab.NodePort, lab.ExternalLocal)
	readOnly := lab.CreateService(t, lab.Ready(pod), lab.NodePort, lab.ExternalLocal)
	c.Sync(t)
	for _, client := range clients {
		frontendsOf := (*lab.Service).ClusterIP
		if client.Node == nil {
			frontendsOf = func(svc *lab.Service) lab.Frontends { return svc.NodePort(c.A) }
		}
		client = client.WithKernelPorts()
		probe := func(to lab.Frontend) error {
			_, err := client.Probe(to)
			return err
		}
		for i, to := range frontendsOf(readWrite) {
			pool := make([]*lab.Conn, held)
			for j := range pool {
				pool[j] = client.Connect(t, to)
			}
			var clashing atomic.Int64
			forEach(t, slices.Repeat(frontendsOf(readOnly)[i:i+1], short), func(to lab.Frontend) error {
				conn, err := client.Dial(to, lab.DialOptions{})
				if err != nil {
					return err
				}
				conn.Close()
				if slices.ContainsFunc(pool, func(other *lab.Conn) bool { return other.LocalPort == conn.LocalPort }) {
					clashing.Add(1)
				}
				return nil
			})
			t.Logf("%s to %s: %d of %d short connections had the port of one of the %d", client, to, clashing.Load(), short, held)
			forEach(t, pool, (*lab.Conn).Use)
			forEach(t, slices.Repeat(pod.Addrs.Port(lab.TargetPort).In(to.Family()).Over(to.Protocol), held), probe)
			for _, conn := range pool {
				conn.Close()
			}
		}
	}
}
