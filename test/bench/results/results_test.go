package results

import (
	"encoding/xml"
	"math"
	"strings"
	"testing"
)

func exact(v float64) *Figure    { return &Figure{Value: v} }
func moreThan(v float64) *Figure { return &Figure{Value: v, MoreThan: true} }

func TestVerdictsAndRatios(t *testing.T) {
	within, faster := target{limit: 2}, target{limit: 1.0 / 10}
	for name, c := range map[string]struct {
		target      target
		ours, other *Figure
		verdict     verdict
		ratio       string
	}{
		"at the limit":              {within, exact(4), exact(2), undecided, "2×"},
		"just under the limit":      {within, &Figure{Value: 37, Noise: 2}, &Figure{Value: 20, Noise: 1}, undecided, "1.85×"},
		"under it beyond the noise": {within, &Figure{Value: 35, Noise: 2}, &Figure{Value: 20, Noise: 1}, met, "1.75×"},
		"a tail just under it":      {within, &Figure{Row: Sustained, Value: 4}, &Figure{Row: Sustained, Value: 5}, undecided, "0.8×"},
		"over the limit":            {within, exact(4.1), exact(2), missed, "2.05×"},
		"faster":                    {faster, exact(0.01), exact(61), met, "6,100× less"},
		"not fast enough":           {faster, exact(1), exact(5), missed, "5× less"},
		"a bound that suffices":     {faster, exact(1), moreThan(90), met, "more than 90× less"},
		"a bound that does not":     {faster, exact(10), moreThan(90), undecided, "more than 9× less"},
		"a bound below us":          {within, exact(2), moreThan(2), met, "under 1×"},
		"we ran out, too late":      {within, moreThan(7), exact(2), missed, "more than 3.5×"},
		"we ran out, early":         {faster, moreThan(1), exact(90), undecided, "under 90× less"},
		"both ran out":              {within, moreThan(5), moreThan(2), undecided, "–"},
		"we used nothing":           {faster, exact(0), exact(1), met, "–"},
	} {
		if v, r := c.target.judge(c.ours, c.other), c.target.ratio(c.ours, c.other); v != c.verdict || r != c.ratio {
			t.Errorf("%s: got %s and %s, want %s and %s", name, v, r, c.verdict, c.ratio)
		}
	}
}

func example() *Results {
	return &Results{LargeEndpoints: 5000, Figures: []Figure{
		{Proxy: Ours, Size: 100, Row: Change, Value: 0.010, Noise: 0.0001},
		{Proxy: Ours, Size: 10000, Row: Change, Value: 0.016, Noise: 0.0001, Samples: 31},
		{Proxy: Floor, Size: 10000, Row: Change, Value: 0.008},
		{Proxy: IPVS, Size: 10000, Row: Change, NotReached: true},
		{Proxy: Nftables, Size: 10000, Row: Change, Value: 64, MoreThan: true},
		{Proxy: Ours, Size: 100, Row: Cold, Value: 2},
		{Proxy: Ours, Size: 2000, Row: Cold, Value: 6},
		{Proxy: Floor, Size: 2000, Row: Cold, Value: 1},
		{Proxy: Ours, Size: 10000, Row: Cold, Value: 50},
		{Proxy: IPVS, Size: 10000, Row: Cold, Value: 120, MoreThan: true},
		{Proxy: Iptables, Size: 10000, Row: Cold, Value: 130, MoreThan: true},
		{Proxy: Nftables, Size: 10000, Row: Cold, Value: 405},
		{Proxy: Ours, Size: 10000, Row: Memory, Value: 100 << 20},
		{Proxy: Ours, Size: 10000, Row: Idle, Value: 0.0025},
		{Proxy: Ours, Size: 10000, Row: Sustained, Value: 0.064},
		{Proxy: Ours, Size: LargeSize, Row: LargeWrites, Value: 4},
	}}
}

func TestTable(t *testing.T) {
	table := example().Table()
	for _, want := range []string{
		"| One endpoint change | 10,000 | 16 ms (n=31) | 8 ms | not reached | – | more than 64 s |",
		"| 1.5× ours at the smallest size: **missed** (1.6×)<br>1.55× the floor: **missed** (2×)<br>100× below kube-proxy: met (more than 4,000× less) |",
		"| One endpoint change | 100 | 10 ms | – | – | – | – |  |",
		// A mode that ran out of time may be better than one that finished later.
		"| 3× below kube-proxy: undecided (more than 2.4× less) |",
		"| 92 MiB: **missed** (1.09×) |",
		"| 0.5%: met (0.5×) |",
		"| 2× the floor, plus ours at the smallest size: **missed** (1.5×) |",
		"| 100× below its endpoints: met (1,250× less) |",
	} {
		if !strings.Contains(table, want) {
			t.Errorf("the table lacks %q", want)
		}
	}
	if t.Failed() {
		t.Log(table)
	}
}

func TestStatistics(t *testing.T) {
	var samples []float64
	for i := 200; i > 0; i-- {
		samples = append(samples, float64(i))
	}
	if got := Quantile(samples, 0.99); got != 198 {
		t.Errorf("the 99th percentile is %v, want 198", got)
	}
	if got, want := Median([]float64{9, 1, 3, 2, 4}), (Figure{Value: 3, Noise: 1, Samples: 5}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestChart(t *testing.T) {
	if got := (axis{low: -2, high: 2, from: 400, to: 0}).at(10); math.Abs(got-100) > 1e-9 {
		t.Errorf("10 is at %v, want 100", got)
	}
	chart, err := example().Chart()
	if err == nil {
		err = xml.Unmarshal([]byte(chart), new(struct{}))
	}
	if err != nil || strings.Contains(chart, "NaN") || strings.Contains(chart, "Inf") {
		t.Errorf("error %v in the chart:\n%s", err, chart)
	}
	if _, err := new(Results).Chart(); err == nil {
		t.Error("no results gave a chart")
	}
}
