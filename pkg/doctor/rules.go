package doctor

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/dataplane/iptables"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/dataplane/vip"
)

func (x *examination) iptables() string {
	var programs []string
	for _, family := range x.families {
		backends, err := iptables.Survey(family)
		if err != nil {
			report := x.warn
			if family == x.cfg.PrimaryFamily() {
				report = x.fail
			}
			report(fmt.Sprintf("%v cannot be served: %v", family, err), "use the proxy's image, and install the kernel's netfilter modules")
			continue
		}
		x.backends[family], programs = backends, append(programs, backends[0].Program)
		for _, table := range backends[0].Unreadable {
			x.fail(fmt.Sprintf("%s cannot read the table %s, which has rules that nft wrote", backends[0].Program, table), "move those rules to an nftables table of their own")
		}
		for _, other := range backends[1:] {
			if count := countRules(other); count > 0 {
				x.warn(fmt.Sprintf("the proxy uses %s, but %s has %d rules too, and the kernel applies both", backends[0].Program, other.Program, count),
					"have the host, the CNI plugin and the container runtime use one backend, and clear the other")
			}
		}
	}
	return "the proxy uses " + strings.Join(programs, " and ") + ", and no other backend has rules"
}

func countRules(backend iptables.Backend) (count int) {
	for _, rules := range backend.Chains {
		count += len(rules)
	}
	return count
}

// markUse finds the marks that a rule, as iptables-save prints it, matches or sets.
var markUse = regexp.MustCompile(`--(mark|set-xmark|tproxy-mark) (0x[0-9a-f]+)(?:/(0x[0-9a-f]+))?`)

func (x *examination) marks() string {
	for _, backend := range slices.Concat(x.backends[:]...) {
		for _, id := range slices.SortedFunc(maps.Keys(backend.Chains), func(a, b iptables.ChainID) int { return cmp.Compare(a.String(), b.String()) }) {
			for _, rule := range backend.Chains[id] {
				if !iptables.IsOurs(id) {
					x.examineRule(backend.Program+" chain "+id.String(), id.Name, rule)
				}
			}
		}
	}
	return fmt.Sprintf("no other rule uses bit %d (steering) or %d (masquerade)", x.cfg.SteeringBit, x.cfg.MasqueradeBit)
}

func (x *examination) examineRule(where, chain, rule string) {
	steering, masquerade := uint64(1)<<x.cfg.SteeringBit, uint64(1)<<x.cfg.MasqueradeBit
	for _, use := range markUse.FindAllStringSubmatch(rule, -1) {
		// The pattern admits only hexadecimal numbers.
		value, _ := strconv.ParseUint(use[2], 0, 64)
		mask, _ := strconv.ParseUint(cmp.Or(use[3], "0xffffffff"), 0, 64)
		switch {
		case value&steering != 0:
			x.fail(fmt.Sprintf("%s uses mark bit %d, which steers external addresses", where, x.cfg.SteeringBit), "choose a free bit with --steering-mark-bit")
		case value&masquerade != 0 && !strings.HasPrefix(chain, "KUBE-"):
			x.warn(fmt.Sprintf("%s uses mark bit %d, which asks for masquerade", where, x.cfg.MasqueradeBit), "unless that is meant, choose a free bit with --iptables-masquerade-bit")
		case use[1] != "mark" && mask&steering != 0:
			x.warn(fmt.Sprintf("%s overwrites mark bit %d", where, x.cfg.SteeringBit), "give that rule a narrower mask, if it can meet packets to Services")
		}
	}
}

func (x *examination) routing() string {
	addresses := vip.New()
	for _, family := range x.families {
		clashes, err := addresses.Clashes(family, 1<<x.cfg.SteeringBit)
		if err != nil {
			x.warn(fmt.Sprintf("the %v ip rules cannot be read: %v", family, err), "use a kernel with policy routing (CONFIG_IP_MULTIPLE_TABLES)")
		}
		for _, clash := range clashes {
			x.warn(clash, "move that program to another table or a later priority, or choose a free bit with --steering-mark-bit")
		}
	}
	return fmt.Sprintf("no other ip rule or route meets table %d", vip.SteeringTable)
}
