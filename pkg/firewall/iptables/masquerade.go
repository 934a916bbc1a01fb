package iptables

import (
	"fmt"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/kernel/xtables"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/model"
)

// Whether to masquerade is decided before IPVS and done after it, so the decision travels in marks.
// No bit is free on every node, and programs such as wg-quick copy whole marks between a packet and
// its connection. So a bit alone is never the evidence: it takes either the fact that IPVS carried
// the packet, or one bit in the packet and another in the connection, which no copy produces.

const (
	// askChain notes that a Service's flow is to be masqueraded.
	askChain        = xtables.Prefix + "ASK-MASQ"
	unmarkChain     = xtables.Prefix + "UNMARK"
	masqueradeChain = xtables.Prefix + "MASQUERADE"
)

const carriedByIPVS = "-m ipvs --ipvs"

func (w ruleWriter) masquerading() []xtables.Chain {
	packet, flow, both := w.bits()
	markPacket, markFlow := w.marks()
	hasPacketBit, hasFlowBit := "-m mark --mark "+masked(packet, both), "-m mark --mark "+masked(flow, both)
	markFlowTwice := "-j CONNMARK --set-xmark " + masked(both, both)
	pods, notCopied := w.node.Pods.CIDR, ""
	if pods.IsValid() {
		// The flow's bit may then be a copy of another program's. The last rule below decides such a flow by the pod range.
		notCopied = "-m mark ! --mark " + masked(flow, both)
	}

	postrouting := hooked(xtables.NAT, "POSTROUTING",
		rule(w.askedTwice(), "-g", unmarkChain),
		rule(carriedByIPVS, notCopied, "-m connmark --mark", masked(flow, both), "-g", masqueradeChain),
		rule(carriedByIPVS, "-m mark ! --mark", masked(both, both), "-m connmark --mark", masked(both, both), "-g", masqueradeChain),
		// Another program has saved the packet's mark over the connection's. The bit may be its own, and so stays.
		rule(carriedByIPVS, hasPacketBit, "-m connmark --mark", masked(packet, both), "-g", masqueradeChain),
		// A client whose source is an address that we bound. During a take-over, another proxy translates it.
		rule(carriedByIPVS, w.match("", claimedSet, "src"), "-g", masqueradeChain),
		rule("-m conntrack --ctstate DNAT", w.match("", claimedSet, "src"), "-g", masqueradeChain),
		rule("! -o lo", w.match("", hairpinSet, "dst,dst,src"), "-g", masqueradeChain))
	if pods.IsValid() {
		// Another program's mark has hidden the decision. No other node's endpoint can answer this client but through us.
		postrouting.Rules = append(postrouting.Rules, rule(carriedByIPVS, "! -s", pods.String(), "-m connmark ! --mark", masked(0, both),
			w.match("!", hairpinSet, "dst,dst,dst"), "-g", masqueradeChain))
	}
	masquerade := plain(xtables.NAT, masqueradeChain)
	for _, protocol := range model.Protocols() {
		for _, ports := range model.MasqueradePorts {
			if w.lowPorts || ports.Chance == 1 {
				masquerade.Rules = append(masquerade.Rules, rule("-p", protocol.String(), masqueradeTo(ports)))
			}
		}
	}
	masquerade.Rules = append(masquerade.Rules, "-j MASQUERADE --random-fully")
	return []xtables.Chain{
		postrouting, masquerade,
		plain(xtables.NAT, askChain, markFlow,
			// Where another program has set one of the bits on the packet, the connection gets both, which no copy would give it.
			rule(hasPacketBit, markFlowTwice), rule(hasFlowBit, markFlowTwice), rule("-m mark --mark", masked(0, both), markPacket)),
		w.markMasq(),
		// A tunnel's outer packet would inherit the bit.
		plain(xtables.NAT, unmarkChain, rule(hasPacketBit, "-j MARK --set-xmark", masked(0, packet)), "-g "+masqueradeChain),
	}
}

func masqueradeTo(ports model.PortRange) string {
	chance := ""
	if ports.Chance < 1 {
		chance = fmt.Sprintf("-m statistic --mode random --probability %.4f", ports.Chance)
	}
	return rule(chance, fmt.Sprintf("-j MASQUERADE --random-fully --to-ports %d-%d", ports.First, ports.Last))
}

func (w ruleWriter) marks() (markPacket, markFlow string) {
	packet, flow, _ := w.bits()
	return "-j MARK --set-xmark " + masked(packet, packet), "-j CONNMARK --set-xmark " + masked(flow, flow)
}

func (w ruleWriter) markMasq() xtables.Chain {
	markPacket, markFlow := w.marks()
	return plain(xtables.NAT, xtables.MarkMasq, markFlow, markPacket)
}

// askedTwice matches the first packet of a flow that has been through KUBE-MARK-MASQ, or through askChain.
func (w ruleWriter) askedTwice() string {
	packet, flow, both := w.bits()
	return rule("-m mark --mark", masked(packet, packet), "-m connmark --mark", masked(flow, both))
}

func (w ruleWriter) bits() (packet, flow, both uint32) {
	packet, flow = 1<<w.node.MasqueradeBit, 1<<w.node.FlowBit
	return packet, flow, packet | flow
}

func masked(value, mask uint32) string { return fmt.Sprintf("%#x/%#x", value, mask) }
