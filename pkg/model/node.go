package model

import "net/netip"

// Binding says which Service addresses are put on the dummy interface.
type Binding uint8

// The values of --vip-binding.
const (
	// BindCluster binds ClusterIPs and steers external addresses per port.
	BindCluster Binding = iota
	// BindAll also binds external addresses, as kube-proxy does.
	BindAll
	// BindNone binds nothing and gives ClusterIPs local routes.
	BindNone
)

// PodDetector tells a pod's packets from others', in one family. At most one
// field is set. The zero value takes no packet for a pod's.
type PodDetector struct {
	// CIDR holds the pods' source addresses.
	CIDR netip.Prefix
	// Interface is where pods' packets enter. A final "+" makes it a prefix.
	Interface string
}

// NodePortAddresses selects the node addresses that serve NodePorts.
// The zero value selects all of them.
type NodePortAddresses struct {
	CIDRs []netip.Prefix
	// The keywords "primary", "localhost" and "all".
	Primary, Localhost, All bool
}
