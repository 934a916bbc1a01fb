// Package settings reads the benchmark's BENCH_ variables, which test/bench.mk describes.
package settings

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/test/bench/results"
	"github.com/ipvs-proxy/ipvs-proxy/test/bench/workload"
)

// Settings shapes a run.
type Settings struct {
	// Given lists the variables that were set, as NAME=value.
	Given []string
	// Sizes are Service counts, in rising order.
	Sizes   []int
	Proxies []results.Proxy
	// Rows are measured at the largest size, and SmallRows at the others.
	Rows, SmallRows []results.Row
	// PeerRows are those of either that kube-proxy is measured in too.
	PeerRows []results.Row
	// StartLimit bounds a cold start, WaitLimit any other wait, and Budget all
	// that one program does at one size.
	StartLimit, WaitLimit, Budget Limit
	// Total bounds the run.
	Total time.Duration
	// Window is the length of the idle and the sustained phase.
	Window         time.Duration
	LargeEndpoints int
	Profile        bool
	// Results is the JSON file, and Out the folder for logs and profiles.
	Results, Out string
}

var (
	rows = []results.Row{
		results.Cold, results.Change, results.New, results.Burst, results.Sustained, results.Restart,
		results.Memory, results.Idle, results.Local, results.Cleanup, results.Large, results.SlowPod,
	}
	smallRows = rows[:3]
)

// Parse reads the settings from an environment, as os.Environ returns it.
func Parse(environment []string) (Settings, error) {
	s := Settings{
		Sizes: []int{100, 2000}, Proxies: results.Proxies(), Rows: rows, SmallRows: smallRows, PeerRows: rows,
		StartLimit: Limit{{Time: 90 * time.Second}, {Size: new(results.LargeSize), Time: 20 * time.Second}},
		WaitLimit:  Limit{{Time: 90 * time.Second}},
		Budget:     Limit{{Time: 90 * time.Second}, {Size: new(100), Time: 45 * time.Second}},
		Total:      time.Hour, Window: 30 * time.Second, LargeEndpoints: 5000,
		Results: "bin/bench/results.json", Out: "bin/bench",
	}
	for _, variable := range slices.Sorted(slices.Values(environment)) {
		name, value, _ := strings.Cut(variable, "=")
		if !strings.HasPrefix(name, "BENCH_") || value == "" {
			continue
		}
		if err := s.set(name, value); err != nil {
			return Settings{}, fmt.Errorf("%s: %w", variable, err)
		}
		s.Given = append(s.Given, variable)
	}
	return s, nil
}

func (s *Settings) set(name, value string) (err error) {
	switch name {
	case "BENCH_SIZES":
		s.Sizes, err = list(value, parseSize)
		slices.Sort(s.Sizes)
		s.Sizes = slices.Compact(s.Sizes)
	case "BENCH_PROXIES":
		s.Proxies, err = list(value, parseProxy)
	case "BENCH_ROWS":
		s.Rows, err = list(value, oneOf(rows))
	case "BENCH_SMALL_ROWS":
		s.SmallRows, err = list(value, oneOf(rows))
	case "BENCH_PEER_ROWS":
		s.PeerRows, err = list(value, oneOf(rows))
	case "BENCH_START_LIMIT":
		err = s.StartLimit.extend(value)
	case "BENCH_WAIT_LIMIT":
		err = s.WaitLimit.extend(value)
	case "BENCH_BUDGET":
		err = s.Budget.extend(value)
	case "BENCH_TOTAL":
		s.Total, err = parseTime(value, time.Second)
	case "BENCH_WINDOW":
		s.Window, err = parseTime(value, time.Second)
	case "BENCH_LARGE_ENDPOINTS":
		s.LargeEndpoints, err = parseSize(value)
	case "BENCH_PROFILE":
		s.Profile, err = strconv.ParseBool(value)
	case "BENCH_RESULTS":
		s.Results = value
	case "BENCH_OUT":
		s.Out = value
	default:
		err = errors.New("no such variable; test/bench.mk lists them")
	}
	return err
}

// RowsAt returns the rows to measure at a size.
func (s *Settings) RowsAt(size int) []results.Row {
	selected := s.Rows
	if size == results.LargeSize {
		return []results.Row{results.Large}
	} else if size != slices.Max(s.Sizes) {
		selected = s.SmallRows
	}
	return slices.DeleteFunc(slices.Clone(selected), func(row results.Row) bool {
		return row == results.Large || row == results.SlowPod || !slices.Contains(s.Rows, row)
	})
}

// Limit is a time limit that depends on the program and the size. The last
// entry that applies wins.
type Limit []LimitEntry

// LimitEntry applies to one program, or to all peers, at one size or at all.
type LimitEntry struct {
	Proxy results.Proxy
	Size  *int
	Time  time.Duration
}

// ownLimit is for us and the floor. It is only there to end a run that hangs.
const ownLimit = 10 * time.Minute

// For returns the limit of a program at a size.
func (l Limit) For(proxy results.Proxy, size int) time.Duration {
	for _, e := range slices.Backward(l) {
		if (e.Proxy == proxy || e.Proxy == "" && proxy.IsPeer()) && (e.Size == nil || *e.Size == size) {
			return e.Time
		}
	}
	return ownLimit
}

// extend adds entries of the form [[PROXY][@SIZE]=]TIME.
func (l *Limit) extend(text string) error {
	entries, err := list(text, func(word string) (e LimitEntry, err error) {
		scope, limit, scoped := strings.Cut(word, "=")
		if !scoped {
			scope, limit = "", word
		}
		var proxyErr, sizeErr error
		proxy, size, sized := strings.Cut(scope, "@")
		if proxy != "" {
			e.Proxy, proxyErr = parseProxy(proxy)
		}
		if sized {
			if e.Size = new(results.LargeSize); size != "large" {
				*e.Size, sizeErr = parseSize(size)
			}
		}
		e.Time, err = parseTime(limit, 0)
		return e, cmp.Or(proxyErr, sizeErr, err)
	})
	*l = append(*l, entries...)
	return err
}

func list[T any](text string, parse func(string) (T, error)) (values []T, err error) {
	for word := range strings.SplitSeq(text, ",") {
		value, err := parse(strings.TrimSpace(word))
		if err != nil {
			return nil, err
		}
		values = append(values, value)
	}
	return values, nil
}

func oneOf[T ~string](choices []T) func(string) (T, error) {
	return func(word string) (T, error) {
		if !slices.Contains(choices, T(word)) {
			return "", fmt.Errorf("%q is none of %v", word, choices)
		}
		return T(word), nil
	}
}

// parseProxy also takes the names that LAB_PROXY uses.
func parseProxy(word string) (results.Proxy, error) {
	return oneOf(results.Proxies())(strings.TrimPrefix(word, "kube-proxy-"))
}

func parseSize(word string) (int, error) {
	const least = 10
	size, err := strconv.Atoi(word)
	if err != nil || size < least || size > workload.MaxSize {
		return 0, fmt.Errorf("%q is no number from %d to %d", word, least, workload.MaxSize)
	}
	return size, nil
}

func parseTime(word string, least time.Duration) (time.Duration, error) {
	d, err := time.ParseDuration(word)
	if err != nil || d < least {
		return 0, fmt.Errorf("%q is no time of %v or more, such as 90s", word, least)
	}
	return d, nil
}
