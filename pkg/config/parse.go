package config

import (
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"
	"time"

	netutils "k8s.io/utils/net"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/internal/cidr"
)

// parseAddr accepts leading zeros, as kube-proxy does and netip does not.
func parseAddr(text string) (netip.Addr, bool) {
	addr, ok := netip.AddrFromSlice(netutils.ParseIPSloppy(strings.TrimSpace(text)))
	return addr.Unmap(), ok
}

// parseListener parses IP or IP:PORT.
func parseListener(text string, defaultPort uint16) (netip.AddrPort, bool) {
	if addr, ok := parseAddr(text); ok {
		return netip.AddrPortFrom(addr, defaultPort), true
	}
	host, portText, err := net.SplitHostPort(strings.TrimSpace(text))
	if err != nil {
		return netip.AddrPort{}, false
	}
	addr, ok := parseAddr(host)
	port, err := strconv.ParseUint(portText, 10, 16)
	return netip.AddrPortFrom(addr, uint16(port)), ok && err == nil && port != 0
}

func (l *loader) prefix(flag, text string) netip.Prefix {
	prefix, ok := cidr.Parse(text)
	if !ok {
		l.reject(flag, fmt.Sprintf("%q is not a CIDR; write it like 10.244.0.0/16 or fd00:10:244::/56", text))
	}
	return prefix
}

func (l *loader) inRange(flag string, value, least, most int32) int {
	if value < least || value > most {
		l.reject(flag, fmt.Sprintf("%d is out of range; use %d to %d", value, least, most))
	}
	return int(value)
}

func (l *loader) count(flag string, value int32) int {
	if value < 0 {
		l.reject(flag, fmt.Sprintf("%d is negative; use 0 or more", value))
	}
	return int(value)
}

func (l *loader) duration(flag string, value time.Duration) time.Duration {
	if value < 0 {
		l.reject(flag, fmt.Sprintf("%s is negative; use 0s or more", value))
	}
	return value
}

func (l *loader) period(flag string, value time.Duration) time.Duration {
	if value <= 0 {
		l.reject(flag, fmt.Sprintf("%s is not a period; use more than 0s", value))
	}
	return value
}
