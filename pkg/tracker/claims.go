package tracker

import (
	"iter"
	"net/netip"
	"slices"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/model"
)

// Claims finds the Services that name an address or a NodePort. Who gets it is for plan to say.
type Claims struct {
	// An address is in one of these. Most have one claimant, and need no list.
	alone     map[netip.Addr]*Service
	shared    map[netip.Addr][]*Service
	nodePorts map[nodePort][]*Service
}

type nodePort struct {
	number   uint16
	protocol model.Protocol
}

// OnAddress returns the Services that have addr as a ClusterIP or an external address.
func (c *Claims) OnAddress(addr netip.Addr) []*Service {
	if s := c.alone[addr]; s != nil {
		return []*Service{s}
	}
	return c.shared[addr]
}

// OnNodePort returns the Services that have this NodePort.
func (c *Claims) OnNodePort(number uint16, protocol model.Protocol) []*Service {
	return c.nodePorts[nodePort{number, protocol}]
}

func (c *Claims) add(s *Service) {
	for addr := range s.addresses() {
		if others := c.OnAddress(addr); len(others) == 0 {
			c.alone[addr] = s
		} else {
			delete(c.alone, addr)
			c.shared[addr] = append(others, s)
		}
	}
	for port := range s.nodePorts() {
		c.nodePorts[port] = append(c.nodePorts[port], s)
	}
}

func (c *Claims) remove(s *Service) {
	for addr := range s.addresses() {
		if c.alone[addr] == s {
			delete(c.alone, addr)
		}
		withdraw(c.shared, addr, s)
	}
	for port := range s.nodePorts() {
		withdraw(c.nodePorts, port, s)
	}
}

func withdraw[Key comparable](claims map[Key][]*Service, key Key, s *Service) {
	claims[key] = slices.DeleteFunc(claims[key], func(other *Service) bool { return other == s })
	if len(claims[key]) == 0 {
		delete(claims, key)
	}
}

// rivals returns the Services whose plans may depend on s. A NodePort and an
// external address meet only on an address of the node.
func (c *Claims) rivals(s *Service, nodeAddresses []netip.Addr) []*Service {
	var rivals []*Service
	compared := map[*Service]bool{}
	for addr := range s.addresses() {
		for _, other := range c.OnAddress(addr) {
			if s.ClusterIPs[model.FamilyOf(addr)] == addr ||
				!compared[other] && slices.ContainsFunc(s.Ports, func(p Port) bool { return other.HasPort(p.Port, p.Protocol) }) {
				rivals = append(rivals, other)
			}
			compared[other] = true
		}
		if slices.Contains(nodeAddresses, addr) {
			for _, port := range s.Ports {
				rivals = append(rivals, c.OnNodePort(port.Port, port.Protocol)...)
			}
		}
	}
	for port := range s.nodePorts() {
		rivals = append(rivals, c.nodePorts[port]...)
		for _, addr := range nodeAddresses {
			for _, other := range c.OnAddress(addr) {
				if other.HasPort(port.number, port.protocol) {
					rivals = append(rivals, other)
				}
			}
		}
	}
	// A ClusterIP that is one of the node's addresses keeps every NodePort off it.
	if slices.ContainsFunc(s.ClusterIPs[:], func(addr netip.Addr) bool { return slices.Contains(nodeAddresses, addr) }) {
		for _, others := range c.nodePorts {
			rivals = append(rivals, others...)
		}
	}
	return rivals
}

func (s *Service) addresses() iter.Seq[netip.Addr] {
	addrs := s.ClusterIPs[:]
	if s.External != nil {
		addrs = slices.Concat(addrs, s.External.IPs, s.External.LoadBalancerIPs)
	}
	return func(yield func(netip.Addr) bool) {
		for _, addr := range addrs {
			if addr.IsValid() && !yield(addr) {
				return
			}
		}
	}
}

func (s *Service) nodePorts() iter.Seq[nodePort] {
	return func(yield func(nodePort) bool) {
		for _, port := range s.Ports {
			if port.NodePort != 0 && !yield(nodePort{port.NodePort, port.Protocol}) {
				return
			}
		}
	}
}
