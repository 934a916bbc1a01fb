// Package vip makes Service addresses local, so that their packets reach IPVS:
// by an address or a local route on the dummy interface.
package vip

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"syscall"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/internal/bounded"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/internal/direct"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/model"
)

const (
	// LinkName is kube-proxy's name for the dummy interface. Calico looks for it.
	LinkName = "kube-ipvs0"
	// SteeringTable is the routing table of format 1. The number spells "IPVS".
	SteeringTable = 0x49505653
)

// Addresses is the node's addresses and routes, as far as Services use them.
type Addresses interface {
	// EnsureLink creates the dummy interface unless it exists.
	EnsureLink() (created bool, err error)
	// DeleteLink deletes the dummy interface, if it exists.
	DeleteLink() error
	HasLink() (bool, error)
	// These two are about the ip rules that lead to SteeringTable.
	HasSteeringRule(model.Family) (bool, error)
	DeleteSteeringRule(model.Family) error
	// List returns every Local, whoever made it, with the source given to StartAdding.
	List(model.Family) (map[Local]netip.Addr, error)
	// StartAdding adds in the background. Make no other call before await, which returns an outcome for
	// each. A valid source becomes the source address of the node's own packets to a Routed address.
	StartAdding(locals []Local, source netip.Addr) (await func() []error)
	// Delete returns an outcome for each. Like StartAdding, it succeeds if there is nothing to do.
	Delete(...Local) []error
	// SocketSources returns the source addresses of the node's open TCP and UDP connections.
	SocketSources(model.Family) (map[netip.Addr]bool, error)
}

// Kind is a way to make an address local.
type Kind uint8

// The kinds of Local.
const (
	// Bound is an address on the dummy interface.
	Bound Kind = iota
	// Routed is a route in the local table. On any other interface, Calico would take it for the host's address.
	Routed
	// Steered is a route in SteeringTable. It can be listed and deleted, but not added.
	Steered
)

// Local is one kernel object that makes an address local.
type Local struct {
	Kind Kind
	Addr netip.Addr
}

// Anchor keeps IPv4 routes on the dummy interface, which the kernel would flush with its last address.
var Anchor = Local{Kind: Bound, Addr: netip.AddrFrom4([4]byte{127, 'V', 'I', 'P'})}

// String names the object for a log.
func (l Local) String() string {
	switch l.Kind {
	case Bound:
		return fmt.Sprintf("address %v on %s", l.Addr, LinkName)
	case Routed:
		return fmt.Sprintf("local route %v", l.Addr)
	default:
		return fmt.Sprintf("steering route %v", l.Addr)
	}
}

// Kernel is the real Addresses.
type Kernel struct {
	conn   *bounded.Conn[*netlink.Handle]
	direct *bounded.Conn[*direct.Socket]
	// linkIndex is the dummy interface as last seen, or 0.
	linkIndex int
}

// New returns the addresses of this network namespace.
func New() *Kernel {
	return &Kernel{conn: bounded.Netlink(unix.NETLINK_ROUTE), direct: direct.Conn(unix.NETLINK_ROUTE)}
}

// HasLink implements Addresses.
func (k *Kernel) HasLink() (bool, error) {
	index, err := bounded.Call(k.conn, linkIndex)
	if err == nil {
		k.linkIndex = index
	}
	return index != 0, err
}

func linkIndex(h *netlink.Handle) (int, error) {
	link, err := h.LinkByName(LinkName)
	if _, missing := errors.AsType[netlink.LinkNotFoundError](err); missing {
		return 0, nil
	}
	if err != nil {
		return 0, err
	}
	return link.Attrs().Index, nil
}

// EnsureLink implements Addresses. The interface stays down, as kube-proxy leaves it, until a route needs it up.
func (k *Kernel) EnsureLink() (bool, error) {
	if found, err := k.HasLink(); found || err != nil {
		return false, err
	}
	attributes := netlink.NewLinkAttrs()
	attributes.Name = LinkName
	err := k.conn.Do(func(h *netlink.Handle) error { return h.LinkAdd(&netlink.Dummy{LinkAttrs: attributes}) })
	if errors.Is(err, syscall.EOPNOTSUPP) {
		return false, fmt.Errorf("%w: the kernel needs the dummy module", err)
	}
	if err != nil {
		return false, err
	}
	_, err = k.HasLink()
	return true, err
}

