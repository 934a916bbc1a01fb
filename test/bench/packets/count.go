//go:build lab

package main

import (
	"errors"
	"math"
	"net/netip"
	"runtime"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/test/lab"
)

// A sample that includes a timer's work is dearer, never cheaper. So a handshake's
// cost is the least of its samples, and a round trip's their tenth percentile.
const handshakes, roundTrips = 101, 909

type cost struct{ handshake, stream, datagram float64 }

type client struct {
	*lab.Host
	source netip.Addr
}

type listeners struct{ stream, datagram int }

// socket returns one that blocks. One thread can play both ends, since a veth link delivers at once.
func socket(t lab.T, h *lab.Host, kind int, at *unix.SockaddrInet4) (fd int) {
	check(t, h.Do(func() (err error) {
		fd, err = unix.Socket(unix.AF_INET, kind|unix.SOCK_CLOEXEC, 0)
		return err
	}), "opening a socket")
	limit := &unix.Timeval{Sec: 5}
	check(t, errors.Join(unix.Bind(fd, at),
		unix.SetsockoptTimeval(fd, unix.SOL_SOCKET, unix.SO_RCVTIMEO, limit), unix.SetsockoptTimeval(fd, unix.SOL_SOCKET, unix.SO_SNDTIMEO, limit),
		unix.SetsockoptLinger(fd, unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1})), "preparing a socket")
	return fd
}

func listen(t lab.T, h *lab.Host) listeners {
	at := &unix.SockaddrInet4{Addr: h.Addrs[lab.IPv4].As4(), Port: port}
	l := listeners{socket(t, h, unix.SOCK_STREAM, at), socket(t, h, unix.SOCK_DGRAM, at)}
	t.Cleanup(func() { closeAll(l.stream, l.datagram) })
	check(t, unix.Listen(l.stream, unix.SOMAXCONN), "listening")
	return l
}

func closeAll(sockets ...int) {
	for _, fd := range sockets {
		_ = unix.Close(fd)
	}
}

func (c client) count(t lab.T, to netip.Addr, server listeners) cost {
	from, address := &unix.SockaddrInet4{Addr: c.source.As4()}, &unix.SockaddrInet4{Addr: to.As4(), Port: port}
	connect := func() (near, far int, instructions float64) {
		near = socket(t, c.Host, unix.SOCK_STREAM, from)
		instructions = counted(t, func() (err error) {
			if err = unix.Connect(near, address); err == nil {
				far, _, err = unix.Accept4(server.stream, unix.SOCK_CLOEXEC)
			}
			return err
		})
		return near, far, instructions
	}
	handshake := sample(handshakes, func() float64 {
		near, far, instructions := connect()
		closeAll(near, far)
		return instructions
	})[0]

	near, far, _ := connect()
	asking := socket(t, c.Host, unix.SOCK_DGRAM, from)
	defer closeAll(near, far, asking)
	check(t, unix.Connect(asking, address), "connecting")
	payload := make([]byte, 1)
	pass := func(from, to int) (err error) {
		if _, err = unix.Write(from, payload); err == nil {
			_, err = unix.Read(to, payload)
		}
		return err
	}
	roundTrip := func(exchange func() error) float64 {
		return sample(roundTrips, func() float64 { return counted(t, exchange) })[roundTrips/10]
	}
	return cost{
		handshake: handshake,
		stream:    roundTrip(func() error { return errors.Join(pass(near, far), pass(far, near)) }),
		datagram: roundTrip(func() error {
			_, err := unix.Write(asking, payload)
			_, asker, receiveErr := unix.Recvfrom(server.datagram, payload, 0)
			if err = errors.Join(err, receiveErr); err == nil {
				err = unix.Sendto(server.datagram, payload, 0, asker)
			}
			if err == nil {
				_, err = unix.Read(asking, payload)
			}
			return err
		}),
	}
}

func counted(t lab.T, work func() error) float64 {
	// A signal would interrupt a call on a socket that has a time limit.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var before unix.Sigset_t
	check(t, unix.PthreadSigmask(unix.SIG_BLOCK, &unix.Sigset_t{Val: [16]uint64{math.MaxUint64}}, &before), "blocking signals")
	defer func() { check(t, unix.PthreadSigmask(unix.SIG_SETMASK, &before, nil), "allowing signals") }()
	began := time.Now()
	err := work()
	took := time.Since(began)
	check(t, err, "exchanging packets")
	return float64(took.Nanoseconds())
}

// sample returns the values in rising order.
func sample(count int, take func() float64) []float64 {
	values := make([]float64, count)
	for i := range values {
		values[i] = take()
	}
	slices.Sort(values)
	return values
}
