package dataplane

import (
	"fmt"
	"hash/fnv"
	"maps"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/kernel/xtables"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/model"
)

// These chains lead to the DNAT rules, which are also the record of each view's spare port.
const (
	toInsideChain  = xtables.Prefix + "DIVERT"
	toOutsideChain = xtables.Prefix + "ENTER"
)

// Diverts returns those that the kernel had when they were last read or written. Any goroutine may call it.
func (d *Dataplane) Diverts() *model.Diverts { return d.storedDiverts.Load() }

// ReadDiverts adopts the diverts of an earlier run, once. Plans that are made after it keep their spare ports.
func (d *Dataplane) ReadDiverts() error {
	if d.Diverts() != nil {
		return nil
	}
	chains, err := d.kernel.Rules.Read(func(id xtables.ChainID) bool {
		return id.Table == xtables.NAT && (strings.HasPrefix(id.Name, toInsideChain) || strings.HasPrefix(id.Name, toOutsideChain))
	})
	if err != nil {
		return err
	}
	stored := parseDiverts(chains)
	for frontend, views := range stored {
		if _, decided := d.diverts[frontend]; !decided {
			d.diverts[frontend] = views
		}
	}
	d.storedDiverts.Store(model.NewDiverts(stored))
	return nil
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

func viewsOf(vs *model.VirtualServer) model.Views {
	return model.Views{Inside: vs.InsideView, Outside: vs.OutsideView}
}

// setDiverts records the rules that a frontend needs, and reports whether the kernel may have others.
func (d *Dataplane) setDiverts(frontend model.Frontend, views model.Views) (awaited bool) {
	d.divertsChanged = d.divertsChanged || d.diverts[frontend] != views
	if views == (model.Views{}) {
		delete(d.diverts, frontend)
	} else {
		d.diverts[frontend] = views
	}
	return d.Diverts().Of(frontend) != views || !d.rulesHold && d.servers[frontend].hasFormerServer()
}

// writeDiverts is the only step of a change that starts a process, and an
// endpoint change never gets here: a divert depends on frontends and policies alone.
func (d *Dataplane) writeDiverts() error {
	if d.divertsComplete && !d.divertsChanged {
		return nil
	}
	if err := d.switchOver(); err != nil {
		return err
	}
	d.divertsComplete, d.divertsChanged = true, true
	return d.writeRules()
}

// divertChains spells the DNAT rules. Once every Service has been seen, it drops those of an earlier run that none wants.
func (d *Dataplane) divertChains() []xtables.Chain {
	if d.divertsComplete {
		maps.DeleteFunc(d.diverts, func(f model.Frontend, _ model.Views) bool { return d.servers[f] == nil || !d.servers[f].usesShared })
	}
	frontends := slices.SortedFunc(maps.Keys(d.diverts), model.Frontend.Compare)
	return slices.Concat(
		divertTree(toInsideChain, frontends, func(f model.Frontend) netip.AddrPort { return d.diverts[f].Inside }),
		divertTree(toOutsideChain, frontends, func(f model.Frontend) netip.AddrPort { return d.diverts[f].Outside }))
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
