//go:build lab

package lab

import (
	"net/netip"

	"github.com/moby/ipvs"
	"golang.org/x/sys/unix"
)

// VirtualServer is an entry of a node's IPVS table.
type VirtualServer struct {
	Scheduler   string
	RealServers map[netip.AddrPort]RealServer
}

// RealServer is a destination of a VirtualServer.
type RealServer struct {
	Weight, ActiveConnections int
}

var protocolNumbers = map[uint16]Protocol{unix.IPPROTO_TCP: TCP, unix.IPPROTO_UDP: UDP, unix.IPPROTO_SCTP: SCTP}

// VirtualServers reads the node's IPVS table, with none of the daemon's code.
func (n *Node) VirtualServers(t T) map[Frontend]VirtualServer {
	t.Helper()
	var handle *ipvs.Handle
	must(t, n.Do(func() (err error) {
		handle, err = ipvs.New("")
		return err
	}), "opening IPVS")
	defer handle.Close()
	services, err := handle.GetServices()
	must(t, err, "listing virtual servers")

	table := map[Frontend]VirtualServer{}
	for _, service := range services {
		destinations, err := handle.GetDestinations(service)
		must(t, err, "listing real servers")
		server := VirtualServer{service.SchedName, map[netip.AddrPort]RealServer{}}
		for _, d := range destinations {
			server.RealServers[addrPort(d.Address, d.Port)] = RealServer{d.Weight, d.ActiveConnections}
		}
		table[Frontend{addrPort(service.Address, service.Port), protocolNumbers[service.Protocol]}] = server
	}
	return table
}

func addrPort(ip []byte, port uint16) netip.AddrPort {
	addr, _ := netip.AddrFromSlice(ip)
	return netip.AddrPortFrom(addr.Unmap(), port)
}
