package vip

import (
	"encoding/binary"
	"math"
	"net/netip"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/internal/bounded"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/internal/direct"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/model"
)

// StartAdding implements Addresses.
func (k *Kernel) StartAdding(locals []Local, source netip.Addr) (await func() []error) {
	done := make(chan []error, 1)
	go func() { done <- k.addAll(locals, source) }()
	return func() []error { return <-done }
}

// addAll bypasses the library. Package direct says why.
func (k *Kernel) addAll(locals []Local, source netip.Addr) []error {
	if slices.ContainsFunc(locals, func(l Local) bool { return l.Kind == Routed && l.Addr.Is6() }) {
		if err := k.raiseLink(); err != nil {
			return slices.Repeat([]error{err}, len(locals))
		}
	}
	link := uint32(k.linkIndex)
	outcomes := direct.WriteAll(k.direct, locals, func(s *direct.Socket, local Local) {
		family, bits := byte(bounded.AddressFamily(model.FamilyOf(local.Addr))), byte(local.Addr.BitLen())
		if local.Kind == Bound {
			s.Begin(unix.RTM_NEWADDR, unix.NLM_F_CREATE|unix.NLM_F_EXCL, binary.NativeEndian.AppendUint32([]byte{family, bits, 0, unix.RT_SCOPE_UNIVERSE}, link)...)
			putAddress(s, local.Addr)
		} else {
			s.Begin(unix.RTM_NEWROUTE, unix.NLM_F_CREATE|unix.NLM_F_REPLACE,
				family, bits, 0, 0, unix.RT_TABLE_UNSPEC, routeProtocol, unix.RT_SCOPE_HOST, unix.RTN_LOCAL, 0, 0, 0, 0)
			putRoute(s, local.Addr, link, source)
		}
	})
	for i, err := range outcomes {
		if locals[i].Kind == Bound {
			outcomes[i] = ignore(err, syscall.EEXIST)
		}
	}
	return outcomes
}

func putAddress(s *direct.Socket, addr netip.Addr) {
	s.Bytes(unix.IFA_LOCAL, addr.AsSlice()...)
	s.Bytes(unix.IFA_ADDRESS, addr.AsSlice()...)
	if addr.Is6() {
		// Every node holds the address, so it must not look for duplicates. With
		// no preferred lifetime it is deprecated, and never chosen as a source.
		s.Uint32(unix.IFA_FLAGS, unix.IFA_F_NODAD|unix.IFA_F_NOPREFIXROUTE)
		lifetimes := make([]byte, unix.SizeofIfaCacheinfo)
		binary.NativeEndian.PutUint32(lifetimes[4:], math.MaxUint32)
		s.Bytes(unix.IFA_CACHEINFO, lifetimes...)
	}
}

func putRoute(s *direct.Socket, addr netip.Addr, link uint32, source netip.Addr) {
	s.Bytes(unix.RTA_DST, addr.AsSlice()...)
	s.Uint32(unix.RTA_OIF, link)
	s.Uint32(unix.RTA_TABLE, unix.RT_TABLE_LOCAL)
	s.Uint32(unix.RTA_PRIORITY, routedMetric)
	if source.IsValid() {
		s.Bytes(unix.RTA_PREFSRC, source.AsSlice()...)
	}
}
