//go:build lab

package main

import (
	"time"

	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/test/lab"
)

const answerWait = 5 * time.Second

func (tr *trial) socket(h *lab.Host, kind, protocol int) (fd int) {
	check(tr.t, h.Do(func() (err error) {
		fd, err = unix.Socket(unix.AF_INET, kind|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, protocol)
		return err
	}), "opening a socket")
	return fd
}

// listen has a host accept connections, until the trial ends.
func (tr *trial) listen(h *lab.Host, port uint16) {
	fd := tr.socket(h, unix.SOCK_STREAM, 0)
	tr.t.Cleanup(func() { unix.Close(fd) })
	check(tr.t, unix.Bind(fd, &unix.SockaddrInet4{Port: int(port)}), "binding a socket")
	check(tr.t, unix.Listen(fd, unix.SOMAXCONN), "listening")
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
