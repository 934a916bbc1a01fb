package ipvs

import (
	"encoding/binary"
	"errors"
	"net/netip"
	"syscall"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/dataplane/internal/bounded"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/dataplane/internal/direct"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/model"
)

// This file has the calls that are made for every Service. Package direct says why they bypass the library.

// Commands and attributes, from linux/ip_vs.h.
const (
	newService, getService               = 1, 4
	newDest, setDest, delDest, getDest   = 5, 6, 7, 8
	attrService, attrDest                = 1, 2
	svcFamily, svcProtocol, svcAddr      = 1, 2, 3
	svcPort, svcScheduler, svcFlags      = 4, 6, 7
	svcTimeout, svcNetmask               = 8, 9
	destAddr, destPort, destForwarding   = 1, 2, 3
	destWeight, destUpper, destLower     = 4, 5, 6
	destActive, destInactive, destFamily = 7, 8, 11
	genlHeaderSize, genlInterfaceVersion = 4, 1
)

// call sends a command about a frontend. The function more adds to the virtual server's attributes.
func call[Result any](k *Kernel, command uint8, flags uint16, f model.Frontend, finish func(*direct.Socket) (Result, error), more func(*direct.Socket)) (Result, error) {
	if k.messageKind == 0 {
		family, err := bounded.Run(func() (*netlink.GenlFamily, error) { return netlink.GenlFamilyGet("IPVS") })
		if err != nil {
			var none Result
			return none, err
		}
		k.messageKind = family.ID
	}
	kind := k.messageKind
	return bounded.Call(k.direct, func(s *direct.Socket) (Result, error) {
		s.Begin(kind, flags, command, genlInterfaceVersion, 0, 0)
		s.Nest(attrService, func() {
			s.Uint16(svcFamily, addressFamily(f.Addr))
			s.Uint16(svcProtocol, uint16(f.Protocol))
			s.Bytes(svcAddr, f.Addr.AsSlice()...)
			s.Port(svcPort, f.Port)
			if more != nil {
				more(s)
			}
		})
		return finish(s)
	})
}

func acknowledged(s *direct.Socket) (struct{}, error) { return struct{}{}, s.Send(func([]byte) {}) }

// Get implements Table.
func (k *Kernel) Get(f model.Frontend) (Options, bool, error) {
	options, err := call(k, getService, 0, f, func(s *direct.Socket) (options Options, err error) {
		err = s.Send(func(reply []byte) {
			for kind, value := range direct.Attributes(direct.Attribute(reply[genlHeaderSize:], attrService)) {
				switch kind {
				case svcScheduler:
					options.Scheduler = unix.ByteSliceToString(value)
				case svcFlags:
					options.Flags = binary.NativeEndian.Uint32(value) &^ flagHashed
				case svcTimeout:
					options.Timeout = binary.NativeEndian.Uint32(value)
				case svcNetmask:
					options.Netmask = binary.NativeEndian.Uint32(value)
				}
			}
		})
		return options, err
	}, nil)
	if errors.Is(err, syscall.ESRCH) {
		return Options{}, false, nil
	}
	return options, err == nil, err
}

// Create implements Table.
func (k *Kernel) Create(f model.Frontend, options Options) error {
	_, err := call(k, newService, unix.NLM_F_ACK, f, acknowledged, func(s *direct.Socket) {
		s.Text(svcScheduler, options.Scheduler)
		// The flags, and a mask of those to set.
		s.Bytes(svcFlags, append(binary.NativeEndian.AppendUint32(nil, options.Flags), 0xff, 0xff, 0xff, 0xff)...)
		s.Uint32(svcTimeout, options.Timeout)
		s.Uint32(svcNetmask, options.Netmask)
	})
	return err
}

// RealServers implements Table.
func (k *Kernel) RealServers(f model.Frontend) ([]RealServer, error) {
	return call(k, getDest, unix.NLM_F_DUMP, f, func(s *direct.Socket) (reals []RealServer, err error) {
		err = s.Send(func(reply []byte) {
			reals = append(reals, parseReal(direct.Attribute(reply[genlHeaderSize:], attrDest)))
		})
		return reals, err
	}, nil)
}

func parseReal(attributes []byte) (r RealServer) {
	var addr []byte
	var port uint16
	for kind, value := range direct.Attributes(attributes) {
		switch kind {
		case destAddr:
			addr = value
		case destFamily:
			if binary.NativeEndian.Uint16(value) == unix.AF_INET {
				addr = addr[:4]
			}
		case destPort:
			port = binary.BigEndian.Uint16(value)
		case destForwarding:
			r.Forwarding = binary.NativeEndian.Uint32(value)
		case destWeight:
			r.Weight = uint16(min(binary.NativeEndian.Uint32(value), 0xffff))
		case destUpper:
			r.UpperThreshold = binary.NativeEndian.Uint32(value)
		case destLower:
			r.LowerThreshold = binary.NativeEndian.Uint32(value)
		case destActive, destInactive:
			r.Connections += int(binary.NativeEndian.Uint32(value))
		}
	}
	ip, _ := netip.AddrFromSlice(addr)
	r.Addr = netip.AddrPortFrom(ip, port)
	return r
}

// AddReal implements Table.
func (k *Kernel) AddReal(f model.Frontend, r RealServer) error { return k.writeReal(newDest, f, r) }

// UpdateReal implements Table.
func (k *Kernel) UpdateReal(f model.Frontend, r RealServer) error { return k.writeReal(setDest, f, r) }

// DeleteReal implements Table.
func (k *Kernel) DeleteReal(f model.Frontend, addr netip.AddrPort) error {
	return k.writeReal(delDest, f, RealServer{Addr: addr})
}

func (k *Kernel) writeReal(command uint8, f model.Frontend, r RealServer) error {
	_, err := call(k, command, unix.NLM_F_ACK, f, func(s *direct.Socket) (struct{}, error) {
		s.Nest(attrDest, func() {
			s.Bytes(destAddr, r.Addr.Addr().AsSlice()...)
			s.Port(destPort, r.Addr.Port())
			s.Uint32(destForwarding, r.Forwarding)
			s.Uint32(destWeight, uint32(r.Weight))
			s.Uint32(destUpper, r.UpperThreshold)
			s.Uint32(destLower, r.LowerThreshold)
		})
		return acknowledged(s)
	}, nil)
	return err
}
