package vip

import (
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/dataplane/internal/bounded"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/model"
)

// rulePriority comes before the rules of CNI plugins and VPNs. That takes
// nothing from them, since only packets to a frontend carry the mark.
const rulePriority = 8

// compareRules returns what stands between the present rules and the one for a mark.
func (k *Kernel) compareRules(family model.Family, mark uint32) (missing bool, stale []netlink.Rule, err error) {
	rules, err := wholeDump(k.conn, func(h *netlink.Handle) ([]netlink.Rule, error) {
		return h.RuleListFiltered(bounded.AddressFamily(family), &netlink.Rule{Table: SteeringTable}, netlink.RT_FILTER_TABLE)
	})
	missing = mark != 0
	for _, rule := range rules {
		if missing && rule.Priority == rulePriority && rule.Mark == mark && rule.Mask != nil && *rule.Mask == mark && !rule.Invert {
			missing = false
		} else {
			stale = append(stale, rule)
		}
	}
	return missing, stale, err
}

// RuleHolds implements Addresses.
func (k *Kernel) RuleHolds(family model.Family, mark uint32) (bool, error) {
	missing, stale, err := k.compareRules(family, mark)
	return !missing && len(stale) == 0, err
}

// SetRule implements Addresses.
func (k *Kernel) SetRule(family model.Family, mark uint32) (bool, error) {
	missing, stale, err := k.compareRules(family, mark)
	if err != nil || !missing && len(stale) == 0 {
		return false, err
	}
	return true, k.conn.Do(func(h *netlink.Handle) error {
		for _, rule := range stale {
			if err := h.RuleDel(&rule); err != nil {
				return err
			}
		}
		if !missing {
			return nil
		}
		rule := netlink.NewRule()
		rule.Family, rule.Priority, rule.Table = bounded.AddressFamily(family), rulePriority, SteeringTable
		rule.Mark, rule.Mask, rule.Protocol = mark, &mark, unix.RTPROT_KERNEL
		return h.RuleAdd(rule)
	})
}
