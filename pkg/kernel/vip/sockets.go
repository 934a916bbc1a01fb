package vip

import (
	"errors"
	"net/netip"
	"slices"

	"github.com/prometheus/procfs"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/internal/bounded"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/model"
)

// The states, from net/tcp_states.h, in which a socket has no peer to lose.
const (
	stateTimeWait = 6
	stateClosed   = 7
	stateListen   = 10
)

// SocketSources implements Addresses.
func (*Kernel) SocketSources(family model.Family) (map[netip.Addr]bool, error) {
	return bounded.Run(func() (map[netip.Addr]bool, error) {
		proc, err := procfs.NewDefaultFS()
		if err != nil {
			return nil, err
		}
		tcp, tcpErr := proc.NetTCP() //nolint:staticcheck // The netlink way needs modules that a node may lack.
		udp, udpErr := proc.NetUDP()
		// An IPv6 socket can hold an IPv4 connection. The files are missing without IPv6.
		tcp6, tcp6Err := proc.NetTCP6() //nolint:staticcheck // As above.
		udp6, udp6Err := proc.NetUDP6()
		if family == model.IPv6 {
			tcpErr, udpErr = tcp6Err, udp6Err
		}
		sources := map[netip.Addr]bool{}
		for _, socket := range slices.Concat(procfs.NetIPSocket(tcp), procfs.NetIPSocket(udp), procfs.NetIPSocket(tcp6), procfs.NetIPSocket(udp6)) {
			if addr, ok := netip.AddrFromSlice(socket.LocalAddr); ok && socket.St != stateTimeWait && socket.St != stateClosed && socket.St != stateListen {
				sources[addr.Unmap()] = true
			}
		}
		return sources, errors.Join(tcpErr, udpErr)
	})
}
