package nftables

import (
	"errors"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/firewall"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/kernel/nft"
)

// Exists implements firewall.Firewall.
func (f *Firewall) Exists() (bool, error) { return f.table.Exists() }

// Inherit implements firewall.Firewall. Our rules come before those of iptables, so they are written last.
func (f *Firewall) Inherit(treatments []firewall.Treatment, settings firewall.Settings) error {
	if err := f.keep(); err != nil {
		return err
	}
	if err := errors.Join(f.write(treatments, true)...); err != nil {
		return err
	}
	if err := f.enforceInTable(settings); err != nil {
		return err
	}
	return f.companion.Replace(settings.NodeRules)
}

// Withdraw implements firewall.Firewall.
func (f *Firewall) Withdraw(settings firewall.Settings) error {
	if _, err := f.List(); err != nil {
		return err
	}
	// A first packet that is on its way through the node must still find the rule that masquerades it.
	if err := f.table.WriteRules(f.held.guarding(nft.Policy{NodeRules: settings.NodeRules, Standby: true})); err != nil {
		return err
	}
	return f.table.Delete()
}
