//go:build lab

package main

import (
	"encoding/binary"
	"math/rand/v2"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/test/bench/workload"
	"github.com/ipvs-proxy/ipvs-proxy/test/lab"
)

// A probe's source port is below the kernel's own choices. It differs from one
// probe to the next, since conntrack remembers the fate of an earlier one.
const firstProbePort, probePorts = 1024, 31_000

// The layout of a TCP header.
const (
	tcpSequence, tcpAcknowledged, tcpFlags, tcpChecksum, tcpLength = 4, 8, 13, 16, 20
	flagSYN, flagACK                                               = 0x02, 0x10
)

// probesSent numbers the probes.
var probesSent uint32

// prober sends a bare SYN from the client pod, sees which endpoint it arrives
// at, and waits for the answer. That is much lighter than a connection.
type prober struct {
	t               lab.T
	client, backend int
	source          workload.Addr
	packet          [128]byte
}

func (tr *trial) newProber() *prober {
	return &prober{
		t: tr.t, source: addrOf(tr.node.Client),
		client:  tr.socket(tr.node.Client, unix.SOCK_RAW, unix.IPPROTO_TCP),
		backend: tr.socket(tr.node.Pods[0], unix.SOCK_RAW, unix.IPPROTO_TCP),
	}
}

func (p *prober) close() {
	unix.Close(p.client)
	unix.Close(p.backend)
}

func (p *prober) probe(to workload.Addr, port uint16, wait time.Duration) (endpoint workload.Addr, answered bool) {
	probesSent++
	sequence := probesSent << 8
	var syn [tcpLength]byte
	binary.BigEndian.PutUint16(syn[:], uint16(firstProbePort+probesSent%probePorts))
	binary.BigEndian.PutUint16(syn[2:], port)
	binary.BigEndian.PutUint32(syn[tcpSequence:], sequence)
	// The header's length, the flags and the window.
	copy(syn[tcpFlags-1:], []byte{tcpLength / 4 << 4, flagSYN, 0xff, 0xff})
	binary.BigEndian.PutUint16(syn[tcpChecksum:], checksum(p.source, to, syn[:]))
	check(p.t, unix.Sendto(p.client, syn[:], 0, &unix.SockaddrInet4{Addr: to.Bytes()}), "sending a probe")

	deadline := time.Now().Add(wait)
	if !p.receive(p.backend, flagSYN, tcpSequence, sequence, deadline) {
		return 0, false
	}
	const ipDestination = 16
	endpoint = workload.AddrOf(p.packet[ipDestination:])
	return endpoint, p.receive(p.client, flagSYN|flagACK, tcpAcknowledged, sequence+1, deadline)
}

// receive reads packets until one has these flags, and this number in a field.
func (p *prober) receive(fd int, flags byte, field int, number uint32, deadline time.Time) bool {
	for {
		_, _, err := unix.Recvfrom(fd, p.packet[:], unix.MSG_DONTWAIT)
		if err == nil {
			if tcp := p.packet[p.packet[0]&0xf*4:]; tcp[tcpFlags] == flags && binary.BigEndian.Uint32(tcp[field:]) == number {
				return true
			}
		} else if err != unix.EAGAIN {
			check(p.t, err, "receiving a probe")
		} else if !awaitSocket(fd, unix.POLLIN, time.Until(deadline)) {
			return false
		}
	}
}

func checksum(from, to workload.Addr, header []byte) uint16 {
	sum := uint32(from>>16+from&0xffff+to>>16+to&0xffff) + unix.IPPROTO_TCP + tcpLength
	for i := 0; i < len(header); i += 2 {
		sum += uint32(binary.BigEndian.Uint16(header[i:]))
	}
	sum = sum>>16 + sum&0xffff
	return ^uint16(sum + sum>>16)
}

// goal is a state of a Service that a packet can show.
type goal struct {
	addr workload.Addr
	port uint16
	// An answer from added, or from a later endpoint, reaches the goal, and one
	// from removed shows that it is not reached. Without them any answer will do.
	removed, added workload.Addr
}

func answering(s workload.Service) goal { return goal{addr: s.ClusterIP(), port: s.ProbePort()} }

// reached probes until a packet tells. The endpoints that stay tell nothing, and
// a proxy that picks at random may pick them many times over.
func (p *prober) reached(g goal, wait time.Duration) bool {
	const tries = 100
	for range tries {
		endpoint, answered := p.probe(g.addr, g.port, wait)
		if !answered || endpoint <= g.removed {
			return false
		}
		if endpoint >= g.added {
			return true
		}
	}
	return false
}

// await probes until a goal is reached or the deadline has passed. The pauses
// grow with the wait: polling costs a slow proxy little CPU, and 2% of its time at most.
func (tr *trial) await(p *prober, g goal, began, deadline time.Time) (reached, atOnce bool) {
	for atOnce = true; ; atOnce = false {
		round := time.Now()
		pause := min(max(round.Sub(began)/50, time.Millisecond), 500*time.Millisecond)
		if p.reached(g, pause) {
			return true, atOnce
		}
		if tr.mustRun(); time.Now().After(deadline) {
			return false, false
		}
		// A probe without an answer has waited already.
		time.Sleep(max(pause-time.Since(round), time.Millisecond))
	}
}

// awaitAll returns the time from began until every goal is reached, or else the
// time that it waited. It takes shuffled goals and stays with each
// until it is reached. The clock stops with the last one that kept it waiting:
// the rest of the sweep only confirms, and takes the harness's time, not the proxy's.
func (tr *trial) awaitAll(p *prober, goals []goal, began time.Time, limit time.Duration) (took time.Duration, reached bool) {
	for i, g := range goals {
		reached, atOnce := tr.await(p, g, began, began.Add(limit))
		if !reached {
			return time.Since(began), false
		}
		if i == 0 || !atOnce {
			took = time.Since(began)
		}
	}
	return took, true
}

// shuffled puts goals in the random order that awaitAll needs, the same for every proxy.
func shuffled(goals []goal) []goal {
	rand.New(rand.NewPCG(1, 1)).Shuffle(len(goals), func(i, j int) { goals[i], goals[j] = goals[j], goals[i] })
	return goals
}
