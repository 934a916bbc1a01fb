package iptables

import (
	"errors"
	"fmt"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/firewall"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/kernel/xtables"
)

// Exists implements firewall.Firewall.
func (f *Firewall) Exists() (bool, error) {
	names, err := SetNames(f.kernel)
	return len(names) > 0, err
}

// Inherit implements firewall.Firewall. The nftables firewall goes on taking every new connection meanwhile.
func (f *Firewall) Inherit(treatments []firewall.Treatment, settings firewall.Settings) error {
	var first, afterRules []firewall.Treatment
	for _, t := range treatments {
		if t.Kind == firewall.Diverted || t.Kind == firewall.Entrance {
			afterRules = append(afterRules, t)
		} else {
			first = append(first, t)
		}
	}
	if _, _, err := f.Prepare(); err != nil {
		return err
	}
	if err := errors.Join(f.Add(first)...); err != nil {
		return err
	}
	if _, err := f.Enforce(settings); err != nil {
		return err
	}
	return errors.Join(f.Add(afterRules)...)
}

// Withdraw implements firewall.Firewall. The Companion has deleted the chains.
func (f *Firewall) Withdraw(firewall.Settings) error {
	names, err := SetNames(f.kernel)
	if err != nil {
		return err
	}
	for _, name := range names {
		if err := f.kernel.Sets.Destroy(name); err != nil {
			return fmt.Errorf("destroying ipset %s, which no rule outside the chains %s* may use: %w", name, xtables.Prefix, err)
		}
	}
	return nil
}
