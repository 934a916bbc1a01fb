package dataplane

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/dataplane/iptables"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/model"
)

// Chains that no built-in chain jumps to. The others are named after theirs.
const (
	arrivingChain = iptables.Prefix + "ARRIVING"
	leavingChain  = iptables.Prefix + "LEAVING"
	divertChain   = iptables.Prefix + "DIVERT"
	refuseChain   = iptables.Prefix + "REFUSE"
)

// masqueradePorts lie above the usual NodePort range and the ports that
// Services choose, so that a reply is not taken for a request.
const masqueradePorts = "32768-65535"

const isNew = "-m conntrack --ctstate NEW"

// ruleWriter spells the rules of one family. Apart from the diverts their
// number is fixed. No text from the cluster gets here: only numbers and addresses.
type ruleWriter struct {
	family model.Family
	node   model.NodeRules
}

// chains returns all our chains. With keepDiverts, those in the kernel stay.
// While inheriting, the jumps that take new connections from another proxy are not added yet.
func (w ruleWriter) chains(diverts map[model.Frontend]netip.AddrPort, keepDiverts, inheriting bool) []iptables.Chain {
	divert := iptables.Chain{ChainID: iptables.ChainID{Table: iptables.NAT, Name: divertChain}, Keep: keepDiverts}
	if !keepDiverts {
		for _, f := range slices.SortedFunc(maps.Keys(diverts), model.Frontend.Compare) {
			divert.Rules = append(divert.Rules, fmt.Sprintf("-d %v -p %v --dport %d -j DNAT --to-destination %v", f.Addr, f.Protocol, f.Port, diverts[f]))
		}
	}
	return slices.Concat(w.raw(), w.mangle(inheriting), w.filter(), w.nat(inheriting), []iptables.Chain{divert})
}

// raw judges source ranges before any DNAT or foreign accept, and steers
// before mangle, where Calico accepts established packets first thing.
func (w ruleWriter) raw() []iptables.Chain {
	guard := rule(w.to(guardedSet), w.match("!", allowedSet, "dst,dst,src"), "-j DROP")
	prerouting := hooked(iptables.Raw, "PREROUTING", rule(w.notTo(serversSet), "-j RETURN"), guard, rule(w.notTo(steeredSet), "-j RETURN"))
	if pod := w.fromPod(); pod != "" {
		prerouting.Rules = append(prerouting.Rules, rule(pod, w.to(passedSet), "-j RETURN"))
	}
	prerouting.Rules = append(prerouting.Rules, setMark(w.steering()))
	return []iptables.Chain{prerouting, hooked(iptables.Raw, "OUTPUT", guard)}
}

func (w ruleWriter) mangle(inheriting bool) []iptables.Chain {
	unsteer := clearMark(w.steering())
	forward := hooked(iptables.Mangle, "FORWARD", unsteer)
	if w.family == model.IPv4 {
		// The kernel cannot send "fragmentation needed" from a steered IPv4
		// address, so the handshake tells the client what fits the way to the pod.
		forward.Rules = append(forward.Rules,
			rule("-p tcp --tcp-flags SYN,ACK,RST SYN,ACK -m connmark --mark", w.steering(), "-j TCPMSS --clamp-mss-to-pmtu"))
	}
	return []iptables.Chain{
		hooked(iptables.Mangle, "PREROUTING",
			rule("-m mark ! --mark", w.steering(), "-j RETURN"),
			// A reply to the address's real owner, from a port that happens to be a frontend.
			rule("-m conntrack --ctdir REPLY", unsteer),
			// A flow that we or the previous proxy translated, perhaps to the very address that was dialled.
			rule("-m conntrack --ctstate DNAT", unsteer)),
		hooked(iptables.Mangle, "INPUT", unsteer),
		forward,
		// A tunnel's outer packet inherits the mark, and may be for a steered address.
		hooked(iptables.Mangle, "POSTROUTING", unsteer),
		w.mangleOutput(inheriting),
	}
}

