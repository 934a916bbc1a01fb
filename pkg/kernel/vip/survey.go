package vip

import (
	"net/netip"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/internal/bounded"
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
