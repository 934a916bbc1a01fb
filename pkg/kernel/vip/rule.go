package vip

import (
	"errors"
	"syscall"

	"github.com/vishvananda/netlink"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/internal/bounded"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/model"
)

func (k *Kernel) steeringRules(family model.Family) ([]netlink.Rule, error) {
	rules, err := wholeDump(k.conn, func(h *netlink.Handle) ([]netlink.Rule, error) {
		return h.RuleListFiltered(bounded.AddressFamily(family), &netlink.Rule{Table: SteeringTable}, netlink.RT_FILTER_TABLE)
	})
	// A kernel without policy routing has none.
	return rules, ignore(err, syscall.EAFNOSUPPORT, syscall.EOPNOTSUPP)
}

// HasSteeringRule implements Addresses.
func (k *Kernel) HasSteeringRule(family model.Family) (bool, error) {
	rules, err := k.steeringRules(family)
	return len(rules) > 0, err
}

// DeleteSteeringRule implements Addresses.
func (k *Kernel) DeleteSteeringRule(family model.Family) error {
	rules, err := k.steeringRules(family)
	for _, rule := range rules {
		err = errors.Join(err, k.conn.Do(func(h *netlink.Handle) error { return h.RuleDel(&rule) }))
	}
	return err
}
