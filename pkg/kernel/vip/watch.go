package vip

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"net/netip"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
	"k8s.io/klog/v2"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/internal/direct"
)

// Observer hears of changes to the node's addresses and routes, ours included.
type Observer interface {
	// NodeAddresses gives, in order, the addresses that can serve NodePorts.
	NodeAddresses([]netip.Addr)
	// Lost reports a deleted object.
	Lost(Local)
	// Disturbed reports that anything may have been lost.
	Disturbed()
}

// watcher keeps the node's addresses from events alone, because a listing also
// walks the thousands on the dummy interface.
type watcher struct {
	*hostAddresses
	observer Observer
	events   *os.File
}

// Watch reports the node's addresses before it returns, and then every change until ctx ends.
func Watch(ctx context.Context, observer Observer) error {
	w := &watcher{hostAddresses: newHostAddresses(), observer: observer}
	if err := w.subscribe(); err != nil {
		w.conn.Reset()
		return fmt.Errorf("watching the node's addresses: %w", err)
	}
	go func() {
		for {
			err := w.follow(ctx)
			for ctx.Err() == nil && err != nil {
				klog.V(2).InfoS("Missed some address events, listing again", "cause", err)
				time.Sleep(200 * time.Millisecond)
				err = w.subscribe()
			}
			if ctx.Err() != nil {
				return
			}
			observer.Disturbed()
		}
	}()
	return nil
}

// subscribe opens the event socket and then lists, so that nothing falls between.
func (w *watcher) subscribe() error {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.NETLINK_ROUTE)
	if err != nil {
		return err
	}
	w.events = os.NewFile(uintptr(fd), "netlink")
	// A larger buffer only makes overflows rarer; they are handled.
	_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, 4<<20)
	// Without it, the same events are read and ignored.
	_ = skipNewRoutes(fd)
	var groups uint32
	for _, group := range []uint32{
		unix.RTNLGRP_LINK, unix.RTNLGRP_IPV4_IFADDR, unix.RTNLGRP_IPV6_IFADDR,
		unix.RTNLGRP_IPV4_ROUTE, unix.RTNLGRP_IPV6_ROUTE,
	} {
		groups |= 1 << (group - 1)
	}
	if err = unix.Bind(fd, &unix.SockaddrNetlink{Family: unix.AF_NETLINK, Groups: groups}); err == nil {
		err = w.list()
	}
	if err != nil {
		_ = w.events.Close()
		return err
	}
	w.publish()
	return nil
}

// skipNewRoutes has the kernel keep back the events that every new address brings, and that a routing daemon makes by the thousand.
func skipNewRoutes(fd int) error {
	const typeOffset = 4
	// The filter reads in the network's byte order, and netlink writes in the machine's.
	newRoute := binary.BigEndian.Uint16(binary.NativeEndian.AppendUint16(nil, unix.RTM_NEWROUTE))
	program := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_H | unix.BPF_ABS, K: typeOffset},
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: uint32(newRoute), Jf: 1},
		{Code: unix.BPF_RET | unix.BPF_K, K: 0},
		{Code: unix.BPF_RET | unix.BPF_K, K: math.MaxUint32},
	}
	return unix.SetsockoptSockFprog(fd, unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &unix.SockFprog{Len: uint16(len(program)), Filter: &program[0]})
}

// expire reports the addresses that have not come back, and sets the time to look again.
func (w *watcher) expire() error {
	forgot, next := w.forgetDeparted()
	if forgot {
		w.publish()
	}
	return w.events.SetReadDeadline(next)
}

func (w *watcher) publish() { w.observer.NodeAddresses(w.sorted()) }

// follow handles events until the socket fails, as it does when it overflows.
func (w *watcher) follow(ctx context.Context) error {
	events := w.events
	defer func() { _ = events.Close() }()
	defer context.AfterFunc(ctx, func() { _ = events.Close() })()
	buffer := make([]byte, 64<<10)
	for {
		if err := w.expire(); err != nil {
			return err
		}
		n, err := events.Read(buffer)
		if errors.Is(err, os.ErrDeadlineExceeded) {
			continue
		}
		if err != nil {
			return err
		}
		messages, err := syscall.ParseNetlinkMessage(buffer[:n])
		if err != nil {
			return err
		}
		for i := range messages {
			w.handle(&messages[i])
		}
	}
}

func (w *watcher) handle(m *syscall.NetlinkMessage) {
	switch m.Header.Type {
	case unix.RTM_NEWLINK, unix.RTM_DELLINK:
		index := int(binary.NativeEndian.Uint32(m.Data[4:]))
		named := unix.ByteSliceToString(attribute(m, unix.SizeofIfInfomsg, unix.IFLA_IFNAME)) == LinkName
		// IPv4 drops a link's routes without an event when it goes down.
		if index == w.dummy {
			w.observer.Disturbed()
		}
		if named {
			w.dummy = index
		}
	case unix.RTM_NEWADDR, unix.RTM_DELADDR:
		w.handleAddress(m)
	case unix.RTM_DELROUTE:
		addr, _ := netip.AddrFromSlice(attribute(m, unix.SizeofRtMsg, unix.RTA_DST))
		if hasValue(m, unix.RTA_PRIORITY, routedMetric) {
			w.observer.Lost(Local{Kind: Routed, Addr: addr})
		}
	}
}

func (w *watcher) handleAddress(m *syscall.NetlinkMessage) {
	// IFA_ADDRESS is the peer on a point-to-point link, and the only one in plain IPv6.
	addr, ok := netip.AddrFromSlice(attribute(m, unix.SizeofIfAddrmsg, unix.IFA_LOCAL))
	if !ok {
		addr, _ = netip.AddrFromSlice(attribute(m, unix.SizeofIfAddrmsg, unix.IFA_ADDRESS))
	}
	address := hostAddress{int(binary.NativeEndian.Uint32(m.Data[4:])), addr}
	deadline, known := w.addresses[address]
	switch added := m.Header.Type == unix.RTM_NEWADDR; {
	case !added && address.link == w.dummy:
		w.observer.Lost(Local{Kind: Bound, Addr: addr})
	case !added:
		w.depart(address)
	case w.servesNodePorts(address):
		w.addresses[address] = time.Time{}
		if !known {
			w.publish()
		} else if !deadline.IsZero() {
			// Routes that had it as their source may have gone with it.
			w.observer.Disturbed()
		}
	}
}

// hasValue tests a 32-bit attribute of a route.
func hasValue(m *syscall.NetlinkMessage, kind uint16, want uint32) bool {
	value := attribute(m, unix.SizeofRtMsg, kind)
	return len(value) == 4 && binary.NativeEndian.Uint32(value) == want
}

func attribute(m *syscall.NetlinkMessage, headerSize int, kind uint16) []byte {
	return direct.Attribute(m.Data[headerSize:], kind)
}
