package bounded

import "github.com/vishvananda/netlink"

// Netlink returns a connection that keeps one socket of the given netlink protocol.
func Netlink(protocol int) *Conn[*netlink.Handle] {
	return &Conn[*netlink.Handle]{
		Open:  func() (*netlink.Handle, error) { return netlink.NewHandle(protocol) },
		Close: (*netlink.Handle).Close,
	}
}
