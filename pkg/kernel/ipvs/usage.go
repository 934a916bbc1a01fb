package ipvs

import (
	"encoding/binary"
	"net/netip"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/internal/direct"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/model"
)

// Usage is the traffic of a virtual server, and of each of its real servers.
type Usage struct {
	// Traffic's totals include real servers that are gone.
	Traffic
	Reals []RealUsage
}

// RealUsage is the traffic of a real server.
type RealUsage struct {
	Traffic
	Addr   netip.AddrPort
	Weight uint32
}

// Traffic is what IPVS has counted. It brings the totals up to date every two seconds.
type Traffic struct {
	// Active connections are established TCP or SCTP ones. All others that IPVS remembers are Inactive.
	Active, Inactive uint32
	// In is from clients, and Out to them.
	Connections, PacketsIn, PacketsOut, BytesIn, BytesOut uint64
}

// Usage implements Table.
func (k *Kernel) Usage(f model.Frontend) (Usage, bool, error) {
	totals, found, err := readServer(k, f, func(attributes []byte) Traffic { return parseTotals(direct.Attribute(attributes, svcStats64)) })
	if !found {
		return Usage{}, false, err
	}
	usage := Usage{Traffic: totals}
	usage.Reals, err = read(k, getDest, f, parseRealUsage)
	for _, rs := range usage.Reals {
		usage.Active, usage.Inactive = usage.Active+rs.Active, usage.Inactive+rs.Inactive
	}
	return usage, err == nil, err
}

func parseRealUsage(attributes []byte) RealUsage {
	rs := parseReal(attributes)
	usage := RealUsage{Traffic: parseTotals(direct.Attribute(attributes, destStats64)), Addr: rs.Addr, Weight: rs.Weight}
	usage.Active, usage.Inactive = uint32(rs.Active), uint32(rs.Connections-rs.Active)
	return usage
}

// parseTotals reads the 64-bit block, which numbers these from 1.
func parseTotals(attributes []byte) (t Traffic) {
	totals := [...]*uint64{&t.Connections, &t.PacketsIn, &t.PacketsOut, &t.BytesIn, &t.BytesOut}
	for kind, value := range direct.Attributes(attributes) {
		if kind >= 1 && int(kind) <= len(totals) {
			*totals[kind-1] = binary.NativeEndian.Uint64(value)
		}
	}
	return t
}