// mangleOutput is for the node's own packets, which meet IPVS before the filter table.
func (w ruleWriter) mangleOutput(inheriting bool) iptables.Chain {
	rules := []string{rule(isNew, w.to(droppedSet), w.notTo(divertedSet), "-j DROP")}
	if !inheriting {
		// IPVS keeps a packet's route if it picks a real server on this node, so
		// the route must be local. The choice is made once a flow, before nat has
		// marked it: what IPVS sends on passes here again, perhaps to another frontend.
		steeredFlow := w.masquerade()
		rules = append(rules,
			rule(isNew, "-m connmark ! --mark", w.steering(), w.to(steeredSet), w.notTo(divertedSet), "-j CONNMARK --set-xmark", steeredFlow),
			rule("-m connmark --mark", steeredFlow, "-m conntrack ! --ctstate DNAT --ctdir ORIGINAL", setMark(w.steering())))
	}
	return hooked(iptables.Mangle, "OUTPUT", rules...)
}

func (w ruleWriter) filter() []iptables.Chain {
	loopback, unreachable := "127.0.0.1", "icmp-port-unreachable"
	if w.family == model.IPv6 {
		loopback, unreachable = "::1", "icmp6-port-unreachable"
	}
	serviceFlow := "-m connmark --mark " + w.steering()
	return []iptables.Chain{
		// A reset is not rate-limited, and can come from a steered address.
		plain(iptables.Filter, refuseChain, "-p tcp -j REJECT --reject-with tcp-reset", "-j REJECT --reject-with "+unreachable),
		hooked(iptables.Filter, "INPUT",
			"-m conntrack ! --ctstate NEW -j RETURN",
			// An inside view on a spare port is refused unless the flow was diverted to it.
			rule(w.to(refusedSet), "-m conntrack ! --ctstate DNAT -j", refuseChain),
			rule(w.to(droppedSet), "-j DROP"),
			rule(w.match("", claimedSet, "dst"), w.notTo(serversSet), w.notTo(openSet), "-j", refuseChain)),
		hooked(iptables.Filter, "FORWARD", rule(isNew, w.to(refusedSet), "-j", refuseChain)),
		hooked(iptables.Filter, "OUTPUT", rule("-d", loopback, serviceFlow, "-m conntrack --ctstate DNAT --ctdir ORIGINAL -j", refuseChain)),
		// These come last: they override a DROP policy, and never a network policy's verdict.
		last("INPUT", rule(serviceFlow, "-j ACCEPT"), rule("-p tcp", w.to(openSet), "-j ACCEPT")),
		last("FORWARD", "-m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT", rule(serviceFlow, "-j ACCEPT"),
			rule("-m mark --mark", w.masquerade(), "-j ACCEPT")),
	}
}

// nat sees the first packet of each flow. It ends in ACCEPT, which keeps
// hostPort rules, for which every local address is the node's, off our addresses.
func (w ruleWriter) nat(inheriting bool) []iptables.Chain {
	claimed := rule(w.match("", claimedSet, "dst"), "-j ACCEPT")
	prerouting := hooked(iptables.NAT, "PREROUTING", rule(w.to(serversSet), "-j", arrivingChain), claimed)
	output := hooked(iptables.NAT, "OUTPUT", rule(w.to(serversSet), "-j", leavingChain), claimed)
	if inheriting {
		prerouting.Place, output.Place = iptables.NotYet, iptables.NotYet
	}
	postrouting := hooked(iptables.NAT, "POSTROUTING",
		rule("! -o lo", w.match("", hairpinSet, "dst,dst,src"), setMark(w.masquerade())),
		// Another proxy's DNAT, during a take-over, of a client whose source is an address that we bound.
		rule("-m conntrack --ctstate DNAT", w.match("", claimedSet, "src"), setMark(w.masquerade())),
		rule("-m mark ! --mark", w.masquerade(), "-j RETURN"),
		// A tunnel's outer packet inherits the mark, and must not be masqueraded again.
		clearMark(w.masquerade()))
	for _, protocol := range model.Protocols() {
		postrouting.Rules = append(postrouting.Rules, rule("-p", protocol.String(), "-j MASQUERADE --random-fully --to-ports", masqueradePorts))
	}
	postrouting.Rules = append(postrouting.Rules, "-j MASQUERADE --random-fully")
	markMasq := plain(iptables.NAT, iptables.MarkMasq, setMark(w.masquerade()))
	return []iptables.Chain{prerouting, output, postrouting, w.arriving(), w.leaving(), markMasq}
}

