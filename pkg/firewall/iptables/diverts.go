package iptables

import (
	"fmt"
	"hash/fnv"
	"maps"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/firewall"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/kernel/xtables"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/model"
)

// These chains lead to the DNAT rules, which are also the record of each view's spare port.
const (
	toInsideChain  = xtables.Prefix + "DIVERT"
	toOutsideChain = xtables.Prefix + "ENTER"
)

// Diverts implements firewall.Firewall.
func (f *Firewall) Diverts() *model.Diverts { return f.diverts.Load() }

// ReadDiverts implements firewall.Firewall.
func (f *Firewall) ReadDiverts() error {
	if f.Diverts() != nil {
		return nil
	}
	if f.kernel.Rules == nil {
		return fmt.Errorf("%w: iptables does not work here; run the proxy from its image, or reboot the node to clear the iptables firewall", firewall.ErrRules)
	}
	chains, err := f.kernel.Rules.Read(func(id xtables.ChainID) bool {
		return id.Table == xtables.NAT && (strings.HasPrefix(id.Name, toInsideChain) || strings.HasPrefix(id.Name, toOutsideChain))
	})
	if err != nil {
		return fmt.Errorf("%w with iptables: %w", firewall.ErrRules, err)
	}
	stored := parseDiverts(chains)
	for frontend, views := range stored {
		f.countDivert(frontend, views, +1)
	}
	f.diverts.Store(model.NewDiverts(stored))
	return nil
}

// writeDiverts is the only part of a change that starts a process. An endpoint
// change never gets here, since a divert depends on frontends and policies alone.
func (f *Firewall) writeDiverts(treatments []firewall.Treatment, adding bool) error {
	if err := f.ReadDiverts(); err != nil {
		return err
	}
	if f.background != nil {
		return firewall.ErrPending
	}
	changed := make(map[model.Frontend]model.Views, len(treatments))
	for _, t := range treatments {
		if !adding {
			t.Views = model.Views{}
		}
		changed[t.Frontend] = t.Views
	}
	if f.start != nil && f.enforced && !f.divertsFail {
		f.startWriting(changed)
		return firewall.ErrPending
	}
	outcome, err := f.writeRules(changed)
	if err != nil {
		return err
	}
	f.divertsFail = false
	f.recordDiverts(changed)
	if outcome.Repaired {
		f.untold = append(f.untold, rulesChange(true))
	}
	return nil
}

func (f *Firewall) recordDiverts(changed map[model.Frontend]model.Views) {
	for frontend, views := range changed {
		f.recordDivert(frontend, views)
	}
}

func (f *Firewall) recordDivert(frontend model.Frontend, views model.Views) {
	f.countDivert(frontend, f.Diverts().Of(frontend), -1)
	f.countDivert(frontend, views, +1)
	f.Diverts().Set(frontend, views)
}

func (f *Firewall) countDivert(frontend model.Frontend, views model.Views, delta int32) {
	f.corrections.Count(firewall.Treatment{Kind: firewall.Diverted, Frontend: frontend, Views: views}, delta)
}

// divertChains spells the DNAT rules.
func divertChains(diverts map[model.Frontend]model.Views) []xtables.Chain {
	frontends := slices.SortedFunc(maps.Keys(diverts), model.Frontend.Compare)
	return slices.Concat(
		divertTree(toInsideChain, frontends, func(f model.Frontend) netip.AddrPort { return diverts[f].Inside }),
		divertTree(toOutsideChain, frontends, func(f model.Frontend) netip.AddrPort { return diverts[f].Outside }))
}

// dnatRule matches both our spelling and that of iptables-save.
var dnatRule = regexp.MustCompile(`^-d ([^ /]+)\S* -p (\w+) .*--dport (\d+) -j DNAT --to-destination (\S+)$`)

func parseDiverts(chains map[xtables.ChainID][]string) map[model.Frontend]model.Views {
	stored := map[model.Frontend]model.Views{}
	for id, rules := range chains {
		for _, rule := range rules {
			words := dnatRule.FindStringSubmatch(rule)
			if words == nil {
				continue
			}
			addr, addrErr := netip.ParseAddr(words[1])
			protocol := slices.IndexFunc(model.Protocols(), func(p model.Protocol) bool { return p.String() == words[2] })
			port, portErr := strconv.ParseUint(words[3], 10, 16)
			view, viewErr := netip.ParseAddrPort(words[4])
			if addrErr != nil || protocol < 0 || portErr != nil || viewErr != nil {
				// It is not ours, and goes with the next write.
				continue
			}
			frontend := model.Frontend{Addr: addr, Port: uint16(port), Protocol: model.Protocols()[protocol]}
			views := stored[frontend]
			if strings.HasPrefix(id.Name, toInsideChain) {
				views.Inside = view
			} else {
				views.Outside = view
			}
			stored[frontend] = views
		}
	}
	return stored
}

// divertTree gives each block of neighbouring frontends a chain, so that a new flow walks few of the rules.
func divertTree(root string, frontends []model.Frontend, viewOf func(model.Frontend) netip.AddrPort) []xtables.Chain {
	const addressBits, ports = 6, 128
	unordered := func(name string) xtables.Chain {
		return xtables.Chain{ChainID: xtables.ChainID{Table: xtables.NAT, Name: name}, Unordered: true}
	}
	chains, at := []xtables.Chain{unordered(root)}, map[string]int{}
	for _, f := range frontends {
		view := viewOf(f)
		if !view.IsValid() {
			continue
		}
		first := f.Port - f.Port%ports
		block := fmt.Sprintf("-d %v -p %v --dport %d:%d", netip.PrefixFrom(f.Addr, f.Addr.BitLen()-addressBits).Masked(), f.Protocol, first, first+ports-1)
		hash := fnv.New64a()
		_, _ = hash.Write([]byte(block))
		// Two blocks whose names are cut to the same share a chain, which does no harm.
		name := fmt.Sprintf("%s-%010x", root, hash.Sum64()%(1<<40))
		if at[name] == 0 {
			at[name], chains = len(chains), append(chains, unordered(name))
		}
		if at[block] == 0 {
			at[block], chains[0].Rules = at[name], append(chains[0].Rules, block+" -j "+name)
		}
		chain := &chains[at[name]]
		chain.Rules = append(chain.Rules, fmt.Sprintf("-d %v -p %v --dport %d -j DNAT --to-destination %v", f.Addr, f.Protocol, f.Port, view))
	}
	return chains
}
