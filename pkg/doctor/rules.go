package doctor

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/firewall/choice"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/kernel/kmod"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/kernel/nft"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/kernel/xtables"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/model"
)

func (x *examination) firewall() string {
	var choices []string
	for _, family := range x.families {
		node := choice.Survey(family, x.cfg.Firewall)
		if node.Rules != nil {
			x.programs[family] = node.Rules.Backend()
		}
		var chosen choice.Choice
		err := node.Lacks(x.cfg.Firewall)
		if err == nil {
			chosen, err = node.Choose(x.cfg.Firewall)
		}
		if err != nil {
			x.reportFor(family)(fmt.Sprintf("%v cannot be served: %v", family, err), "use the proxy's image, and install the kernel's netfilter modules")
			continue
		}
		x.firewalls[family], choices = chosen.Firewall, append(choices, fmt.Sprintf("%s, since %s", chosen.Firewall, chosen.Why))
	}
	return "a start now would take " + strings.Join(slices.Compact(choices), ", and for IPv6 ")
}

func (x *examination) reportFor(family model.Family) func(detail, remedy string) {
	if family == x.cfg.PrimaryFamily() {
		return x.fail
	}
	return x.warn
}

func (x *examination) iptables() string {
	var programs []string
	for _, family := range x.families {
		backends, err := xtables.Survey(family)
		if err != nil {
			if x.firewalls[family] == model.Iptables {
				x.reportFor(family)(fmt.Sprintf("%v cannot be served: %v", family, err), "use the proxy's image, and install the kernel's netfilter modules")
			}
			continue
		}
		x.backends[family], programs = backends, append(programs, backends[0].Program)
		for _, table := range backends[0].Unreadable {
			report := x.fail
			if x.firewalls[family] == model.Nftables {
				report = x.warn
			}
			report(fmt.Sprintf("%s cannot read the table %s, which has rules that nft wrote", backends[0].Program, table), "move those rules to an nftables table of their own")
		}
		for _, other := range backends[1:] {
			if count := countRules(other); count > 0 {
				x.warn(fmt.Sprintf("the proxy uses %s, but %s has %d rules too, and the kernel applies both", backends[0].Program, other.Program, count),
					"have the host, the CNI plugin and the container runtime use one backend, and clear the other")
			}
		}
	}
	if len(programs) == 0 {
		return "it does not work here, so the proxy writes no rules with it"
	}
	return "the proxy uses " + strings.Join(programs, " and ") + ", and no other backend has rules"
}

func countRules(backend xtables.Backend) (count int) {
	for _, rules := range backend.Chains {
		count += len(rules)
	}
	return count
}

// markUse finds the marks that a rule, as iptables-save prints it, matches or sets.
var markUse = regexp.MustCompile(`-[mj] (mark|connmark|MARK|CONNMARK) (?:! )?--(?:mark|set-xmark) (0x[0-9a-f]+)`)

func (x *examination) marks() string {
	if !slices.Contains(x.firewalls[:], model.Iptables) {
		return "the nftables firewall marks no Service's flows"
	}
	for _, backend := range slices.Concat(x.backends[:]...) {
		for _, id := range slices.SortedFunc(maps.Keys(backend.Chains), func(a, b xtables.ChainID) int { return cmp.Compare(a.String(), b.String()) }) {
			for _, rule := range backend.Chains[id] {
				if !xtables.IsOurs(id) {
					x.examineRule(backend.Program+" chain "+id.String(), id.Name, rule)
				}
			}
		}
	}
	return fmt.Sprintf("no other rule uses bit %d of the packet mark, or bit %d of the connection mark", x.cfg.MasqueradeBit, x.cfg.FlowBit)
}

// examineRule warns of a program that relies on a bit which we set on the flows that we masquerade.
func (x *examination) examineRule(where, chain, rule string) {
	for _, use := range markUse.FindAllStringSubmatch(rule, -1) {
		// The pattern admits only hexadecimal numbers.
		value, _ := strconv.ParseUint(use[2], 0, 64)
		mark, bit, flag := "packet", x.cfg.MasqueradeBit, "--iptables-masquerade-bit"
		if strings.EqualFold(use[1], "connmark") {
			mark, bit, flag = "connection", x.cfg.FlowBit, "--steering-mark-bit"
		}
		if value&(1<<bit) != 0 && !strings.HasPrefix(chain, "KUBE-") {
			x.warn(fmt.Sprintf("%s uses bit %d of the %s mark, which the proxy sets on flows that it masquerades", where, bit, mark),
				"if that rule can meet Service traffic, choose a free bit with "+flag)
		}
	}
}

func (x *examination) nftables() string {
	if !nft.Available() {
		x.warn("the kernel has no nf_tables, so: "+nft.Losses(), "install or allow the module nf_tables, and restart the proxy")
		return ""
	}
	for _, feature := range nft.Features() {
		var modules []string
		for _, family := range x.families {
			modules = append(modules, feature.Modules(family)...)
		}
		for _, name := range slices.Compact(slices.Sorted(slices.Values(modules))) {
			if state := kmod.Find(name); state == kmod.Missing || state == kmod.Banned {
				x.warn(fmt.Sprintf("the module %s cannot be loaded, so %s", name, feature.Loss), "install or allow it, and restart the proxy")
			}
		}
	}
	return "the kernel can run the rules of the table " + nft.TableName
}