// arriving is for pods and outside clients. plan.Route predicts what it and leaving do.
func (w ruleWriter) arriving() iptables.Chain {
	masquerade := setMark(w.masquerade())
	var rules []string
	if w.family == model.IPv4 {
		// The kernel cannot send an ICMP error from a steered IPv4 address, so FORWARD refuses these.
		rules = append(rules, rule("! -p tcp", w.to(refusedSet), clearMark(w.steering())))
	}
	rules = append(rules, rule(w.to(refusedSet), "-j ACCEPT"), w.markFlow(), rule(w.to(masqueradedSet), masquerade))
	pod := w.fromPod()
	if w.node.MasqueradeAll {
		rules = append(rules, rule(w.notTo(keepSourceSet), masquerade))
	} else if pod != "" {
		rules = append(rules, rule("!", pod, w.notTo(keepSourceSet), masquerade))
	}
	if pod != "" {
		// A packet that enters by the interface holding its destination comes from
		// another node's pod. Sent on without masquerade, its reply would pass us by.
		rules = append(rules, rule(pod, w.to(divertedSet), "-m addrtype ! --dst-type LOCAL --limit-iface-in -j", divertChain))
	}
	return plain(iptables.NAT, arrivingChain, append(rules, "-j ACCEPT")...)
}

// leaving is for the node's own clients.
func (w ruleWriter) leaving() iptables.Chain {
	masquerade := setMark(w.masquerade())
	rules := []string{
		w.markFlow(),
		// IPVS's own refusal reaches a local TCP client only with its second SYN.
		// This takes the packet past IPVS, to be refused in the filter table.
		rule(w.to(refusedSet), "-j REDIRECT"),
	}
	if w.node.MasqueradeAll || w.node.Pods.Interface != "" {
		rules = append(rules, masquerade)
	} else {
		// The third rule is for a bound address, which the kernel also picks as the source.
		rules = append(rules, rule(w.to(masqueradedSet), masquerade), rule(w.to(keepSourceSet), masquerade), rule(w.match("", claimedSet, "src"), masquerade))
		if pod := w.fromPod(); pod != "" {
			rules = append(rules, rule("!", pod, masquerade))
		}
	}
	return plain(iptables.NAT, leavingChain, append(rules, rule(w.to(divertedSet), "-j", divertChain), "-j ACCEPT")...)
}

// fromPod matches a pod's packets, or is empty if there is no detector.
func (w ruleWriter) fromPod() string {
	switch pods := w.node.Pods; {
	case pods.CIDR.IsValid():
		return "-s " + pods.CIDR.String()
	case pods.Interface != "":
		return "-i " + pods.Interface
	}
	return ""
}

func (w ruleWriter) to(s set) string    { return w.match("", s, "dst,dst") }
func (w ruleWriter) notTo(s set) string { return w.match("!", s, "dst,dst") }

func (w ruleWriter) match(negation string, s set, fields string) string {
	return rule("-m set", negation, "--match-set", s.name(w.family), fields)
}

func (w ruleWriter) steering() string   { return maskedBit(w.node.SteeringBit) }
func (w ruleWriter) masquerade() string { return maskedBit(w.node.MasqueradeBit) }

// markFlow lets the filter table tell a Service's flow, whatever NAT has made of its addresses.
func (w ruleWriter) markFlow() string { return "-j CONNMARK --set-xmark " + w.steering() }

func maskedBit(bit uint8) string { return fmt.Sprintf("%#x/%#[1]x", uint32(1)<<bit) }

func setMark(bit string) string { return "-j MARK --set-xmark " + bit }

func clearMark(bit string) string {
	_, mask, _ := strings.Cut(bit, "/")
	return "-j MARK --set-xmark 0x0/" + mask
}

func rule(parts ...string) string {
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), " ")
}

func plain(table iptables.Table, name string, rules ...string) iptables.Chain {
	return iptables.Chain{ChainID: iptables.ChainID{Table: table, Name: name}, Rules: rules}
}

func hooked(table iptables.Table, builtIn string, rules ...string) iptables.Chain {
	chain := plain(table, iptables.Prefix+builtIn, rules...)
	chain.From = builtIn
	return chain
}

func last(builtIn string, rules ...string) iptables.Chain {
	chain := plain(iptables.Filter, iptables.Prefix+builtIn+"-LAST", rules...)
	chain.From, chain.Place = builtIn, iptables.Last
	return chain
}
