package settings

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/test/bench/results"
)

func TestLastLimitThatAppliesWins(t *testing.T) {
	s, err := Parse([]string{"BENCH_BUDGET=1m,@2000=2m,nftables@10000=8m,@large=0,floor=3m"})
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		proxy results.Proxy
		size  int
		want  time.Duration
	}{
		{results.IPVS, 10000, time.Minute},
		{results.Nftables, 2000, 2 * time.Minute},
		{results.Nftables, 10000, 8 * time.Minute},
		{results.Iptables, results.LargeSize, 0},
		{results.Floor, 100, 3 * time.Minute},
		{results.Ours, 2000, ownLimit},
	} {
		if got := s.Budget.For(c.proxy, c.size); got != c.want {
			t.Errorf("%s at %d has %v, want %v", c.proxy, c.size, got, c.want)
		}
	}
}

func TestOnlyTheLargestSizeHasAllRows(t *testing.T) {
	s, err := Parse([]string{"BENCH_SIZES=2000,100", "BENCH_ROWS=change,idle,large"})
	if err != nil {
		t.Fatal(err)
	}
	for size, want := range map[int][]results.Row{
		100: {results.Change}, 2000: {results.Change, results.Idle}, results.LargeSize: {results.Large},
	} {
		if got := s.RowsAt(size); !slices.Equal(got, want) {
			t.Errorf("at %d: got %v, want %v", size, got, want)
		}
	}
}

func TestBadVariablesAreNamed(t *testing.T) {
	for _, variable := range []string{
		"BENCH_SIZES=0", "BENCH_SIZES=100,", "BENCH_SIZES=1000000", "BENCH_PROXIES=cilium", "BENCH_ROWS=all",
		"BENCH_BUDGET=90", "BENCH_BUDGET=nft=1m", "BENCH_WAIT_LIMIT=@x=1m", "BENCH_WINDOW=0", "BENCH_SIZE=100",
	} {
		if _, err := Parse([]string{variable}); err == nil || !strings.Contains(err.Error(), variable) {
			t.Errorf("%s: got error %v", variable, err)
		}
	}
}
