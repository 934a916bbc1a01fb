package nftables

import (
	"errors"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/firewall"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/kernel/nft"
)

// Exists implements firewall.Firewall.
func (f *Firewall) Exists() (bool, error) { return f.table.Exists() }

// Inherit implements firewall.Firewall. The gate takes the place of the iptables firewall's nat rules in one step.
func (f *Firewall) Inherit(treatments []firewall.Treatment, settings firewall.Settings) error {
	if err := f.keep(); err != nil {
		return err
	}
	if err := errors.Join(f.write(treatments, true)...); err != nil {
		return err
	}
	policy := f.policyFor(settings)
	var failures []error
	for _, policy.Gated = range []bool{true, false} {
		if err := f.writeRules(policy); err != nil {
			return err
		}
		err := f.companion.Replace(settings, policy.Gated)
		if err == nil {
			return nil
		}
		failures = append(failures, err)
	}
	return errors.Join(failures...)
}

// Withdraw implements firewall.Firewall.
func (f *Firewall) Withdraw(settings firewall.Settings) error {
	if _, err := f.List(); err != nil {
		return err
	}
	// A first packet that is on its way through the node must still find the rule that masquerades it.
	if err := f.table.WriteRules(f.held.guarding(nft.Policy{NodeRules: settings.NodeRules, Gated: true})); err != nil {
		return err
	}
	return f.table.Delete()
}
