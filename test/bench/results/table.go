package results

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

var rowOrder = []Row{
	Change, New, Burst, Sustained, Cold, Restart, Memory, Idle, Cleanup,
	Large, LargeWrites, RequestMedian, RequestTail,
}

// BurstSlices is the size of a burst, where there are that many Services.
const BurstSlices = 1000

func (row Row) title(size int) string {
	return map[Row]string{
		Change:        "One endpoint change",
		New:           "One new Service",
		Burst:         "A burst of " + count(min(size, BurstSlices)) + " changed slices",
		Sustained:     "50 changes a second, 99th percentile",
		Cold:          "Cold start",
		Restart:       "Restart",
		Memory:        "Peak resident memory",
		Idle:          "Idle CPU",
		Cleanup:       "`--cleanup`",
		Large:         "One changed slice",
		LargeWrites:   "Kernel writes for one changed slice",
		RequestMedian: "Request time, median",
		RequestTail:   "Request time, 99th percentile",
	}[row]
}

// Table returns the figures and targets as Markdown, the largest size first.
func (r *Results) Table() string {
	var out strings.Builder
	fmt.Fprintln(&out, r.Setup)
	sizes := r.sizes()
	slices.Reverse(sizes)
	for i, size := range sizes {
		fmt.Fprintf(&out, "\n### %s Services × 5 endpoints\n", count(size))
		r.writeFigures(&out, size)
		// The smaller sizes are only there to be compared with.
		if i == 0 {
			r.writeTargets(&out, size)
		}
	}
	if len(r.rowsAt(LargeSize)) > 0 {
		fmt.Fprintf(&out, "\n### Services of %s endpoints\n", count(r.LargeEndpoints))
		r.writeFigures(&out, LargeSize)
		r.writeTargets(&out, LargeSize)
	}
	if len(r.rowsAt(SlowPodSize)) > 0 {
		fmt.Fprint(&out, "\n### One slow pod among five, under `lc`\n")
		r.writeFigures(&out, SlowPodSize)
	}
	return out.String()
}

func (r *Results) rowsAt(size int) []Row {
	return slices.DeleteFunc(slices.Clone(rowOrder), func(row Row) bool {
		return !slices.ContainsFunc(r.Figures, func(f Figure) bool { return f.Size == size && f.Row == row })
	})
}

func (r *Results) writeFigures(out *strings.Builder, size int) {
	lines := [][]string{{"Measurement"}}
	for _, proxy := range r.proxiesAt(size) {
		lines[0] = append(lines[0], proxy.Title())
	}
	for _, row := range r.rowsAt(size) {
		cells := []string{row.title(size)}
		for _, proxy := range r.proxiesAt(size) {
			cells = append(cells, r.Find(proxy, size, row).String())
		}
		lines = append(lines, cells)
	}
	writeMarkdown(out, lines)
}

func (r *Results) writeTargets(out *strings.Builder, size int) {
	lines := [][]string{{"Measurement", "Target", "Against", "Ratio", "Verdict"}}
	for _, t := range targets {
		if r.Find(Ours, size, t.row) == nil {
			continue
		}
		ours := r.measured(Ours, size, t.row)
		other, name := t.reference(r, size, t.row)
		against, ratio := "–", "–"
		if other != nil {
			against = fmt.Sprintf("%s (%s)", other.amount(t.row), name)
		}
		if ours != nil && other != nil {
			ratio = t.ratio(ours, other)
		}
		lines = append(lines, []string{t.row.title(size), t.text, against, ratio, string(t.judge(ours, other))})
	}
	if len(lines) > 1 {
		writeMarkdown(out, lines)
	}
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
