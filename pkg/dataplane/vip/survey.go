package vip

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/dataplane/internal/bounded"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/model"
)

// Ingress is the interface by which a client's packets enter.
type Ingress struct {
	Name      string
	Addresses []netip.Addr
}

// IngressOf takes the interface that leads back to a source. It is zero if there is no route.
func (k *Kernel) IngressOf(source netip.Addr) (Ingress, error) {
	return wholeDump(k.conn, func(h *netlink.Handle) (Ingress, error) {
		routes, err := h.RouteGet(source.AsSlice())
		if err != nil || len(routes) == 0 {
			return Ingress{}, ignore(err, unix.ENETUNREACH, unix.EHOSTUNREACH, unix.EINVAL, unix.EACCES)
		}
		link, err := h.LinkByIndex(routes[0].LinkIndex)
		if err != nil {
			return Ingress{}, err
		}
		ingress := Ingress{Name: link.Attrs().Name}
		addresses, err := h.AddrList(link, bounded.AddressFamily(model.FamilyOf(source)))
		for _, address := range addresses {
			addr, _ := singleAddr(address.IPNet)
			ingress.Addresses = append(ingress.Addresses, addr)
		}
		return ingress, err
	})
}

// Clashes describes the ip rules and routes of other programs that meet our marks or our table.
func (k *Kernel) Clashes(family model.Family, marks uint32) ([]string, error) {
	return wholeDump(k.conn, func(h *netlink.Handle) (clashes []string, err error) {
		rules, err := h.RuleList(bounded.AddressFamily(family))
		if err != nil {
			return nil, err
		}
		for _, rule := range rules {
			switch {
			case rule.Table == SteeringTable && rule.Priority == rulePriority:
			case rule.Table == SteeringTable:
				clashes = append(clashes, fmt.Sprintf("%v ip rule %d leads to our table %d", family, rule.Priority, SteeringTable))
			case rule.Mark&marks != 0:
				clashes = append(clashes, fmt.Sprintf("%v ip rule %d matches the mark %#x", family, rule.Priority, rule.Mark))
			case rule.Priority <= rulePriority && rule.Table != unix.RT_TABLE_LOCAL && rule.Mark == 0:
				clashes = append(clashes, fmt.Sprintf("%v ip rule %d comes before ours, which is %d", family, rule.Priority, rulePriority))
			}
		}
		routes, err := h.RouteListFiltered(bounded.AddressFamily(family), &netlink.Route{Table: SteeringTable}, netlink.RT_FILTER_TABLE)
		if at := slices.IndexFunc(routes, func(r netlink.Route) bool { return r.Type != unix.RTN_LOCAL || r.Protocol != routeProtocol }); at >= 0 {
			clashes = append(clashes, fmt.Sprintf("our table %d has another program's route to %v", SteeringTable, routes[at].Dst))
		}
		return clashes, err
	})
}
