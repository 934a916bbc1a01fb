package bounded

import (
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/model"
)

// AddressFamily returns the kernel's number for a family.
func AddressFamily(family model.Family) int {
	if family == model.IPv6 {
		return unix.AF_INET6
	}
	return unix.AF_INET
}

// Netlink returns a connection that keeps one socket of the given netlink protocol.
func Netlink(protocol int) *Conn[*netlink.Handle] {
	return &Conn[*netlink.Handle]{
		Open:  func() (*netlink.Handle, error) { return netlink.NewHandle(protocol) },
		Close: (*netlink.Handle).Close,
	}
}
