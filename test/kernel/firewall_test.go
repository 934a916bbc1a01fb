package kernel

import (
	"errors"
	"net/netip"
	"syscall"
	"testing"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/kernel/nft"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/model"
)

func TestFirewallTable(t *testing.T) {
	inBothFamilies(t, func(t *testing.T, k fixture) {
		table, f := k.Firewall, model.Frontend{Addr: k.addr(1), Port: 80, Protocol: model.SCTP}
		elements := []nft.Element{
			{Set: nft.ToOutside, Key: f, Addr: k.addr(2), Port: 50_000}, {Set: nft.Claimed, Key: model.Frontend{Addr: f.Addr}},
			{Set: nft.Hairpin, Key: f}, {Set: nft.Refused, Key: f},
		}
		// Ranges may overlap, and the rules for all their lengths must fit one transaction.
		policy := nft.Policy{Guards: true, Gated: true, NodeRules: model.NodeRules{FlowBit: 1, Pods: model.PodDetector{Interface: "veth+"}}}
		for length := range f.Addr.BitLen() + 1 {
			elements, policy.RangeLengths[length] = append(elements, nft.Admission(f, netip.PrefixFrom(k.addr(255), length).Masked())), true
		}
		want(t, "elements of a table that is missing", len(must(table.List())(t)), 0)
		want(t, "intact before it is written", must(table.Intact())(t), false)
		wantErr(t, errors.Join(table.Declare(), table.Change(nil, elements), table.WriteRules(policy)), nil)
		want(t, "comes first with a gate", must(table.ComesFirst())(t), false)
		policy.Gated = false
		wantErr(t, table.WriteRules(policy), nil)
		want(t, "comes first", must(table.ComesFirst())(t), true)
		want(t, "disturbed by its own writes", table.Disturbed(), false)
		if got := must(table.Reader().List())(t); !sets.New(got...).Equal(sets.New(elements...)) {
			t.Fatalf("got %v, want %v", got, elements)
		}

		other, moved := k.reopen().Firewall, elements[0]
		moved.Port++
		wantErr(t, other.Change(elements[:1], []nft.Element{moved}), nil)
		want(t, "disturbed by another's write", table.Disturbed(), true)
		wantErr(t, table.Change(elements[1:2], nil), nil)
		want(t, "still disturbed after its own", table.Disturbed(), true)
		want(t, "intact", must(table.Intact())(t), true)
		want(t, "disturbed after a look", table.Disturbed(), false)
		wantErr(t, table.Change(elements[1:2], nil), syscall.ENOENT)

		wantErr(t, other.WriteRules(nft.Policy{NodeRules: policy.NodeRules}), nil)
		want(t, "intact with another's rules", must(table.Intact())(t), false)
		wantErr(t, table.DeleteRules(), nil)
		want(t, "elements without rules", len(must(table.List())(t)), len(elements)-1)
		wantErr(t, table.Delete(), nil)
		want(t, "exists", must(table.Exists())(t), false)
	})
}
