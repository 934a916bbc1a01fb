package iptables

import (
	"fmt"
	"slices"
	"strconv"
	"sync/atomic"

	"k8s.io/klog/v2"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/firewall"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/kernel"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/kernel/nft"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/kernel/xtables"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/model"
)

// Companion keeps the few iptables rules that the nftables firewall needs, since no other
// table can override a DROP policy, or provide KUBE-MARK-MASQ. Without iptables it does nothing.
type Companion struct {
	rules  xtables.Rules
	family model.Family

	// dropping has the built-in filter chains that drop what reaches their end. It is nil until they have been listed.
	dropping map[string]bool
	// needless says that the latest write failed, and that Services work all the same.
	needless atomic.Bool
	// skips counts the calls of Keep that will not try again.
	skips int

	changes []firewall.Change
	err     error
}

// NewCompanion has not touched the kernel yet.
func NewCompanion(handles kernel.Handles) *Companion {
	return &Companion{rules: handles.Rules, family: handles.Family}
}

// NeedsLabel looks at the policies, and reports whether the rules will look for nft.AcceptedLabel.
func (c *Companion) NeedsLabel() bool {
	if c.rules == nil {
		return false
	}
	// Keep reports a failure.
	if dropping, err := c.rules.Dropping(); err == nil {
		c.dropping = dropping
	}
	return c.dropping == nil || c.dropping["INPUT"]
}

// skipsAfterFailure spares a kernel without the extensions of iptables two processes at every check.
const skipsAfterFailure = 40

// Keep writes the rules for the policies that NeedsLabel has found. No Service has to wait for it, so Outcome has the result.
func (c *Companion) Keep(node model.NodeRules) {
	needed := len(c.dropping) > 0
	if c.skips = max(c.skips-1, 0); c.rules == nil || c.skips > 0 && !needed {
		return
	}
	c.err = c.Replace(node)
	needless := c.err != nil && !needed
	if needless {
		if !c.needless.Load() {
			klog.InfoS("Serving without iptables rules, so there is no "+xtables.MarkMasq+" for other programs", "family", c.family, "cause", c.err)
		}
		c.err, c.skips = nil, skipsAfterFailure
	}
	c.needless.Store(needless)
}

// Replace makes these our only chains, which deletes those of the iptables firewall.
func (c *Companion) Replace(node model.NodeRules) error {
	if c.rules == nil {
		return nil
	}
	outcome, err := c.rules.Ensure(ruleWriter{family: c.family, node: node}.besideNftables(c.dropping))
	if err != nil {
		return fmt.Errorf("%w with iptables: %w", firewall.ErrRules, err)
	}
	if outcome.Wrote {
		c.changes = append(c.changes, rulesChange(outcome.Repaired))
	}
	return nil
}

// Outcome returns the writes since the last call, and why a DROP policy is not overridden.
func (c *Companion) Outcome() (changes []firewall.Change, err error) {
	changes, c.changes = c.changes, nil
	return changes, c.err
}

// Disturbed reports a change to anyone's rules that could let a client past a network policy.
func (c *Companion) Disturbed() bool {
	return c.rules != nil && c.rules.AcceptsLast() && c.rules.Changed()
}

// Drift may be called from any goroutine.
func (c *Companion) Drift() []model.Difference {
	if c.rules == nil || c.needless.Load() {
		return nil
	}
	return driftOf(c.rules)
}

func (w ruleWriter) besideNftables(dropping map[string]bool) []xtables.Chain {
	chains := []xtables.Chain{w.markMasq()}
	// The empty chains show whether Felix insists on the first place or on the last.
	if dropping["INPUT"] {
		accept := rule("-m connlabel --label", strconv.Itoa(nft.AcceptedLabel), "-j ACCEPT")
		chains = append(chains, hooked(xtables.Filter, "INPUT"), last("INPUT", accept, admitted))
	}
	if dropping["FORWARD"] {
		chains = slices.Concat(chains, []xtables.Chain{hooked(xtables.Filter, "FORWARD")}, w.acceptForwarded())
	}
	return chains
}
