//go:build lab

package floor

import (
	"encoding/binary"
	"fmt"
	"syscall"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/test/bench/workload"
)

// The commands and attributes of linux/ip_vs.h.
const (
	newService, newDest, deleteDest = 1, 5, 7
	attrService, attrDest           = 1, 2

	serviceFamily, serviceProtocol, serviceAddr, servicePort         = 1, 2, 3, 4
	serviceScheduler, serviceFlags, serviceTimeout, serviceNetmask   = 6, 7, 8, 9
	destAddr, destPort, destMethod, destWeight, destUpper, destLower = 1, 2, 3, 4, 5, 6
)

// batchBytes keeps a write well inside a socket's send buffer.
const batchBytes = 64 << 10

// socket gathers netlink messages, and writes many at once. It asks for no
// acknowledgements, so that the kernel answers only to refuse.
type socket struct {
	fd      int
	batches [][]byte
}

func openSocket(protocol int) (*socket, error) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC, protocol)
	return &socket{fd: fd}, err
}

func (s *socket) add(kind, flags uint16, parts ...[]byte) {
	if len(s.batches) == 0 || len(s.batches[len(s.batches)-1]) > batchBytes {
		s.batches = append(s.batches, nil)
	}
	batch := s.batches[len(s.batches)-1]
	start := len(batch)
	batch = append(batch, make([]byte, unix.NLMSG_HDRLEN)...)
	for _, part := range parts {
		batch = append(batch, part...)
	}
	binary.NativeEndian.PutUint32(batch[start:], uint32(len(batch)-start))
	binary.NativeEndian.PutUint16(batch[start+4:], kind)
	binary.NativeEndian.PutUint16(batch[start+6:], flags|unix.NLM_F_REQUEST)
	s.batches[len(s.batches)-1] = batch
}

func (s *socket) flush() error {
	if len(s.batches) == 0 {
		return nil
	}
	for _, batch := range s.batches {
		if err := unix.Sendto(s.fd, batch, 0, &unix.SockaddrNetlink{Family: unix.AF_NETLINK}); err != nil {
			return fmt.Errorf("writing to netlink: %w", err)
		}
	}
	s.batches = nil
	var reply [unix.NLMSG_HDRLEN + 4]byte
	switch _, _, err := unix.Recvfrom(s.fd, reply[:], unix.MSG_DONTWAIT); err {
	case unix.EAGAIN:
		return nil
	case nil:
		return fmt.Errorf("the kernel refused a write: %w", syscall.Errno(-int32(binary.NativeEndian.Uint32(reply[unix.NLMSG_HDRLEN:]))))
	default:
		return fmt.Errorf("the kernel refused many writes: %w", err)
	}
}

func attribute(kind uint16, parts ...[]byte) []byte {
	out := make([]byte, 4, 32)
	for _, part := range parts {
		out = append(out, part...)
	}
	binary.NativeEndian.PutUint16(out, uint16(len(out)))
	binary.NativeEndian.PutUint16(out[2:], kind)
	return append(out, make([]byte, -len(out)&3)...)
}

func u32(v uint32) []byte       { return binary.NativeEndian.AppendUint32(nil, v) }
func port(p uint16) []byte      { return binary.BigEndian.AppendUint16(nil, p) }
func ip(a workload.Addr) []byte { return binary.BigEndian.AppendUint32(nil, uint32(a)) }

// frontend is a TCP address and port.
type frontend struct {
	addr workload.Addr
	port uint16
}

// service encodes a frontend for IPVS, which takes every address as 16 bytes.
func (f frontend) service(options ...[]byte) []byte {
	return attribute(attrService, append(options,
		attribute(serviceFamily, nl.Uint16Attr(unix.AF_INET)), attribute(serviceProtocol, nl.Uint16Attr(unix.IPPROTO_TCP)),
		attribute(serviceAddr, ip(f.addr), make([]byte, 12)), attribute(servicePort, port(f.port)))...)
}

func (k *kernel) addVirtualServer(f frontend) {
	k.ipvs.add(k.ipvsFamily, 0, []byte{newService, 1, 0, 0}, f.service(
		attribute(serviceScheduler, nl.ZeroTerminated("rr")), attribute(serviceFlags, u32(0), u32(^uint32(0))),
		attribute(serviceTimeout, u32(0)), attribute(serviceNetmask, u32(^uint32(0)))))
}

// natOptions give a real server NAT forwarding, weight 1 and no thresholds.
var natOptions = [][]byte{attribute(destMethod, u32(0)), attribute(destWeight, u32(1)), attribute(destUpper, u32(0)), attribute(destLower, u32(0))}

func (k *kernel) writeRealServers(command byte, f frontend, reals ...workload.Addr) {
	service := f.service()
	for _, addr := range reals {
		dest := append([][]byte{attribute(destAddr, ip(addr), make([]byte, 12)), attribute(destPort, port(workload.TargetPort))}, natOptions...)
		k.ipvs.add(k.ipvsFamily, 0, []byte{command, 1, 0, 0}, service, attribute(attrDest, dest...))
	}
}

// addEntry adds a frontend to a set, or only its address if its port is 0.
func (k *kernel) addEntry(set string, f frontend) {
	data := [][]byte{attribute(nl.IPSET_ATTR_IP|unix.NLA_F_NESTED, attribute(nl.IPSET_ATTR_IPADDR_IPV4|unix.NLA_F_NET_BYTEORDER, ip(f.addr)))}
	if f.port != 0 {
		data = append(data, attribute(nl.IPSET_ATTR_PORT|unix.NLA_F_NET_BYTEORDER, port(f.port)), attribute(nl.IPSET_ATTR_PROTO, []byte{unix.IPPROTO_TCP}))
	}
	k.sets.add(unix.NFNL_SUBSYS_IPSET<<8|nl.IPSET_CMD_ADD, 0, []byte{unix.AF_INET, 0, 0, 0},
		attribute(nl.IPSET_ATTR_PROTOCOL, []byte{nl.IPSET_PROTOCOL}), attribute(nl.IPSET_ATTR_SETNAME, nl.ZeroTerminated(set)),
		attribute(nl.IPSET_ATTR_DATA|unix.NLA_F_NESTED, data...))
}

func (k *kernel) bind(addr workload.Addr) {
	k.routes.add(unix.RTM_NEWADDR, unix.NLM_F_CREATE, []byte{unix.AF_INET, 32, 0, unix.RT_SCOPE_UNIVERSE}, u32(k.link),
		attribute(unix.IFA_LOCAL, ip(addr)), attribute(unix.IFA_ADDRESS, ip(addr)))
}
