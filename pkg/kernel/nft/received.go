package nft

import (
	"encoding/binary"
	"fmt"
	"net/netip"

	"github.com/google/nftables"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/internal/bounded"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/model"
)

// Destination is a diverted frontend, or with a valid Endpoint one of its endpoints.
type Destination struct {
	Frontend model.Frontend
	Endpoint netip.AddrPort
}

// Count is what clients have sent.
type Count struct{ Packets, Bytes uint64 }

// Received implements Table.
func (k *Kernel) Received() (map[Destination]Count, error) {
	return bounded.Call(k.conn, func(c *nftables.Conn) (map[Destination]Count, error) {
		counts, frontendSize := map[Destination]Count{}, k.sets[Frontends].KeyType.Bytes
		for _, set := range []Set{receivedAtFrontends, receivedAtEndpoints} {
			elements, err := c.GetSetElements(k.sets[set])
			if err != nil {
				return nil, fmt.Errorf("reading nftables set %s: %w", set, err)
			}
			for _, e := range elements {
				to := Destination{Frontend: decodeFrontend(e.Key[:frontendSize])}
				if endpoint := e.Key[frontendSize:]; len(endpoint) > 0 {
					addr, _ := netip.AddrFromSlice(endpoint[:len(endpoint)-4])
					to.Endpoint = netip.AddrPortFrom(addr, binary.BigEndian.Uint16(endpoint[len(endpoint)-4:]))
				}
				if e.Counter != nil {
					counts[to] = Count{e.Counter.Packets, e.Counter.Bytes}
				}
			}
		}
		return counts, nil
	})
}
