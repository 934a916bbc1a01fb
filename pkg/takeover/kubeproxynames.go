package takeover

import (
	"regexp"
	"slices"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/kernel/xtables"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/model"
)

// KubeProxyTable is the table that holds all of nftables mode, in each family.
const KubeProxyTable = "kube-proxy"

// Names are listed one by one, because the kubelet, kube-router and container
// runtimes also have chains and sets that start with KUBE-.
var (
	chainNames = map[xtables.Table][]string{
		xtables.Mangle: {"KUBE-PROXY-CANARY"},
		xtables.NAT: {
			"KUBE-SERVICES", "KUBE-POSTROUTING", xtables.MarkMasq, "KUBE-NODE-PORT", "KUBE-NODEPORTS", "KUBE-LOAD-BALANCER",
			"KUBE-PROXY-CANARY",
		},
		xtables.Filter: {
			"KUBE-SERVICES", "KUBE-EXTERNAL-SERVICES", "KUBE-FORWARD", "KUBE-NODE-PORT", "KUBE-NODEPORTS", "KUBE-PROXY-FIREWALL",
			"KUBE-SOURCE-RANGES-FIREWALL", "KUBE-IPVS-FILTER", "KUBE-IPVS-OUT-FILTER", "KUBE-PROXY-CANARY",
		},
	}
	perServiceChain = regexp.MustCompile(`^KUBE-(SVC|SVL|EXT|FW|SEP|XLB)-[A-Z2-7]{16}$`)

	// frontendSets hold virtual servers' frontends, and nodePortSets their ports alone.
	frontendSets = []string{"CLUSTER-IP", "EXTERNAL-IP", "EXTERNAL-IP-LOCAL", "LOAD-BALANCER", "NODE-PORT-SCTP-HASH"}
	nodePortSets = map[string]model.Protocol{"NODE-PORT-TCP": model.TCP, "NODE-PORT-UDP": model.UDP}
	otherSets    = []string{
		"IPVS-IPS", "LOAD-BALANCER-LOCAL", "LOAD-BALANCER-FW", "LOAD-BALANCER-SOURCE-IP", "LOAD-BALANCER-SOURCE-CIDR", "LOOP-BACK",
		"NODE-PORT-LOCAL-TCP", "NODE-PORT-LOCAL-UDP", "NODE-PORT-LOCAL-SCTP-HASH", "HEALTH-CHECK-NODE-PORT",
	}
)

// IsKubeProxyChain reports whether a chain is kube-proxy's.
func IsKubeProxyChain(id xtables.ChainID) bool {
	return slices.Contains(chainNames[id.Table], id.Name) || id.Table == xtables.NAT && perServiceChain.MatchString(id.Name)
}

// IsShared reports whether other programs may rely on a chain.
func IsShared(id xtables.ChainID) bool { return id.Name == xtables.MarkMasq }

// IsReplaced reports whether a take-over removes a chain.
func IsReplaced(id xtables.ChainID) bool { return IsKubeProxyChain(id) && !IsShared(id) }

// closesOtherPorts matches the chains that would refuse a view on a spare port.
func closesOtherPorts(id xtables.ChainID) bool {
	return id.Table == xtables.Filter && (id.Name == "KUBE-IPVS-FILTER" || id.Name == "KUBE-IPVS-OUT-FILTER")
}

func setName(family model.Family, suffix string) string {
	const longest = 31
	name := "KUBE-" + suffix
	if family == model.IPv6 {
		name = "KUBE-6-" + suffix
	}
	return name[:min(len(name), longest)]
}
