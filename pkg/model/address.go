// Package model is the vocabulary that the stages share: frontends, and the
// virtual servers that plan asks for and reconcile writes. It does no I/O and
// knows nothing of Kubernetes.
package model

import (
	"cmp"
	"net/netip"
	"strconv"
)

// Family is an IP family. Its values index arrays of length 2.
type Family uint8

// The IP families.
const (
	IPv4 Family = iota
	IPv6
)

// Families returns both families, for ranging over.
func Families() [2]Family { return [2]Family{IPv4, IPv6} }

// FamilyOf returns the family of a valid address.
func FamilyOf(addr netip.Addr) Family {
	if addr.Is4() {
		return IPv4
	}
	return IPv6
}

// String returns the name that Kubernetes uses for the family.
func (f Family) String() string {
	if f == IPv4 {
		return "IPv4"
	}
	return "IPv6"
}

// Protocol is a transport protocol, by its IANA number.
type Protocol uint8

// The protocols that a Service port can have.
const (
	TCP  Protocol = 6
	UDP  Protocol = 17
	SCTP Protocol = 132
)

// String returns the lower-case name, as iptables spells it.
func (p Protocol) String() string {
	switch p {
	case TCP:
		return "tcp"
	case UDP:
		return "udp"
	case SCTP:
		return "sctp"
	}
	return strconv.Itoa(int(p))
}

// Frontend is an address, port and protocol that clients dial.
type Frontend struct {
	Addr     netip.Addr
	Port     uint16
	Protocol Protocol
}

// AddrPort returns the frontend without its protocol.
func (f Frontend) AddrPort() netip.AddrPort { return netip.AddrPortFrom(f.Addr, f.Port) }

// String formats the frontend as ADDRESS:PORT/PROTOCOL.
func (f Frontend) String() string { return f.AddrPort().String() + "/" + f.Protocol.String() }

// Compare orders frontends by address, port and protocol.
func (f Frontend) Compare(other Frontend) int {
	return cmp.Or(f.Addr.Compare(other.Addr), cmp.Compare(f.Port, other.Port), cmp.Compare(f.Protocol, other.Protocol))
}

// ServiceName identifies a Service.
type ServiceName struct {
	Namespace, Name string
}

// String formats the name as NAMESPACE/NAME.
func (n ServiceName) String() string { return n.Namespace + "/" + n.Name }

// Compare orders names by namespace, then name.
func (n ServiceName) Compare(other ServiceName) int {
	return cmp.Or(cmp.Compare(n.Namespace, other.Namespace), cmp.Compare(n.Name, other.Name))
}

// FrontendAt returns the frontend of a protocol at an address and port.
func FrontendAt(addr netip.AddrPort, protocol Protocol) Frontend {
	return Frontend{Addr: addr.Addr(), Port: addr.Port(), Protocol: protocol}
}

// Protocols returns all that a Service can have.
func Protocols() []Protocol { return []Protocol{TCP, UDP, SCTP} }