// raiseLink lets the interface have IPv6 routes, without giving it a link-local address.
func (k *Kernel) raiseLink() error {
	const noAddressGeneration = 1
	index := k.linkIndex
	return k.conn.Do(func(h *netlink.Handle) error {
		link, err := h.LinkByIndex(index)
		if _, missing := errors.AsType[netlink.LinkNotFoundError](err); missing || index == 0 {
			return syscall.ENODEV
		}
		if err != nil || link.Attrs().Flags&net.FlagUp != 0 {
			return err
		}
		return errors.Join(h.LinkSetIP6AddrGenMode(link, noAddressGeneration), h.LinkSetUp(link))
	})
}

// DeleteLink implements Addresses.
func (k *Kernel) DeleteLink() error {
	if found, err := k.HasLink(); !found {
		return err
	}
	link := &netlink.Dummy{LinkAttrs: netlink.LinkAttrs{Index: k.linkIndex}}
	return k.conn.Do(func(h *netlink.Handle) error { return h.LinkDel(link) })
}

// List implements Addresses.
func (k *Kernel) List(family model.Family) (map[Local]netip.Addr, error) {
	if _, err := k.HasLink(); err != nil {
		return nil, err
	}
	dummy := k.linkIndex
	return wholeDump(k.conn, func(h *netlink.Handle) (map[Local]netip.Addr, error) {
		addresses, err := h.AddrList(nil, bounded.AddressFamily(family))
		if err != nil {
			return nil, err
		}
		locals := map[Local]netip.Addr{}
		for _, address := range addresses {
			if addr, single := singleAddr(address.IPNet); single && address.LinkIndex == dummy {
				locals[Local{Kind: Bound, Addr: addr}] = netip.Addr{}
			}
		}
		filter := &netlink.Route{Type: unix.RTN_LOCAL, Table: unix.RT_TABLE_UNSPEC}
		const fields = netlink.RT_FILTER_TYPE | netlink.RT_FILTER_TABLE
		err = h.RouteListFilteredIter(bounded.AddressFamily(family), filter, fields, func(route netlink.Route) bool {
			addr, single := singleAddr(route.Dst)
			switch {
			case single && route.Table == SteeringTable:
				locals[Local{Kind: Steered, Addr: addr}] = netip.Addr{}
			case single && route.Table == unix.RT_TABLE_LOCAL && route.Priority == routedMetric:
				source, _ := netip.AddrFromSlice(route.Src)
				if route.LinkIndex != dummy {
					// Format 1 had it on loopback. No source is this, so it will be replaced.
					source = netip.IPv6Unspecified()
				}
				locals[Local{Kind: Routed, Addr: addr}] = source.Unmap()
			}
			return true
		})
		return locals, err
	})
}

// wholeDump repeats a listing that a concurrent change interrupted, and never returns a part.
func wholeDump[Items any](conn *bounded.Conn[*netlink.Handle], list func(*netlink.Handle) (Items, error)) (Items, error) {
	const attempts = 5
	for attempt := 1; ; attempt++ {
		items, err := bounded.Call(conn, list)
		if err == nil {
			return items, nil
		}
		if !errors.Is(err, netlink.ErrDumpInterrupted) || attempt == attempts {
			var none Items
			return none, err
		}
	}
}

// Delete implements Addresses.
func (k *Kernel) Delete(locals ...Local) []error {
	link := k.linkIndex
	return bounded.Each(k.conn, locals, func(h *netlink.Handle, local Local) error {
		address := &netlink.Addr{IPNet: netlink.NewIPNet(local.Addr.AsSlice()), LinkIndex: link}
		if local.Kind == Bound {
			return ignore(h.AddrDel(nil, address), syscall.EADDRNOTAVAIL, syscall.ENODEV)
		}
		table, metric := placeOf(local)
		return ignore(h.RouteDel(&netlink.Route{
			Dst: address.IPNet, Table: int(table), Priority: int(metric),
			Type: unix.RTN_LOCAL, Scope: netlink.SCOPE_HOST, Protocol: routeProtocol,
		}), syscall.ESRCH)
	})
}

const (
	// routedMetric tells our routes in the local table from those that addresses bring.
	routedMetric = SteeringTable
	// routeProtocol is the one that systemd-networkd leaves alone when it restarts.
	routeProtocol = unix.RTPROT_KERNEL
)

func placeOf(route Local) (table, metric uint32) {
	if route.Kind == Routed {
		return unix.RT_TABLE_LOCAL, routedMetric
	}
	return SteeringTable, 0
}

func singleAddr(network *net.IPNet) (netip.Addr, bool) {
	if network == nil {
		return netip.Addr{}, false
	}
	addr, ok := netip.AddrFromSlice(network.IP)
	ones, size := network.Mask.Size()
	return addr.Unmap(), ok && ones == size
}

func ignore(err error, harmless ...syscall.Errno) error {
	for _, errno := range harmless {
		if errors.Is(err, errno) {
			return nil
		}
	}
	return err
}
