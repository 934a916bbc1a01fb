package results

import (
	"cmp"
	"fmt"
	"slices"
)

// verdict says whether a target holds.
type verdict string

const (
	met    verdict = "met"
	missed verdict = "**missed**"
	// undecided is for a target that holds by less than the noise, or a bound that lies on the wrong side to tell.
	undecided verdict = "undecided"
)

// target asks that our figure be at most limit times a reference.
type target struct {
	row       Row
	text      string
	limit     float64
	reference reference
	// size is a number of Services, or else the target is for the largest.
	size int
}

// reference finds what to compare with, or nil.
type reference func(r *Results, size int, row Row) *Figure

var targets = []target{
	{row: Change, text: "1.5× ours at the smallest size", limit: 1.5, reference: ownSmallest},
	{row: Change, text: "1.55× the floor", limit: 1.55, reference: figureOf(Floor)},
	{row: Change, text: "100× below kube-proxy", limit: 1.0 / 100, reference: bestMode},
	{row: New, text: "2× ours at the smallest size", limit: 2, reference: ownSmallest},
	{row: Burst, text: "10× below kube-proxy", limit: 1.0 / 10, reference: bestMode},
	{row: Sustained, text: "3× the floor", limit: 3, reference: figureOf(Floor)},
	{row: Cold, text: "2× the floor", limit: 2, reference: figureOf(Floor)},
	{row: Cold, text: "3× below kube-proxy", limit: 1.0 / 3, reference: bestMode},
	{row: Cold, size: 2000, text: "2× the floor, plus ours at the smallest size", limit: 1, reference: startAndTwoFloors},
	{row: Restart, text: "the cold start", limit: 1, reference: own(Cold)},
	{row: Restart, text: "3× below kube-proxy", limit: 1.0 / 3, reference: bestMode},
	{row: Memory, size: 10_000, text: "92 MiB", limit: 1, reference: fixed(92 << 20)},
	{row: Memory, text: "3× below kube-proxy", limit: 1.0 / 3, reference: bestMode},
	{row: Idle, text: "0.5%", limit: 1, reference: fixed(0.005)},
	{row: LocalAmongMany, text: "1.5× the row above", limit: 1.5, reference: own(Local)},
	{row: LargeWrites, text: "100× below its endpoints", limit: 1.0 / 100, reference: largeEndpoints},
}

func (t target) appliesAt(r *Results, size int) bool {
	if t.size > 0 {
		return size == t.size
	}
	return size == LargeSize || size > 0 && size == slices.Max(r.sizes())
}

func figureOf(proxy Proxy) reference {
	return func(r *Results, size int, row Row) *Figure { return r.measured(proxy, size, row) }
}

func own(row Row) reference {
	return func(r *Results, size int, _ Row) *Figure { return r.measured(Ours, size, row) }
}

func fixed(value float64) reference {
	return func(*Results, int, Row) *Figure { return &Figure{Value: value} }
}

func ownSmallest(r *Results, size int, row Row) *Figure {
	if smallest := r.sizes()[0]; smallest != size {
		return r.measured(Ours, smallest, row)
	}
	return nil
}

func startAndTwoFloors(r *Results, size int, row Row) *Figure {
	start, floor := ownSmallest(r, size, row), r.measured(Floor, size, row)
	if start == nil || floor == nil {
		return nil
	}
	return &Figure{Value: start.Value + 2*floor.Value}
}

func largeEndpoints(r *Results, _ int, _ Row) *Figure {
	return &Figure{Value: float64(r.LargeEndpoints)}
}

// bestMode takes the least figure, even if that is a bound: the mode that ran
// out of time might have finished a moment later.
func bestMode(r *Results, size int, row Row) (best *Figure) {
	for _, peer := range slices.DeleteFunc(Proxies(), func(p Proxy) bool { return !p.IsPeer() }) {
		if f := r.measured(peer, size, row); f != nil && (best == nil || f.Value < best.Value) {
			best = f
		}
	}
	return best
}

func (t target) judge(ours, other *Figure) verdict {
	margin, noise := t.limit*other.Value-ours.Value, ours.noise()+t.limit*other.noise()
	switch {
	case margin > noise && !ours.MoreThan:
		return met
	case margin < 0 && !other.MoreThan:
		return missed
	}
	return undecided
}

// noise is the spread of the samples. A figure from a single one is trusted to within a fifth.
func (f *Figure) noise() float64 {
	if f.Row == Sustained {
		// One stall of the machine decides a 99th percentile, even the floor's.
		return f.Value * 3 / 4
	}
	return cmp.Or(f.Noise, f.Value/5)
}

// ratio compares two figures in the direction in which the target is worded.
func (t target) ratio(ours, other *Figure) string {
	over, under, unit := ours, other, "×"
	if t.limit < 1 {
		over, under, unit = other, ours, "× less"
	}
	if under.Value == 0 || over.MoreThan && under.MoreThan {
		return "–"
	}
	bound := ""
	if over.MoreThan {
		bound = "more than "
	} else if under.MoreThan {
		bound = "under "
	}
	return fmt.Sprint(bound, digits(over.Value/under.Value), unit)
}
