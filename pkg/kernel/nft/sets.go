package nft

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"time"

	"github.com/google/nftables"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/model"
)

// Set names a set or a map of our table.
type Set string

// The sets that we fill.
const (
	// Frontends has all that Services have.
	Frontends Set = "frontends"
	// ExternalAddresses has the addresses of those that are diverted as a whole.
	ExternalAddresses Set = "external-addresses"
	// Views has the virtual servers that clients are diverted to, and OutsideViews those that are for any client.
	Views        Set = "views"
	OutsideViews Set = "outside-views"
	// Entrances maps an outside view to the address and port of its frontend.
	Entrances Set = "entrances"
	// These map a diverted TCP frontend to its views.
	ViewAddresses Set = "view-addresses"
	OutsidePorts  Set = "outside-ports"
	InsidePorts   Set = "inside-ports"
)

// The sets that packets fill.
const (
	openPairs           Set = "open-pairs"
	clashingPairs       Set = "clashing-pairs"
	passedFlows         Set = "passed-flows"
	receivedAtFrontends Set = "received-at-frontends"
	receivedAtEndpoints Set = "received-at-endpoints"
)

// passedByHops has a set for each value of hopClassBits in a packet's hop limit, which
// nft cannot load as a part of a key. Those bits change on any loop of two to six hops.
var passedByHops = [...]Set{"passed-hops-0", "passed-hops-2", "passed-hops-4", "passed-hops-6"}

const hopClassBits = 0b110

func filledByUs() []Set {
	return []Set{Frontends, ExternalAddresses, Views, OutsideViews, Entrances, ViewAddresses, OutsidePorts, InsidePorts}
}

// Element is an entry of a set that we fill. Fields that the set lacks are zero.
type Element struct {
	Key model.Frontend
	Set Set
	// Addr and Port are what a map gives for the key.
	Addr netip.Addr
	Port uint16
}

// String names the element for a log.
func (e Element) String() string {
	if e.Set == ExternalAddresses {
		return fmt.Sprintf("%v in nftables set %s", e.Key.Addr, e.Set)
	}
	return fmt.Sprintf("%v in nftables set %s", e.Key, e.Set)
}

const (
	// maxNoted bounds a set that packets fill. Once it is full, further packets pass unnoted.
	maxNoted = 1 << 20
	// loopTime is far longer than a packet takes to the router and back.
	loopTime = time.Second
	// counterTime is how long the counter of an idle or deleted frontend or endpoint stays.
	counterTime = 7 * 24 * time.Hour
)

func declareSets(table *nftables.Table, f fields) map[Set]*nftables.Set {
	noted := func(k key, lasting time.Duration) *nftables.Set {
		return &nftables.Set{KeyType: k.kind(), Dynamic: true, Size: maxNoted, HasTimeout: lasting > 0, Timeout: lasting}
	}
	frontend := f.frontend().kind()
	sets := map[Set]*nftables.Set{
		Frontends:           {KeyType: frontend},
		ExternalAddresses:   {KeyType: f.destination.kind},
		Views:               {KeyType: frontend},
		OutsideViews:        {KeyType: frontend},
		Entrances:           {KeyType: frontend, IsMap: true, DataType: key{f.source, sourcePort}.kind()},
		ViewAddresses:       {KeyType: frontend, IsMap: true, DataType: f.destination.kind},
		OutsidePorts:        {KeyType: frontend, IsMap: true, DataType: nftables.TypeInetService},
		InsidePorts:         {KeyType: frontend, IsMap: true, DataType: nftables.TypeInetService},
		openPairs:           noted(f.pair(), 0),
		clashingPairs:       noted(f.pair(), 0),
		passedFlows:         noted(f.flow(), loopTime),
		receivedAtFrontends: noted(f.frontend(), counterTime),
		receivedAtEndpoints: noted(f.endpoint(), counterTime),
	}
	for _, name := range passedByHops {
		sets[name] = noted(f.flow(), 2*loopTime)
	}
	id := uint32(0)
	for name, set := range sets {
		// The library would number them from a variable that it does not guard.
		id++
		set.Table, set.Name, set.ID = table, string(name), id
	}
	return sets
}

func (e Element) encode() nftables.SetElement {
	encoded := nftables.SetElement{Key: e.Key.Addr.AsSlice(), Val: e.Addr.AsSlice()}
	if e.Set != ExternalAddresses {
		// Each part of a key fills whole registers.
		encoded.Key = append(encoded.Key, byte(e.Key.Protocol), 0, 0, 0, byte(e.Key.Port>>8), byte(e.Key.Port), 0, 0)
	}
	switch e.Set {
	case OutsidePorts, InsidePorts:
		encoded.Val = binary.BigEndian.AppendUint16(nil, e.Port)
	case Entrances:
		encoded.Val = append(binary.BigEndian.AppendUint16(encoded.Val, e.Port), 0, 0)
	}
	return encoded
}

func decode(set Set, encoded nftables.SetElement) Element {
	e := Element{Set: set}
	if set == ExternalAddresses {
		e.Key.Addr, _ = netip.AddrFromSlice(encoded.Key)
		return e
	}
	e.Key = decodeFrontend(encoded.Key)
	switch set {
	case OutsidePorts, InsidePorts:
		e.Port = binary.BigEndian.Uint16(encoded.Val)
	case Entrances:
		at := len(encoded.Val) - 4
		e.Addr, _ = netip.AddrFromSlice(encoded.Val[:at])
		e.Port = binary.BigEndian.Uint16(encoded.Val[at:])
	default:
		e.Addr, _ = netip.AddrFromSlice(encoded.Val)
	}
	return e
}

func decodeFrontend(k []byte) model.Frontend {
	at := len(k) - 8
	addr, _ := netip.AddrFromSlice(k[:at])
	return model.Frontend{Addr: addr, Protocol: model.Protocol(k[at]), Port: binary.BigEndian.Uint16(k[at+4:])}
}
