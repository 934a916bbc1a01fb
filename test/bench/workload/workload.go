// Package workload defines the benchmark's Services: in a small form that the
// harness and the floor work with, and as the API objects that proxies see.
package workload

import (
	"encoding/binary"
	"net/netip"
)

const (
	// MaxSize is the number of Services at which the NodePorts nearly run out.
	MaxSize = 25_000
	// Port is every Service's port.
	Port uint16 = 80
	// TargetPort is every endpoint's port.
	TargetPort uint16 = 9000
	// SidePort is a second port of a very large Service, which only its changing
	// slice serves. Through Port, a new endpoint would take thousands of probes to find.
	SidePort uint16 = 81
	// SliceSize is the number of endpoints in a Service's changing slice.
	SliceSize = 5

	// The IDs of very large Services, and of those added during a run, start here.
	firstLarge = MaxSize
	firstAdded = firstLarge + 100
)

// Addr is an IPv4 address, in a form that is cheap to send and to count with.
type Addr uint32

// The ranges of addresses. Replacements come last, so that of two endpoints of
// a Service the higher is the later.
const (
	firstClusterIP    Addr = 10<<24 | 96<<16 | 1<<8
	firstLoadBalancer Addr = 198<<24 | 18<<16 | 1
	firstEndpoint     Addr = 10<<24 | 128<<16 | 1
	firstFixed        Addr = 10<<24 | 144<<16
	firstReplacement  Addr = 10<<24 | 160<<16
)

// EndpointRange holds every endpoint.
var EndpointRange = netip.MustParsePrefix("10.128.0.0/10")

// Bytes returns the address in network order.
func (a Addr) Bytes() (raw [4]byte) {
	binary.BigEndian.PutUint32(raw[:], uint32(a))
	return raw
}

func (a Addr) String() string { return netip.AddrFrom4(a.Bytes()).String() }

// AddrOf reads an address in network order.
func AddrOf(raw []byte) Addr { return Addr(binary.BigEndian.Uint32(raw)) }

// Service is a Service with its endpoints. All else follows from its ID.
type Service struct {
	ID int
	// Endpoints are those of the slice that changes.
	Endpoints [SliceSize]Addr
	// Fixed counts the further endpoints of a very large Service.
	Fixed int
	// LocalPorts, unless 0, makes it a LoadBalancer with the Local policy and so many ports.
	LocalPorts int
}

// Ordinary returns the n-th Service of five endpoints.
func Ordinary(n int) Service {
	s := Service{ID: n}
	for i := range s.Endpoints {
		s.Endpoints[i] = firstEndpoint + Addr(n*SliceSize+i)
	}
	return s
}

// Large returns the n-th very large Service.
func Large(n, endpoints int) Service {
	s := Ordinary(firstLarge + n)
	s.Fixed = endpoints - SliceSize
	return s
}

// Added returns the n-th Service that is added during a run.
func Added(n int) Service { return Ordinary(firstAdded + n) }

// AddedLocal is Added for a LoadBalancer with the Local policy.
func AddedLocal(n, ports int) Service {
	s := Added(n)
	s.LocalPorts = ports
	return s
}

// ClusterIP returns the Service's ClusterIP.
func (s Service) ClusterIP() Addr { return firstClusterIP + Addr(s.ID) }

// NodePort returns the NodePort that every tenth ordinary Service has, or 0.
func (s Service) NodePort() uint16 {
	if s.ID >= MaxSize || s.ID%10 != 9 {
		return 0
	}
	return uint16(30000 + s.ID/10)
}

// LoadBalancerIP returns the address that the Local Services have, and half of those with a NodePort, or 0.
func (s Service) LoadBalancerIP() Addr {
	if s.LocalPorts > 0 {
		return firstLoadBalancer + Addr(s.ID)
	}
	if s.NodePort() == 0 || s.ID%20 != 19 {
		return 0
	}
	return firstLoadBalancer + Addr(s.ID/20)
}

// ProbePort returns the port behind which there is only the changing slice.
func (s Service) ProbePort() uint16 {
	if s.Fixed > 0 {
		return SidePort
	}
	return Port
}

// FixedEndpoints returns the endpoints of the slices that never change.
func (s Service) FixedEndpoints() []Addr {
	addrs := make([]Addr, s.Fixed)
	for i := range addrs {
		addrs[i] = firstFixed + Addr((s.ID-firstLarge)*MaxSize+i)
	}
	return addrs
}

// Replace swaps the Service's oldest endpoint for the run's n-th new one.
func (s *Service) Replace(n int) (removed, added Addr) {
	oldest := 0
	for i, addr := range s.Endpoints {
		if addr < s.Endpoints[oldest] {
			oldest = i
		}
	}
	removed, added = s.Endpoints[oldest], firstReplacement+Addr(n)
	s.Endpoints[oldest] = added
	return removed, added
}
