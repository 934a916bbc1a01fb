//go:build lab

package lab

import (
	"fmt"
	"net/netip"
	"slices"
)

// Frontend is an address, port and protocol that clients dial.
type Frontend struct {
	Addr     netip.AddrPort
	Protocol Protocol
}

// Family returns the frontend's IP family.
func (f Frontend) Family() Family { return FamilyOf(f.Addr.Addr()) }

func (f Frontend) String() string { return fmt.Sprintf("%s/%s", f.Addr, f.Protocol) }

// Frontends is a list of frontends, which its methods narrow.
type Frontends []Frontend

// Port returns the TCP and UDP frontends of one port on both addresses.
func (a Addrs) Port(port uint16) Frontends {
	var all Frontends
	for _, addr := range a {
		at := netip.AddrPortFrom(addr, port)
		all = append(all, Frontend{at, TCP}, Frontend{at, UDP})
	}
	return all
}

func (fs Frontends) where(keep func(Frontend) bool) Frontends {
	return slices.DeleteFunc(slices.Clone(fs), func(f Frontend) bool { return !keep(f) })
}

// Over keeps the frontends of one protocol.
func (fs Frontends) Over(protocol Protocol) Frontends {
	return fs.where(func(f Frontend) bool { return f.Protocol == protocol })
}

// In keeps the frontends of one family.
func (fs Frontends) In(family Family) Frontends {
	return fs.where(func(f Frontend) bool { return f.Family() == family })
}

// OnPort keeps the frontends with one port number.
func (fs Frontends) OnPort(port uint16) Frontends {
	return fs.where(func(f Frontend) bool { return f.Addr.Port() == port })
}
