package daemon

import (
	"testing"
	"time"
)

func TestUDPTimeoutFollowsTheLoad(t *testing.T) {
	const usual = 5 * time.Minute
	for name, tc := range map[string]struct {
		load        load
		usual, want time.Duration
	}{
		"conntrack has room":        {load{80_000, 100_000, 50_000}, usual, usual},
		"conntrack has no limit":    {load{80_000, 0, 50_000}, usual, usual},
		"full of other flows":       {load{100_000, 100_000, 10}, usual, usual},
		"just full of short flows":  {load{100_000, 100_000, 3_333}, usual, 59 * time.Second},
		"a flood":                   {load{100_000, 100_000, 20_000}, usual, 7 * time.Second},
		"beyond the shortest":       {load{100_000, 100_000, 1e6}, usual, 3 * time.Second},
		"never above the usual one": {load{100_000, 100_000, 1e6}, time.Second, time.Second},
	} {
		if got := tc.load.udpTimeout(tc.usual); got != tc.want {
			t.Errorf("%s: got %v, want %v", name, got, tc.want)
		}
	}
}
