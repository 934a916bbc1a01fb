//go:build lab && long

package e2e

import (
	"errors"
	"net"
	"net/netip"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/test/lab"
)

// sendFlows sends one datagram from each of so many ports, and returns how many arrive.
func sendFlows(t *testing.T, client *lab.Host, to lab.Frontend, sink *net.UDPConn, flows int) (arrived int) {
	t.Helper()
	const firstPort = 20_000
	var reading sync.WaitGroup
	reading.Go(func() {
		for buffer := make([]byte, 1); ; arrived++ {
			if _, err := sink.Read(buffer); err != nil {
				return
			}
		}
	})
	err := client.Do(func() error {
		for i := range flows {
			from := netip.AddrPortFrom(client.Addrs[to.Family()], uint16(firstPort+i))
			conn, err := net.DialUDP("udp", net.UDPAddrFromAddrPort(from), net.UDPAddrFromAddrPort(to.Addr))
			if err != nil {
				return err
			}
			_, err = conn.Write([]byte{0})
			if err = errors.Join(err, conn.Close()); err != nil {
				return err
			}
			if i == 0 {
				// Little is queued while the neighbours are being resolved.
				time.Sleep(time.Second)
			}
		}
		return nil
	})
	err = errors.Join(err, sink.SetReadDeadline(time.Now().Add(3*time.Second)))
	reading.Wait()
	check(t, err)
	return arrived
}

func newSink(t *testing.T, pod *lab.Host, port uint16) (sink *net.UDPConn) {
	t.Helper()
	check(t, pod.Do(func() (err error) {
		sink, err = net.ListenUDP("udp4", &net.UDPAddr{Port: int(port)})
		return err
	}))
	t.Cleanup(func() { sink.Close() })
	raw, err := sink.SyscallConn()
	check(t, err)
	check(t, raw.Control(func(fd uintptr) { check(t, unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, 64<<20)) }))
	return sink
}

// It runs alone, since it fills much of the kernel's one conntrack table.
func TestMoreMasqueradedFlowsThanPortsAboveTheNodePorts(t *testing.T) {
	const flows = 42_000
	lab.SetConntrackMax(t, 1<<18)
	c, port := startOnA(t, lab.ProxyOptions{}), lab.NewPort()
	// No flow may expire, and so free its port, before the last is sent.
	c.A.SetSysctl(t, "net.netfilter.nf_conntrack_udp_timeout", "600")
	pod := c.A.Pods[0]
	svc := lab.CreateService(t, lab.Ready(pod), lab.SingleStack(lab.IPv4), lab.Ports(lab.Port(lab.UDP, lab.ServicePort, port)), lab.NodePort)
	c.A.Sync(t)
	if arrived := sendFlows(t, c.Neighbour, svc.NodePort(c.A)[0], newSink(t, pod, port), flows); arrived != flows {
		t.Errorf("%d of %d flows arrived", arrived, flows)
	}
}

func TestFloodOfUDPFlowsIsBounded(t *testing.T) {
	const flows, conntrackLimit = 40_000, 4096
	c, port := startOnA(t, lab.ProxyOptions{}), lab.NewPort()
	n, pod := c.A, c.A.Pods[0]
	flooded := lab.CreateService(t, lab.Ready(pod), lab.SingleStack(lab.IPv4), lab.Ports(lab.Port(lab.UDP, lab.ServicePort, port))).ClusterIP()[0]
	other := lab.CreateService(t, lab.Ready(n.Pods[1], c.B.Pods[0]), lab.LoadBalancer)
	n.Sync(t)
	conns := hold(t, c.Outside.Via(n), every(other, n))
	verifyFlows := keepFlowsBusy(t, pathsOver(c.Paths(n, every(other, n)), lab.UDP))
	// A stream must be two seconds old for conntrack to spare it.
	time.Sleep(4 * time.Second)
	lab.SetConntrackMax(t, conntrackLimit)

	most, alerted := 0, false
	stop := repeat(t, time.Second, func(int) {
		most = max(most, n.LookUpServer(t, flooded).RealServers[netip.AddrPortFrom(pod.Addrs[lab.IPv4], port)].InactiveConnections)
		response, _ := n.GetLocal(metricsPort, "/metrics")
		alerted = alerted || strings.Contains(response.Body, "\nipvsproxy_udp_flood 1\n")
	})
	arrived := sendFlows(t, n.AddPod(t, "flooder"), flooded, newSink(t, pod, port), flows)
	stop()
	t.Logf("%d of %d flows arrived, and IPVS held at most %d", arrived, flows, most)
	// Conntrack drops a new flow whenever it finds no old one to evict.
	if bound := 4 * conntrackLimit; arrived <= bound || most > bound || !alerted {
		t.Errorf("want more than %d to arrive, no more than that held, and the metric set, which is %v", bound, alerted)
	}
	verifyEcho(t, conns, 100)
	verifyFlows()
	lab.Eventually(t, func() error {
		if timeouts := n.Run(t, "ipvsadm", "--list", "--timeout"); !strings.HasSuffix(timeouts, " 300\n") {
			return errors.New("the UDP timeout is not back: " + timeouts)
		}
		return nil
	})
}
