//go:build lab

package lab

import (
	"encoding/binary"
	"errors"
	"math/bits"
	"net/netip"
	"syscall"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// IPVSWrite is a request that changes a node's IPVS table.
type IPVSWrite struct {
	// Command is, for example, "add real server".
	Command string
	// Frontend is the virtual server concerned; zero for a flush.
	Frontend Frontend
}

// The numbers of linux/ip_vs.h.
var (
	ipvsWriteCommands = map[byte]string{
		1: "add virtual server", 2: "edit virtual server", 3: "delete virtual server",
		5: "add real server", 6: "edit real server", 7: "delete real server", 17: "flush",
	}
	ipvsProtocols = map[uint16]Protocol{unix.IPPROTO_TCP: TCP, unix.IPPROTO_UDP: UDP, unix.IPPROTO_SCTP: SCTP}
)

const (
	ipvsAttrService  = 1
	ipvsAttrFamily   = 1
	ipvsAttrProtocol = 2
	ipvsAttrAddress  = 3
	ipvsAttrPort     = 4
)

// IPVSRecorder listens to a node's netlink traffic.
type IPVSRecorder struct {
	socket int
	// family is the number that generic netlink gave IPVS.
	family uint16
}

// RecordIPVSWrites records what any program writes to the node's IPVS table,
// until the test ends. IPVS must be loaded.
func (n *Node) RecordIPVSWrites(t T) *IPVSRecorder {
	t.Helper()
	monitor := &netlink.GenericLink{LinkAttrs: netlink.NewLinkAttrs(), LinkType: "nlmon"}
	monitor.Name = "nlmon0"
	must(t, n.Netlink.LinkAdd(monitor), "adding a netlink monitor")
	t.Cleanup(func() { must(t, n.Netlink.LinkDel(monitor), "deleting the netlink monitor") })
	must(t, n.Netlink.LinkSetUp(monitor), "starting the netlink monitor")

	r := &IPVSRecorder{}
	must(t, n.Do(func() error {
		family, err := netlink.GenlFamilyGet("IPVS")
		if err != nil {
			return err
		}
		r.family = family.ID
		if r.socket, err = unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0); err != nil {
			return err
		}
		t.Cleanup(func() { unix.Close(r.socket) })
		return errors.Join(
			unix.SetsockoptInt(r.socket, unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, 256<<20),
			unix.Bind(r.socket, &unix.SockaddrLinklayer{Ifindex: monitor.Index, Protocol: bits.ReverseBytes16(unix.ETH_P_ALL)}),
		)
	}), "listening to netlink")
	return r
}

// Writes returns the writes since the last call.
func (r *IPVSRecorder) Writes(t T) (writes []IPVSWrite) {
	t.Helper()
	packet := make([]byte, 1<<20)
	for {
		size, from, err := unix.Recvfrom(r.socket, packet, 0)
		if errors.Is(err, unix.EAGAIN) {
			return writes
		}
		must(t, err, "reading netlink traffic")
		if bits.ReverseBytes16(from.(*unix.SockaddrLinklayer).Protocol) != unix.NETLINK_GENERIC {
			continue
		}
		messages, err := syscall.ParseNetlinkMessage(packet[:(size+3)&^3])
		must(t, err, "parsing netlink traffic")
		for _, m := range messages {
			if m.Header.Type != r.family || m.Header.Flags&unix.NLM_F_REQUEST == 0 {
				continue
			}
			if command, ok := ipvsWriteCommands[m.Data[0]]; ok {
				writes = append(writes, IPVSWrite{command, requestFrontend(t, m.Data[nl.SizeofGenlmsg:])})
			}
		}
	}
}

func requestFrontend(t T, request []byte) Frontend {
	t.Helper()
	service := attributes(t, attributes(t, request)[ipvsAttrService])
	raw := service[ipvsAttrAddress]
	if raw == nil {
		return Frontend{}
	}
	if binary.NativeEndian.Uint16(service[ipvsAttrFamily]) == unix.AF_INET {
		raw = raw[:4]
	}
	addr, _ := netip.AddrFromSlice(raw)
	return Frontend{
		Addr:     netip.AddrPortFrom(addr, binary.BigEndian.Uint16(service[ipvsAttrPort])),
		Protocol: ipvsProtocols[binary.NativeEndian.Uint16(service[ipvsAttrProtocol])],
	}
}

func attributes(t T, data []byte) map[uint16][]byte {
	t.Helper()
	list, err := nl.ParseRouteAttr(data)
	must(t, err, "parsing an IPVS request")
	values := map[uint16][]byte{}
	for _, a := range list {
		values[a.Attr.Type&nl.NLA_TYPE_MASK] = a.Value
	}
	return values
}
