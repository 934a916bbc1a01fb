//go:build lab

package main

import (
	"errors"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/test/bench/results"
	"github.com/ipvs-proxy/ipvs-proxy/test/bench/workload"
	"github.com/ipvs-proxy/ipvs-proxy/test/lab"
)

const (
	// A figure is the median of the batches' medians, and their spread is its noise.
	batches, batchSize = 15, 30
	// plainPort is where traffic that is not a Service's goes.
	plainPort  uint16 = 9001
	answerWait        = 5 * time.Second
)

func (tr *trial) socket(h *lab.Host, kind, protocol int) (fd int) {
	check(tr.t, h.Do(func() (err error) {
		fd, err = unix.Socket(unix.AF_INET, kind|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, protocol)
		return err
	}), "opening a socket")
	return fd
}

// listen opens a server's socket, until the trial ends.
func (tr *trial) listen(h *lab.Host, kind int, port uint16) int {
	fd := tr.socket(h, kind, 0)
	tr.t.Cleanup(func() { unix.Close(fd) })
	check(tr.t, unix.Bind(fd, &unix.SockaddrInet4{Port: int(port)}), "binding a socket")
	if kind == unix.SOCK_STREAM {
		check(tr.t, unix.Listen(fd, unix.SOMAXCONN), "listening")
	}
	return fd
}

// awaitSocket reports whether a socket became ready in time.
func awaitSocket(fd int, event int16, wait time.Duration) bool {
	for deadline := time.Now().Add(wait); ; {
		timeout := unix.NsecToTimespec(max(0, int64(time.Until(deadline))))
		if n, err := unix.Ppoll([]unix.PollFd{{Fd: int32(fd), Events: event}}, &timeout, nil); err != unix.EINTR {
			return n > 0
		}
	}
}

func (tr *trial) expect(fd int, event int16) {
	if !awaitSocket(fd, event, answerWait) {
		tr.t.Fatalf("%s: a packet was lost for %v", tr.name(), answerWait)
	}
}

// handshake times one connect. One thread plays both ends, so no scheduler adds noise.
func (tr *trial) handshake(client *lab.Host, listener int, to workload.Addr, port uint16) time.Duration {
	fd := tr.socket(client, unix.SOCK_STREAM, 0)
	defer unix.Close(fd)
	// A reset leaves no socket behind to hold a port or the namespace.
	check(tr.t, unix.SetsockoptLinger(fd, unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1}), "setting SO_LINGER")
	began := time.Now()
	if err := unix.Connect(fd, &unix.SockaddrInet4{Addr: to.Bytes(), Port: int(port)}); !errors.Is(err, unix.EINPROGRESS) {
		check(tr.t, err, "connecting")
	}
	tr.expect(fd, unix.POLLOUT)
	took := time.Since(began)
	tr.expect(listener, unix.POLLIN)
	accepted, _, err := unix.Accept4(listener, unix.SOCK_CLOEXEC)
	check(tr.t, err, "accepting")
	check(tr.t, unix.SetsockoptLinger(accepted, unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1}), "setting SO_LINGER")
	unix.Close(accepted)
	return took
}

// roundTrip times one datagram and its reply, on a flow that lasts.
func (tr *trial) roundTrip(client, server int, to workload.Addr) time.Duration {
	var payload [64]byte
	began := time.Now()
	check(tr.t, unix.Sendto(client, payload[:], 0, &unix.SockaddrInet4{Addr: to.Bytes(), Port: int(plainPort)}), "sending")
	tr.expect(server, unix.POLLIN)
	_, from, err := unix.Recvfrom(server, payload[:], 0)
	check(tr.t, err, "receiving")
	check(tr.t, unix.Sendto(server, payload[:], 0, from), "replying")
	tr.expect(client, unix.POLLIN)
	_, _, err = unix.Recvfrom(client, payload[:], 0)
	check(tr.t, err, "receiving a reply")
	return time.Since(began)
}

// exchange sends some packets, and returns the time that they took.
type exchange func() time.Duration

func (e exchange) batch() float64 {
	times := make([]float64, batchSize)
	for i := range times {
		times[i] = e().Seconds()
	}
	return results.Quantile(times, 0.5)
}

// measureHandshake dials all over the table, since a rule's place in a list can matter.
func (tr *trial) measureHandshake() {
	if !tr.ready(0) {
		return
	}
	const stride = 7919
	n := 0
	dial := exchange(func() time.Duration {
		n = (n + stride) % len(tr.services)
		return tr.handshake(tr.node.Client, tr.listener, tr.services[n].ClusterIP(), workload.Port)
	})
	medians := make([]float64, batches)
	for i := range medians {
		medians[i] = dial.batch()
	}
	tr.record(results.Handshake, results.Median(medians))
}

// plainExchanges returns TCP and UDP traffic from a node's client pod to a server.
func (tr *trial) plainExchanges(n *lab.Node, server *lab.Host) [2]exchange {
	stream, datagram := tr.listen(server, unix.SOCK_STREAM, plainPort), tr.listen(server, unix.SOCK_DGRAM, plainPort)
	client := tr.listen(n.Client, unix.SOCK_DGRAM, 0)
	return [2]exchange{
		func() time.Duration { return tr.handshake(n.Client, stream, addrOf(server), plainPort) },
		func() time.Duration { return tr.roundTrip(client, datagram, addrOf(server)) },
	}
}

// newTrackingNode returns a node with no proxy, and one NAT rule that matches
// nothing. That makes the kernel track connections, as any kind of NAT needs.
func (tr *trial) newTrackingNode() *lab.Node {
	n := lab.NewCluster(tr.t, lab.ClusterOptions{}).B
	n.Restore(tr.t, lab.IPv4, "*nat", "-A POSTROUTING -d 192.0.2.1 -j MASQUERADE", "COMMIT")
	return n
}

// measureTraffic alternates between the proxy's node and two without a proxy, so that all meet the same noise.
func (tr *trial) measureTraffic() {
	if !tr.ready(0) {
		return
	}
	nodes := [...]*lab.Node{tr.node, tr.bare, tr.newTrackingNode()}
	for _, path := range []struct {
		rows   [2]results.Row
		server func(*lab.Node) *lab.Host
	}{
		{[2]results.Row{results.HostTCP, results.HostUDP}, func(n *lab.Node) *lab.Host { return n.Host }},
		{[2]results.Row{results.ForwardedTCP, results.ForwardedUDP}, func(n *lab.Node) *lab.Host { return n.Pods[1] }},
	} {
		var exchanges [len(nodes)][2]exchange
		for i, n := range nodes {
			exchanges[i] = tr.plainExchanges(n, path.server(n))
		}
		for protocol, row := range path.rows {
			var times [len(nodes)][]float64
			for range batches {
				for i := range nodes {
					times[i] = append(times[i], exchanges[i][protocol].batch())
				}
			}
			f := results.Median(times[0])
			f.Baseline, f.Tracking = results.Median(times[1]).Value, results.Median(times[2]).Value
			tr.record(row, f)
		}
	}
}
