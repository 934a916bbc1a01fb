package ipvs

import (
	"testing"

	"github.com/vishvananda/netlink/nl"
)

func TestTotalsDoNotWrapAt32Bits(t *testing.T) {
	var block []byte
	for kind := 1; kind <= 10; kind++ {
		block = append(block, nl.NewRtAttr(kind, nl.Uint64Attr(1<<40+uint64(kind))).Serialize()...)
	}
	want := Traffic{Connections: 1<<40 + 1, PacketsIn: 1<<40 + 2, PacketsOut: 1<<40 + 3, BytesIn: 1<<40 + 4, BytesOut: 1<<40 + 5}
	if got := parseTotals(block); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}
