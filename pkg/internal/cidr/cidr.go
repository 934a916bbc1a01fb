// Package cidr reads address ranges as Kubernetes does.
package cidr

import (
	"net/netip"
	"strings"

	netutils "k8s.io/utils/net"
)

// Parse accepts surrounding spaces and leading zeros, and clears the host bits.
func Parse(text string) (netip.Prefix, bool) {
	_, network, err := netutils.ParseCIDRSloppy(strings.TrimSpace(text))
	if err != nil {
		return netip.Prefix{}, false
	}
	// Its text is canonical, also for an IPv4 range in IPv6 spelling.
	prefix, err := netip.ParsePrefix(network.String())
	return prefix, err == nil
}
