//go:build lab

package lab

import (
	"fmt"
	"slices"

	"golang.org/x/sys/unix"
)

// SocketOption changes a socket before it is bound.
type SocketOption func(fd int, family Family) error

// With returns the same host, with options on the sockets that it dials with, and serves UDP on.
func (h *Host) With(options ...SocketOption) *Host {
	tuned := *h
	tuned.options = slices.Concat(h.options, options)
	return &tuned
}

// WithKernelPorts returns the same host, which leaves the choice of source ports
// to the kernel, as real clients do. One port may then lead to several frontends.
func (h *Host) WithKernelPorts() *Host {
	tuned := h.With(func(fd int, _ Family) error {
		return unix.SetsockoptInt(fd, unix.IPPROTO_IP, unix.IP_BIND_ADDRESS_NO_PORT, 1)
	})
	tuned.kernelPorts = true
	return tuned
}

// SharingPorts lets several sockets bind one source port.
func SharingPorts(fd int, _ Family) error {
	return unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1)
}

func (h *Host) tune(fd int, family Family) error {
	for _, option := range h.options {
		if err := option(fd, family); err != nil {
			return fmt.Errorf("setting a socket option: %w", err)
		}
	}
	return nil
}

// Resetting makes every close a reset, which IPVS forgets after 10 s and not 2 minutes.
func Resetting(fd int, _ Family) error {
	return unix.SetsockoptLinger(fd, unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1})
}

// DontFragment sends each datagram whole, whatever the host has learnt of the path.
func DontFragment(fd int, family Family) error {
	if family == IPv6 {
		return unix.SetsockoptInt(fd, unix.IPPROTO_IPV6, unix.IPV6_MTU_DISCOVER, unix.IPV6_PMTUDISC_PROBE)
	}
	return unix.SetsockoptInt(fd, unix.IPPROTO_IP, unix.IP_MTU_DISCOVER, unix.IP_PMTUDISC_PROBE)
}

// ZeroChecksum leaves out the checksum of UDP over IPv4, as IPsec's NAT traversal does.
func ZeroChecksum(fd int, _ Family) error {
	return unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_NO_CHECK, 1)
}
