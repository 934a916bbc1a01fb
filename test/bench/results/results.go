// Package results holds what the benchmark measured, judges it against the
// targets, and presents it as a table and a chart.
package results

import (
	"encoding/json"
	"fmt"
	"math"
	"os"
	"slices"
)

// Proxy is a program under measurement.
type Proxy string

// The programs. The last three are kube-proxy's modes.
const (
	Ours     Proxy = "ipvs-proxy"
	Floor    Proxy = "floor"
	IPVS     Proxy = "ipvs"
	Iptables Proxy = "iptables"
	Nftables Proxy = "nftables"
)

// Proxies lists all programs, in the order in which they run.
func Proxies() []Proxy { return []Proxy{Ours, Floor, IPVS, Iptables, Nftables} }

// IsPeer reports whether the program is a mode of kube-proxy.
func (p Proxy) IsPeer() bool { return p != Ours && p != Floor }

// Title names the program for a reader.
func (p Proxy) Title() string {
	if p.IsPeer() {
		return "kube-proxy " + string(p)
	}
	return string(p)
}

// Row is a kind of measurement. Its values are seconds, unless it says otherwise.
type Row string

// The rows.
const (
	Cold      Row = "cold"
	Change    Row = "change"
	New       Row = "new"
	Burst     Row = "burst"
	Sustained Row = "sustained"
	Restart   Row = "restart"
	Cleanup   Row = "cleanup"
	// Memory is in bytes.
	Memory Row = "memory"
	// Idle is a share of one core.
	Idle Row = "idle"
	// Large is a change of one slice of a very large Service.
	Large Row = "large"
	// LargeWrites counts the kernel writes of such a change.
	LargeWrites Row = "large-writes"
	// Local is a new LoadBalancer Service with the Local policy. It also selects the two rows below it: the same
	// when DivertedFrontends more exist, and an endpoint change that is then written right behind such a Service.
	Local          Row = "local"
	LocalAmongMany Row = "local-among-many"
	BehindLocal    Row = "behind-local"
	// SlowPod selects the two rows below it: request times with one slow pod among fast ones.
	SlowPod       Row = "slow-pod"
	RequestMedian Row = "request-median"
	RequestTail   Row = "request-p99"
)

// These are the Size of the figures of scenarios that are measured alone.
const (
	LargeSize   = 0
	SlowPodSize = -1
)

// Figure is one cell of the table.
type Figure struct {
	Proxy Proxy `json:"proxy"`
	// Size is the number of Services.
	Size  int     `json:"size"`
	Row   Row     `json:"row"`
	Value float64 `json:"value"`
	// MoreThan says that time ran out, so that Value is a lower bound.
	MoreThan bool `json:"moreThan,omitempty"`
	// NotReached says that there is no Value: the program's time was up before.
	NotReached bool `json:"notReached,omitempty"`
	Samples    int  `json:"samples,omitempty"`
	// Noise is half the distance between the quartiles of the samples.
	Noise float64 `json:"noise,omitempty"`
}

// Results is one run.
type Results struct {
	// Setup describes the machine and the versions.
	Setup string `json:"setup"`
	// Settings are the BENCH_ variables that were set, as NAME=value.
	Settings       []string `json:"settings"`
	LargeEndpoints int      `json:"largeEndpoints"`
	Figures        []Figure `json:"figures"`
}

// Load reads results from a JSON file.
func Load(path string) (*Results, error) {
	content, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var r Results
	if err := json.Unmarshal(content, &r); err != nil {
		return nil, fmt.Errorf("reading %s: %w", path, err)
	}
	return &r, nil
}

// Put adds a figure, or replaces the one in its cell.
func (r *Results) Put(f Figure) {
	if old := r.Find(f.Proxy, f.Size, f.Row); old != nil {
		*old = f
	} else {
		r.Figures = append(r.Figures, f)
	}
}

// Find returns the figure in a cell, or nil.
func (r *Results) Find(proxy Proxy, size int, row Row) *Figure {
	for i := range r.Figures {
		if f := &r.Figures[i]; f.Proxy == proxy && f.Size == size && f.Row == row {
			return f
		}
	}
	return nil
}

// measured is Find, but nil for a figure without a value.
func (r *Results) measured(proxy Proxy, size int, row Row) *Figure {
	if f := r.Find(proxy, size, row); f != nil && !f.NotReached {
		return f
	}
	return nil
}

// sizes returns the Service counts in rising order.
func (r *Results) sizes() (sizes []int) {
	for _, f := range r.Figures {
		if f.Size > 0 {
			sizes = append(sizes, f.Size)
		}
	}
	slices.Sort(sizes)
	return slices.Compact(sizes)
}

// Quantile returns the least sample that a share q of the samples do not exceed.
func Quantile(samples []float64, q float64) float64 {
	sorted := slices.Sorted(slices.Values(samples))
	return sorted[max(0, int(math.Ceil(q*float64(len(sorted))))-1)]
}

// Median sums up one or more samples as a figure.
func Median(samples []float64) Figure {
	return Figure{
		Value: Quantile(samples, 0.5), Samples: len(samples),
		Noise: (Quantile(samples, 0.75) - Quantile(samples, 0.25)) / 2,
	}
}
