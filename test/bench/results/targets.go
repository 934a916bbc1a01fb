package results

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// verdict says whether a target holds.
type verdict string

const (
	met    verdict = "met"
	missed verdict = "**missed**"
	// undecided is for a target that holds by less than the noise, or a bound that lies on the wrong side to tell.
	undecided   verdict = "undecided"
	notMeasured verdict = "not measured"
)

// target asks that our figure be at most limit times a reference.
type target struct {
	row       Row
	text      string
	limit     float64
	reference reference
}

// reference finds what to compare with, and says what it is. The figure may be nil.
type reference func(r *Results, size int, row Row) (*Figure, string)

var targets = []target{
	{row: Change, text: "within 1.5× of our own at the smallest size", limit: 1.5, reference: ownSmallest},
	{row: Change, text: "within 2× of the floor", limit: 2, reference: figureOf(Floor)},
	{row: Change, text: "100× faster than the best mode", limit: 1.0 / 100, reference: bestMode},
	{row: New, text: "within 2× of our own at the smallest size", limit: 2, reference: ownSmallest},
	{row: Burst, text: "10× faster than the best mode", limit: 1.0 / 10, reference: bestMode},
	{row: Sustained, text: "within 3× of the floor", limit: 3, reference: figureOf(Floor)},
	{row: Cold, text: "within 2× of the floor", limit: 2, reference: figureOf(Floor)},
	{row: Cold, text: "3× faster than the best mode", limit: 1.0 / 3, reference: bestMode},
	{row: Restart, text: "no slower than a cold start", limit: 1, reference: ownCold},
	{row: Restart, text: "3× faster than the best mode", limit: 1.0 / 3, reference: bestMode},
	{row: Memory, text: "a third of the best mode's", limit: 1.0 / 3, reference: bestMode},
	{row: Idle, text: "0.5% of a core", limit: 1, reference: halfAPercent},
	{row: LargeWrites, text: "no rewrite: at most 1% of the endpoints", limit: 1.0 / 100, reference: largeEndpoints},
}

func figureOf(proxy Proxy) reference {
	return func(r *Results, size int, row Row) (*Figure, string) {
		return r.measured(proxy, size, row), proxy.Title()
	}
}

func ownSmallest(r *Results, size int, row Row) (*Figure, string) {
	smallest := r.sizes()[0]
	if smallest == size {
		return nil, ""
	}
	return r.measured(Ours, smallest, row), "at " + count(smallest)
}

func ownCold(r *Results, size int, _ Row) (*Figure, string) {
	return r.measured(Ours, size, Cold), "cold start"
}

func halfAPercent(*Results, int, Row) (*Figure, string) { return &Figure{Value: 0.005}, "fixed" }

func largeEndpoints(r *Results, _ int, _ Row) (*Figure, string) {
	return &Figure{Value: float64(r.LargeEndpoints)}, "endpoints"
}

// bestMode takes the least figure, even if that is a bound: the mode that ran
// out of time might have finished a moment later.
func bestMode(r *Results, size int, row Row) (best *Figure, name string) {
	var absent []string
	for _, peer := range slices.DeleteFunc(Proxies(), func(p Proxy) bool { return !p.IsPeer() }) {
		switch f := r.measured(peer, size, row); {
		case f == nil:
			absent = append(absent, string(peer))
		case best == nil || f.Value < best.Value:
			best, name = f, peer.Title()
		}
	}
	if len(absent) > 0 {
		name += "; no figure for " + strings.Join(absent, " or ")
	}
	return best, name
}

func (t target) judge(ours, other *Figure) verdict {
	if ours == nil || other == nil {
		return notMeasured
	}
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
func (f *Figure) noise() float64 { return cmp.Or(f.Noise, f.Value/5) }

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
