package nft

import (
	"slices"

	"github.com/google/nftables"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/model"
)

// FirewallName is that of the nftables firewall's table, in each family.
const FirewallName = "ipvs-proxy-firewall"

// Firewall is that table in one family.
type Firewall interface {
	Contents
	Exists() (bool, error)
	// Declare makes the table and its sets, unless they exist.
	Declare() error
	WriteRules(Policy) error
	// TakesFlows reports whether the rules that it has were written without Standby.
	TakesFlows() (bool, error)
	Delete() error
	// Reader returns another handle, for a goroutine that only reads.
	Reader() Firewall
}

// Policy is what the firewall's rules depend on.
type Policy struct {
	model.NodeRules
	// Standby leaves new connections to the rules of another program.
	Standby bool
	// Guards says that the set Guarded is in use, and RangeLengths which prefix lengths Admitted has.
	// Without guards, no chain of the firewall sees more than a flow's first packet.
	Guards       bool
	RangeLengths [129]bool
	// LabelsAccepted puts AcceptedLabel on the flows to our ports.
	LabelsAccepted bool
}

// AcceptedLabel is the conntrack label by which another table can tell the flows to our ports.
const AcceptedLabel = 122

// The sets of the firewall. Those without a comment have frontends.
const (
	Servers     Set = "servers"
	Diverting   Set = "entrances-in-use"
	Split       Set = "split"
	Guarded     Set = "guarded"
	Masqueraded Set = "masqueraded"
	KeepSource  Set = "keep-source"
	Refused     Set = "refused"
	Dropped     Set = "dropped"
	Paused      Set = "paused"
	Open        Set = "open"
	// Admitted has a frontend, and the first and last address of a source range.
	Admitted Set = "admitted"
	// Claimed has addresses.
	Claimed Set = "claimed"
	// Hairpin has real servers, each followed by its own address.
	Hairpin Set = "hairpin"
	// These map a frontend to its views.
	ToInside  Set = "to-inside"
	ToOutside Set = "to-outside"
)

func firewallSets(f fields) map[Set]*nftables.Set {
	sets := map[Set]*nftables.Set{
		Admitted: {KeyType: append(f.to(), f.source, f.source).kind()},
		Claimed:  {KeyType: f.destination.kind},
		Hairpin:  {KeyType: append(f.to(), f.source).kind()},
	}
	for _, name := range []Set{Servers, Diverting, Split, Guarded, Masqueraded, KeepSource, Refused, Dropped, Paused, Open} {
		sets[name] = &nftables.Set{KeyType: f.to().kind()}
	}
	for _, name := range []Set{ToInside, ToOutside} {
		sets[name] = &nftables.Set{KeyType: f.to().kind(), IsMap: true, DataType: key{f.destination, destinationPort}.kind()}
	}
	return sets
}

// FirewallTable is the real Firewall.
type FirewallTable struct{ *table }

// NewFirewall returns the table of this network namespace.
func NewFirewall(family model.Family) FirewallTable {
	return FirewallTable{newTable(family, FirewallName, firewallSets(fieldsOf(family)))}
}

// TryFirewall reports whether the kernel can run every rule that the firewall may need. It writes nothing.
func TryFirewall(family model.Family) error {
	policy := Policy{NodeRules: model.NodeRules{Pods: model.PodDetector{Interface: "lo"}, FlowBit: 1}, Guards: true, LabelsAccepted: true}
	policy.RangeLengths[8] = true
	return try(family, firewallSets(fieldsOf(family)), firewallRules(family, policy))
}

// Reader implements Firewall.
func (t FirewallTable) Reader() Firewall {
	reader := NewFirewall(t.family)
	reader.written = t.written
	return reader
}

// Exists implements Firewall.
func (t FirewallTable) Exists() (bool, error) { return HasTable(t.family, FirewallName) }

// Declare implements Firewall.
func (t FirewallTable) Declare() error { return t.declare(func(*batch) {}, func(*batch) {}) }

// WriteRules implements Firewall.
func (t FirewallTable) WriteRules(policy Policy) error {
	return t.writeRules(firewallRules(t.family, policy))
}

// TakesFlows implements Firewall.
func (t FirewallTable) TakesFlows() (bool, error) {
	chains, err := t.chainNames()
	return slices.Contains(chains, firstArriving), err
}

// Delete implements Firewall.
func (t FirewallTable) Delete() error { return DeleteTable(t.family, FirewallName) }
