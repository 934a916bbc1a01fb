package ipset

import (
	"encoding/binary"
	"errors"
	"net/netip"
	"syscall"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/internal/bounded"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/internal/direct"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/model"
)

// This file has the calls whose cost grows with the cluster. Package direct says
// why they bypass the library, which also starts a goroutine for each attribute
// that it lists, and cannot list a set without its entries.

// From linux/netfilter/ipset/ip_set.h and ip_set_hash.h.
const (
	flagListHeader = 1 << 2
	errNotInSet    = syscall.Errno(nl.IPSET_ERR_EXIST)
	errHashFull    = syscall.Errno(nl.IPSET_ERR_TYPE_SPECIFIC)
)

// begin leaves out NLM_F_EXCL, so it is no error if there is nothing to do.
func begin(s *direct.Socket, command, flags uint16) {
	s.Begin(unix.NFNL_SUBSYS_IPSET<<8|command, flags, unix.AF_INET, nl.NFNETLINK_V0, 0, 0)
	s.Bytes(nl.IPSET_ATTR_PROTOCOL, nl.IPSET_PROTOCOL)
}

// Headers implements Sets.
func (k *Kernel) Headers() (map[string]Header, error) {
	return bounded.Call(k.direct, func(s *direct.Socket) (map[string]Header, error) {
		begin(s, nl.IPSET_CMD_LIST, unix.NLM_F_DUMP)
		s.Bytes(nl.IPSET_ATTR_FLAGS|unix.NLA_F_NET_BYTEORDER, 0, 0, 0, flagListHeader)
		headers := map[string]Header{}
		return headers, s.Send(func(reply []byte) {
			attributes := reply[nl.SizeofNfgenmsg:]
			header := Header{Shape: Shape{Type: Type(unix.ByteSliceToString(direct.Attribute(attributes, nl.IPSET_ATTR_TYPENAME)))}}
			if family := direct.Attribute(attributes, nl.IPSET_ATTR_FAMILY); len(family) == 1 && family[0] == unix.AF_INET6 {
				header.Family = model.IPv6
			}
			if entries := direct.Attribute(direct.Attribute(attributes, nl.IPSET_ATTR_DATA), nl.IPSET_ATTR_ELEMENTS); entries != nil {
				header.Entries = int(binary.BigEndian.Uint32(entries))
			}
			headers[unix.ByteSliceToString(direct.Attribute(attributes, nl.IPSET_ATTR_SETNAME))] = header
		})
	})
}

// List implements Sets.
func (k *Kernel) List(name string) ([]Entry, error) {
	return bounded.Call(k.direct, func(s *direct.Socket) (entries []Entry, err error) {
		begin(s, nl.IPSET_CMD_LIST, unix.NLM_F_DUMP)
		s.Text(nl.IPSET_ATTR_SETNAME, name)
		err = s.Send(func(reply []byte) {
			for _, data := range direct.Attributes(direct.Attribute(reply[nl.SizeofNfgenmsg:], nl.IPSET_ATTR_ADT)) {
				entries = append(entries, parseEntry(data))
			}
		})
		return entries, err
	})
}

func parseEntry(data []byte) (entry Entry) {
	var source netip.Addr
	bits := 128
	for kind, value := range direct.Attributes(data) {
		switch kind {
		case nl.IPSET_ATTR_IP:
			entry.Addr, _ = netip.AddrFromSlice(value[unix.SizeofNlAttr:])
		case nl.IPSET_ATTR_PORT:
			entry.Port = binary.BigEndian.Uint16(value)
		case nl.IPSET_ATTR_PROTO:
			entry.Protocol = model.Protocol(value[0])
		case nl.IPSET_ATTR_IP2:
			source, _ = netip.AddrFromSlice(value[unix.SizeofNlAttr:])
		case nl.IPSET_ATTR_CIDR2:
			bits = int(value[0])
		}
	}
	if source.IsValid() {
		entry.Source = netip.PrefixFrom(source, min(bits, source.BitLen()))
	}
	return entry
}

// Has implements Sets.
func (k *Kernel) Has(name string, entry Entry) (bool, error) {
	err := k.send(nl.IPSET_CMD_TEST, name, entry)[0]
	if errors.Is(err, errNotInSet) {
		return false, nil
	}
	return err == nil, err
}

// Add implements Sets.
func (k *Kernel) Add(name string, entries ...Entry) []error {
	outcomes := k.send(nl.IPSET_CMD_ADD, name, entries...)
	for i, err := range outcomes {
		if errors.Is(err, errHashFull) {
			outcomes[i] = ErrFull
		}
	}
	return outcomes
}

// Delete implements Sets.
func (k *Kernel) Delete(name string, entries ...Entry) []error {
	return k.send(nl.IPSET_CMD_DEL, name, entries...)
}

func (k *Kernel) send(command uint16, name string, entries ...Entry) []error {
	return direct.WriteAll(k.direct, entries, func(s *direct.Socket, entry Entry) {
		begin(s, command, 0)
		s.Text(nl.IPSET_ATTR_SETNAME, name)
		s.Nest(nl.IPSET_ATTR_DATA, func() {
			putAddr(s, nl.IPSET_ATTR_IP, entry.Addr)
			if entry.Protocol != 0 {
				s.Bytes(nl.IPSET_ATTR_PROTO, byte(entry.Protocol))
				s.Port(nl.IPSET_ATTR_PORT|unix.NLA_F_NET_BYTEORDER, entry.Port)
			}
			if entry.Source.IsValid() {
				putAddr(s, nl.IPSET_ATTR_IP2, entry.Source.Addr())
			}
			if entry.Source.IsValid() && !entry.Source.IsSingleIP() {
				s.Bytes(nl.IPSET_ATTR_CIDR2, byte(entry.Source.Bits()))
			}
		})
	})
}

func putAddr(s *direct.Socket, kind uint16, addr netip.Addr) {
	family := uint16(nl.IPSET_ATTR_IPADDR_IPV4)
	if addr.Is6() {
		family = nl.IPSET_ATTR_IPADDR_IPV6
	}
	s.Nest(kind, func() { s.Bytes(family|unix.NLA_F_NET_BYTEORDER, addr.AsSlice()...) })
}
