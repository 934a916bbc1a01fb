package fake

import (
	"maps"
	"net/netip"
	"syscall"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/kernel/vip"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/model"
)

type addresses struct{ *Kernel }

// IsLocal reports whether an address or route exists, without counting as a call.
func (k *Kernel) IsLocal(local vip.Local) bool {
	_, found := k.locals[local]
	return found
}

func (k addresses) HasLink() (bool, error) { return k.link, k.read("link get") }

func (k addresses) EnsureLink() (bool, error) {
	if found, err := k.HasLink(); found || err != nil {
		return false, err
	}
	return true, k.write("link add", func() error {
		k.link = true
		return nil
	})
}

func (k addresses) DeleteLink() error {
	return k.write("link delete", func() error {
		k.link = false
		maps.DeleteFunc(k.locals, func(local vip.Local, _ netip.Addr) bool { return local.Kind != vip.Steered })
		return nil
	})
}

func (k addresses) HasSteeringRule(family model.Family) (bool, error) {
	return k.SteeringRule[family], k.read("ip rule list")
}

func (k addresses) DeleteSteeringRule(family model.Family) error {
	return k.write("ip rule delete", func() error {
		k.SteeringRule[family] = false
		return nil
	})
}

func (k addresses) List(family model.Family) (map[vip.Local]netip.Addr, error) {
	if err := k.read("address list"); err != nil {
		return nil, err
	}
	locals := maps.Clone(k.locals)
	maps.DeleteFunc(locals, func(local vip.Local, _ netip.Addr) bool { return model.FamilyOf(local.Addr) != family })
	return locals, nil
}

func (k addresses) add(local vip.Local, source netip.Addr) error {
	return k.write("address add", func() error {
		if local.Kind != vip.Steered && !k.link {
			return syscall.ENODEV
		}
		if local.Kind != vip.Routed {
			source = netip.Addr{}
		}
		k.locals[local] = source
		return nil
	})
}

// StartAdding writes as late as it may.
func (k addresses) StartAdding(locals []vip.Local, source netip.Addr) func() []error {
	return func() []error { return each(locals, func(local vip.Local) error { return k.add(local, source) }) }
}

func (k addresses) Delete(locals ...vip.Local) []error {
	return each(locals, func(local vip.Local) error {
		return k.write("address delete", func() error {
			delete(k.locals, local)
			return nil
		})
	})
}

func (k addresses) SocketSources(model.Family) (map[netip.Addr]bool, error) {
	return maps.Clone(k.Sockets), k.read("socket list")
}
