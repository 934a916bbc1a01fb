package results

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

var rowOrder = []Row{
	Change, New, Burst, Sustained, Cold, Restart, Memory, Idle, Local, LocalAmongMany, BehindLocal, Cleanup,
	Large, LargeWrites, RequestMedian, RequestTail,
}

// BurstSlices is the size of a burst, where there are that many Services.
const BurstSlices = 1000

// DivertedFrontends are added for the rows LocalAmongMany and BehindLocal.
const DivertedFrontends = 8000

func (row Row) title(size int) string {
	return map[Row]string{
		Change:         "One endpoint change",
		New:            "One new Service",
		Burst:          "A burst of " + count(min(size, BurstSlices)) + " changed slices",
		Sustained:      "50 changes a second, 99th percentile",
		Cold:           "Cold start",
		Restart:        "Restart",
		Memory:         "Peak resident memory",
		Idle:           "Idle CPU",
		Local:          "A new Local LoadBalancer",
		LocalAmongMany: "The same, beside " + count(DivertedFrontends) + " more such frontends",
		BehindLocal:    "An endpoint change right behind it",
		Cleanup:        "`--cleanup`",
		Large:          "One changed slice of a very large Service",
		LargeWrites:    "Kernel writes for it",
		RequestMedian:  "A request under `lc`, with one slow pod: median",
		RequestTail:    "The same, 99th percentile",
	}[row]
}

// Table returns the figures and the verdicts on their targets as Markdown, the largest size first.
func (r *Results) Table() string {
	sizes := r.sizes()
	slices.Reverse(sizes)
	proxies := slices.DeleteFunc(Proxies(), func(p Proxy) bool {
		return !slices.ContainsFunc(r.Figures, func(f Figure) bool { return f.Proxy == p })
	})
	header := []string{"Measurement", "Services"}
	for _, proxy := range proxies {
		header = append(header, proxy.Title())
	}
	lines := [][]string{append(header, "Targets")}
	for _, size := range append(sizes, LargeSize, SlowPodSize) {
		for _, row := range r.rowsAt(size) {
			cells := []string{row.title(size), "–"}
			if size > 0 {
				cells[1] = count(size)
			}
			for _, proxy := range proxies {
				cells = append(cells, r.Find(proxy, size, row).String())
			}
			lines = append(lines, append(cells, r.verdicts(size, row)))
		}
	}
	var out strings.Builder
	fmt.Fprintln(&out, r.Setup)
	writeMarkdown(&out, lines)
	return out.String()
}

func (r *Results) rowsAt(size int) []Row {
	return slices.DeleteFunc(slices.Clone(rowOrder), func(row Row) bool {
		return !slices.ContainsFunc(r.Figures, func(f Figure) bool { return f.Size == size && f.Row == row })
	})
}

// verdicts leaves out the targets for which the run has nothing to compare.
func (r *Results) verdicts(size int, row Row) string {
	var all []string
	for _, t := range targets {
		if t.row != row || !t.appliesAt(r, size) {
			continue
		}
		if ours, other := r.measured(Ours, size, row), t.reference(r, size, row); ours != nil && other != nil {
			all = append(all, fmt.Sprintf("%s: %s (%s)", t.text, t.judge(ours, other), t.ratio(ours, other)))
		}
	}
	return strings.Join(all, "<br>")
}

func writeMarkdown(out *strings.Builder, lines [][]string) {
	fmt.Fprintln(out)
	for i, cells := range lines {
		fmt.Fprintf(out, "| %s |\n", strings.Join(cells, " | "))
		if i == 0 {
			fmt.Fprintf(out, "|%s\n", strings.Repeat("---|", len(cells)))
		}
	}
}

// String returns the figure as the table shows it. It may be nil.
func (f *Figure) String() string {
	switch {
	case f == nil:
		return "–"
	case f.NotReached:
		return "not reached"
	case f.Samples > 0:
		return fmt.Sprintf("%s (n=%d)", f.amount(f.Row), f.Samples)
	}
	return f.amount(f.Row)
}

func (f *Figure) amount(row Row) (text string) {
	switch row {
	case Memory:
		text = digits(f.Value/(1<<20)) + " MiB"
	case Idle:
		text = digits(100*f.Value) + "%"
	case LargeWrites:
		text = count(int(f.Value))
	default:
		text = seconds(f.Value)
	}
	if f.MoreThan {
		return "more than " + text
	}
	return text
}

func seconds(s float64) string {
	switch {
	case s >= 1:
		return digits(s) + " s"
	case s >= 1e-3:
		return digits(s*1e3) + " ms"
	}
	return digits(s*1e6) + " µs"
}

// digits rounds to about three digits, but never within the whole part.
func digits(v float64) string {
	if v >= 99.95 {
		return count(int(v + 0.5))
	}
	return strconv.FormatFloat(v, 'g', 3, 64)
}

func count(n int) string {
	if n < 1000 {
		return strconv.Itoa(n)
	}
	return fmt.Sprintf("%s,%03d", count(n/1000), n%1000)
}
