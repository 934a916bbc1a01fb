//go:build lab

package lab

import (
	"fmt"
	"net"
	"net/netip"
	"sync/atomic"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
)

// Family is an IP family.
type Family int

// The families, which also index Addrs and Prefixes.
const (
	IPv4 Family = iota
	IPv6
)

// Families lists both families.
var Families = [...]Family{IPv4, IPv6}

func (f Family) String() string { return [...]string{"IPv4", "IPv6"}[f] }

func (f Family) domain() int { return [...]int{unix.AF_INET, unix.AF_INET6}[f] }

// FamilyOf returns the family of an address.
func FamilyOf(addr netip.Addr) Family {
	if addr.Is4() {
		return IPv4
	}
	return IPv6
}

// Protocol is a transport protocol.
type Protocol = corev1.Protocol

// The protocols of a Service port.
const (
	TCP  = corev1.ProtocolTCP
	UDP  = corev1.ProtocolUDP
	SCTP = corev1.ProtocolSCTP
)

// Addrs holds one address of each family.
type Addrs [2]netip.Addr

// Prefixes holds one prefix of each family.
type Prefixes [2]netip.Prefix

// Loopback holds the loopback addresses.
var Loopback = Addrs{netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv6Loopback()}

// The ranges that every cluster uses. The router drops what is sent to a
// Service or external address, so a refusal can only come from a proxy.
var (
	PodRange      = prefixes("10.244.0.0/16", "fd00:244::/48")
	serviceRange  = prefixes("10.96.0.0/14", "fd00:96::/112")
	externalRange = prefixes("198.18.0.0/16", "2001:db8:e::/64")
	everywhere    = prefixes("0.0.0.0/0", "::/0")
)

func prefixes(v4, v6 string) Prefixes {
	return Prefixes{netip.MustParsePrefix(v4), netip.MustParsePrefix(v6)}
}

// subnet numbers a subnet by filling n into both patterns.
func subnet(v4, v6 string, n int) Prefixes {
	return prefixes(fmt.Sprintf(v4, n), fmt.Sprintf(v6, n))
}

// At returns the n-th address of both prefixes.
func (p Prefixes) At(n uint16) Addrs {
	var addrs Addrs
	for family, prefix := range p {
		raw := prefix.Addr().AsSlice()
		raw[len(raw)-2] |= byte(n >> 8)
		raw[len(raw)-1] |= byte(n)
		addrs[family], _ = netip.AddrFromSlice(raw)
	}
	return addrs
}

// Strings returns both prefixes as text.
func (p Prefixes) Strings() []string { return []string{p[IPv4].String(), p[IPv6].String()} }

// String joins both prefixes with a comma, as flags want them.
func (p Prefixes) String() string { return p[IPv4].String() + "," + p[IPv6].String() }

// Strings returns both addresses as text.
func (a Addrs) Strings() []string { return []string{a[IPv4].String(), a[IPv6].String()} }

// Prefixes returns the prefixes that hold only these addresses.
func (a Addrs) Prefixes() Prefixes {
	return Prefixes{netip.PrefixFrom(a[IPv4], 32), netip.PrefixFrom(a[IPv6], 128)}
}

var externalsUsed, portsUsed atomic.Uint32

// NewExternalAddrs returns unused addresses that belong to no host. Outside
// clients reach them through a node of their choice: see Outside.Via.
func NewExternalAddrs() Addrs { return externalRange.At(uint16(externalsUsed.Add(1))) }

// IsExternal reports whether NewExternalAddrs could have returned an address.
func IsExternal(addr netip.Addr) bool { return externalRange[FamilyOf(addr)].Contains(addr) }

// NewPort returns a port that no other test uses, for listening on an address
// that tests share.
func NewPort() uint16 { return uint16(2000 + portsUsed.Add(1)) }

func ipNet(addr netip.Addr, bits int) *net.IPNet {
	return &net.IPNet{IP: addr.AsSlice(), Mask: net.CIDRMask(bits, addr.BitLen())}
}

func prefixNet(p netip.Prefix) *net.IPNet { return ipNet(p.Addr(), p.Bits()) }

func sockaddr(ap netip.AddrPort) unix.Sockaddr {
	if ap.Addr().Is4() {
		return &unix.SockaddrInet4{Addr: ap.Addr().As4(), Port: int(ap.Port())}
	}
	return &unix.SockaddrInet6{Addr: ap.Addr().As16(), Port: int(ap.Port())}
}
