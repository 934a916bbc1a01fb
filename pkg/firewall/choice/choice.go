// Package choice decides which firewall a node uses.
package choice

import (
	"errors"
	"fmt"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/kernel"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/kernel/ipset"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/kernel/kmod"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/kernel/nft"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/kernel/xtables"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/model"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/takeover"
)

// Choice is a firewall, and the reason for it.
type Choice struct {
	Firewall model.Firewall
	Why      string
}

// Node is what stands in the way of each firewall, in one family.
type Node struct {
	// Handles has those of Sets and Rules that work.
	kernel.Handles
	NoIptables, NoNftables error
}

// Survey finds out. It writes nothing.
func Survey(family model.Family, asked model.Firewall) Node {
	n := Node{Handles: kernel.Handles{Family: family}}
	if rules, err := xtables.New(family); err == nil {
		n.Rules = rules
	} else {
		n.NoIptables = err
	}
	if ipset.Available() {
		n.Sets = ipset.New()
	} else if n.NoIptables == nil {
		n.NoIptables = errors.New("this kernel has no ipsets: install the ip_set modules")
	}
	if asked != model.Iptables {
		n.NoNftables = tryNftables(family)
	}
	return n
}

func tryNftables(family model.Family) error {
	if !nft.Available() {
		return errors.New("this kernel has no nf_tables")
	}
	if err := nft.TryFirewall(family); err != nil {
		return fmt.Errorf("this kernel's nf_tables cannot run the firewall (%w): it takes Linux 5.9, and the modules that \"doctor --firewall=nftables\" names", err)
	}
	return nil
}

// Lacks says why the node cannot have the firewall that is asked for.
func (n Node) Lacks(asked model.Firewall) error {
	switch {
	case asked == model.Iptables:
		return n.NoIptables
	case asked == model.Nftables:
		return n.NoNftables
	case n.NoIptables != nil && n.NoNftables != nil:
		return fmt.Errorf("neither firewall works: %w; and %w", n.NoIptables, n.NoNftables)
	}
	return nil
}

// Choose is for a node that Lacks nothing. It looks at what other programs have written.
func (n Node) Choose(asked model.Firewall) (Choice, error) {
	const flag = "--firewall asks for it"
	switch {
	case asked == model.Iptables:
		return Choice{model.Iptables, flag}, nil
	case n.NoNftables != nil:
		return Choice{model.Iptables, n.NoNftables.Error()}, nil
	case n.NoIptables != nil && asked == model.AutoFirewall:
		return Choice{model.Nftables, "iptables cannot be used: " + n.NoIptables.Error()}, nil
	}
	if n.NoIptables == nil {
		if steers, err := takeover.HasFormatOne(n.Handles); err != nil || steers {
			return Choice{model.Iptables, "the first release's connections need it while they drain; the first start after that takes nftables"}, err
		}
	}
	if asked == model.Nftables {
		return Choice{model.Nftables, flag}, nil
	}
	if state := kmod.Find("xt_connlabel"); state == kmod.Missing || state == kmod.Banned {
		return Choice{model.Iptables, "nftables would need the module xt_connlabel to work beside other programs' iptables rules"}, nil
	}
	return Choice{model.Nftables, "the kernel can run it"}, nil
}
