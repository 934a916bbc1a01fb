package plan

import "slices"

// Exclusion is why an endpoint gets no new connections. It is a stable word, which commands print as JSON.
type Exclusion string

// The exclusions.
const (
	NotReady           Exclusion = "NotReady"
	Terminating        Exclusion = "Terminating"
	ZeroWeight         Exclusion = "ZeroWeight"
	OutsideLocalPolicy Exclusion = "LocalPolicy"
	LocalPreferred     Exclusion = "PreferLocal"
	HintedForOtherNode Exclusion = "NodeHint"
	HintedForOtherZone Exclusion = "ZoneHint"
	HintedElsewhere    Exclusion = "Hint"
	PastLimit          Exclusion = "Limit"
	PortMismatch       Exclusion = "PortMismatch"
)

// selection is a port's endpoints, narrowed step by step.
type selection struct {
	// chosen is in order of address.
	chosen []candidate
	// leftOut is kept only with reasons, which the sync does without.
	leftOut     []excluded
	withReasons bool
}

type excluded struct {
	candidate
	reason Exclusion
}

// keep returns a selection of those that pass a test.
func (s selection) keep(test func(candidate) bool, reason Exclusion) selection {
	if every(s.chosen, test) {
		return s
	}
	s.leftOut = slices.Clip(s.leftOut)
	s.chosen = slices.DeleteFunc(slices.Clone(s.chosen), func(c candidate) bool {
		passes := test(c)
		if !passes && s.withReasons {
			s.leftOut = append(s.leftOut, excluded{c, reason})
		}
		return !passes
	})
	return s
}

// prefer is keep, unless that leaves none.
func (s selection) prefer(test func(candidate) bool, reason Exclusion) selection {
	if slices.ContainsFunc(s.chosen, test) {
		return s.keep(test, reason)
	}
	return s
}

// usable keeps the ready endpoints, or failing that those that still serve while they terminate.
func (s selection) usable() selection {
	return s.keep(func(c candidate) bool { return c.Ready || c.Terminating }, NotReady).
		keep(func(c candidate) bool { return c.Ready || c.Serving }, Terminating).
		prefer(isReady, Terminating).
		prefer(func(c candidate) bool { return c.weight > 0 }, ZeroWeight)
}

func every(all []candidate, test func(candidate) bool) bool {
	return !slices.ContainsFunc(all, func(c candidate) bool { return !test(c) })
}
