package tracker

import (
	"net/netip"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/model"
)

// Role is the way in which a Service asks for a frontend.
type Role uint8

// The roles.
const (
	// AsClusterIP asks for a whole address.
	AsClusterIP Role = iota
	AsExternalIP
	AsLoadBalancerIP
	// AsNodePort asks for a port on any address of the node.
	AsNodePort
	// asTenant asks for nothing. It only lists the Services that have an address among their external ones.
	asTenant
)

// claim is what Services compete for. It has port 0 where it covers a whole
// address, and its family's unspecified address where it is a NodePort.
type claim struct {
	addr     netip.Addr
	port     uint16
	protocol model.Protocol
	role     Role
}

var unspecified = [2]netip.Addr{model.IPv4: netip.IPv4Unspecified(), model.IPv6: netip.IPv6Unspecified()}

// claimOn leaves out the part of a frontend that does not matter to a role.
func claimOn(f model.Frontend, role Role) claim {
	switch role {
	case AsClusterIP, asTenant:
		return claim{addr: f.Addr, role: role}
	case AsNodePort:
		f.Addr = unspecified[model.FamilyOf(f.Addr)]
	}
	return claim{f.Addr, f.Port, f.Protocol, role}
}

// isWide is true for a Service with many external addresses and also many ports. A claim for each
// pair could take gigabytes, so it claims whole addresses, and its ports are looked at when needed.
func (s *Service) isWide() bool {
	const many = 16
	return len(s.Ports) > many && len(s.External.IPs)+len(s.External.LoadBalancerIPs) > many
}

// eachClaim visits the claims of a Service in a family. It may visit one twice.
func (s *Service) eachClaim(family model.Family, visit func(claim)) {
	if s.ClusterIPs[family].IsValid() {
		visit(claim{addr: s.ClusterIPs[family], role: AsClusterIP})
		for _, port := range s.Ports {
			if port.NodePort != 0 {
				visit(claim{unspecified[family], port.NodePort, port.Protocol, AsNodePort})
			}
		}
	}
	if s.External != nil {
		s.eachExternalClaim(family, s.External.IPs, AsExternalIP, visit)
		s.eachExternalClaim(family, s.External.LoadBalancerIPs, AsLoadBalancerIP, visit)
	}
}

func (s *Service) eachExternalClaim(family model.Family, addrs []netip.Addr, role Role, visit func(claim)) {
	for _, addr := range addrs {
		if model.FamilyOf(addr) != family {
			continue
		}
		visit(claim{addr: addr, role: asTenant})
		switch {
		case !s.ClusterIPs[family].IsValid():
			// The Service does not exist in this family, so it takes nothing from the others.
		case s.isWide():
			visit(claim{addr: addr, role: role})
		default:
			for _, port := range s.Ports {
				visit(claim{addr, port.Port, port.Protocol, role})
			}
		}
	}
}

func (c claim) isExternal() bool { return c.role == AsExternalIP || c.role == AsLoadBalancerIP }

// isWide is true for the claim that a wide Service has on an address.
func (c claim) isWide() bool { return c.isExternal() && c.port == 0 }
