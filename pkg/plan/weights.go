package plan

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/cluster/tracker"
)

// These bound the work for each endpoint.
const (
	maxWeight      = 1000
	maxWeightRules = 64
	maxWildcards   = 4
)

// weights is the value of the weights annotation.
type weights struct {
	rules []weightRule
	// otherwise is for an endpoint that matches no rule.
	otherwise uint16
}

type weightRule struct {
	field func(*tracker.Endpoint) string
	// parts are the pattern's text between its wildcards.
	parts  []string
	weight uint16
}

var (
	weightFields = map[string]func(*tracker.Endpoint) string{
		"zone": (*tracker.Endpoint).Zone, "node": (*tracker.Endpoint).Node, "pod": func(e *tracker.Endpoint) string { return e.Pod },
	}
	namePattern = regexp.MustCompile(`^[a-z0-9._*-]{1,253}$`)
)

func parseWeights(text string) (*weights, error) {
	w, hasDefault := &weights{otherwise: 1}, false
	for entry := range strings.SplitSeq(text, ",") {
		entry = strings.TrimSpace(entry)
		if entry == "" {
			continue
		}
		selector, number, _ := strings.Cut(entry, "=")
		kind, pattern, hasPattern := strings.Cut(selector, ":")
		kind, pattern = strings.TrimSpace(kind), strings.TrimSpace(pattern)
		weight, err := strconv.ParseUint(strings.TrimSpace(number), 10, 16)
		isDefault := kind == "default" && !hasPattern
		switch {
		case !isDefault && (weightFields[kind] == nil || !namePattern.MatchString(pattern)):
			return nil, fmt.Errorf("in %+.64q, use zone:NAME=N, node:NAME=N, pod:NAME=N or default=N, with commas between them and * as a wildcard", entry)
		case err != nil || weight > maxWeight:
			return nil, fmt.Errorf("in %+.64q, use a whole number from 0 to %d after the =", entry, maxWeight)
		case strings.Count(pattern, "*") > maxWildcards:
			return nil, fmt.Errorf("in %+.64q, use at most %d wildcards", entry, maxWildcards)
		case isDefault && hasDefault:
			return nil, fmt.Errorf("in %+.64q, use default only once", entry)
		case isDefault:
			w.otherwise, hasDefault = uint16(weight), true
		case len(w.rules) == maxWeightRules:
			return nil, fmt.Errorf("use at most %d entries", maxWeightRules)
		default:
			w.rules = append(w.rules, weightRule{weightFields[kind], strings.Split(pattern, "*"), uint16(weight)})
		}
	}
	return w, nil
}

// weightOf returns an endpoint's weight. Without weights, it is 1.
func (p *planner) weightOf(e *tracker.Endpoint) uint16 {
	if p.tuning.weights == nil {
		return 1
	}
	weight, known := p.weighed[e]
	if !known {
		if p.weighed == nil {
			p.weighed = map[*tracker.Endpoint]uint16{}
		}
		weight = p.tuning.weights.of(e)
		p.weighed[e] = weight
	}
	return weight
}

func (w *weights) of(e *tracker.Endpoint) uint16 {
	for _, rule := range w.rules {
		if name := rule.field(e); name != "" && matches(rule.parts, strings.ToLower(name)) {
			return rule.weight
		}
	}
	return w.otherwise
}

// matches never backtracks, so no pattern can make it slow.
func matches(parts []string, name string) bool {
	rest, found := strings.CutPrefix(name, parts[0])
	if len(parts) == 1 {
		return found && rest == ""
	}
	for _, part := range parts[1 : len(parts)-1] {
		if found {
			_, rest, found = strings.Cut(rest, part)
		}
	}
	return found && strings.HasSuffix(rest, parts[len(parts)-1])
}
