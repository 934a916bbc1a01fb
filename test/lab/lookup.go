//go:build lab

package lab

import (
	"errors"
	"net/netip"

	"github.com/moby/ipvs"
	"golang.org/x/sys/unix"
)

// LookUpServer asks the kernel for one virtual server; the zero value means
// none. Unlike the listing in /proc, it is not disturbed by other nodes' tables.
func (n *Node) LookUpServer(t T, f Frontend) (server VirtualServer) {
	t.Helper()
	key := &ipvs.Service{
		AddressFamily: uint16(f.Family().domain()), Address: f.Addr.Addr().AsSlice(), Port: f.Addr.Port(),
		Protocol: map[Protocol]uint16{TCP: unix.IPPROTO_TCP, UDP: unix.IPPROTO_UDP, SCTP: unix.IPPROTO_SCTP}[f.Protocol],
	}
	err := n.Do(func() error {
		handle, err := ipvs.New("")
		if err != nil {
			return err
		}
		defer handle.Close()
		service, err := handle.GetService(key)
		if err != nil {
			return err
		}
		destinations, err := handle.GetDestinations(key)
		server = VirtualServer{service.SchedName, map[netip.AddrPort]RealServer{}}
		for _, d := range destinations {
			addr, _ := netip.AddrFromSlice(d.Address)
			server.RealServers[netip.AddrPortFrom(addr.Unmap(), d.Port)] = RealServer{d.Weight, d.ActiveConnections}
		}
		return err
	})
	if !errors.Is(err, unix.ESRCH) {
		must(t, err, "looking up "+f.String())
	}
	return server
}
