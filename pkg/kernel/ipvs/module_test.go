package ipvs

import "testing"

func TestConnectionTableGrowsWithMemory(t *testing.T) {
	// The kernel reports a little less than is installed.
	for mebibytes, want := range map[uint64]int{30: 12, 980: 16, 3900: 18, 15_800: 20, 1 << 20: 20} {
		if got := connectionTableBits(mebibytes << 20); got != want {
			t.Errorf("%d MiB: got %d bits, want %d", mebibytes, got, want)
		}
	}
}
