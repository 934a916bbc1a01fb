package results

import (
	"errors"
	"fmt"
	"math"
	"strings"
)

// The chart's size, and the edges of its plot.
const (
	chartWidth, chartHeight = 760, 420
	plotLeft, plotRight     = 70.0, 560.0
	plotTop, plotBottom     = 50.0, 360.0
)

// colours stay distinct for readers with a colour vision deficiency.
var colours = map[Proxy]string{Ours: "#0072b2", Floor: "#777777", IPVS: "#d55e00", Iptables: "#cc79a7", Nftables: "#009e73"}

// axis maps powers of ten, from low to high, to positions.
type axis struct{ low, high, from, to float64 }

func (a axis) at(value float64) float64 {
	return a.from + (math.Log10(value)-a.low)/(a.high-a.low)*(a.to-a.from)
}

// Chart draws the time of one change against the number of Services, as SVG.
func (r *Results) Chart() (string, error) {
	least, most := math.Inf(1), 0.0
	for _, f := range r.Figures {
		if f.Row == Change && !f.NotReached {
			least, most = min(least, f.Value), max(most, f.Value)
		}
	}
	if most == 0 {
		return "", errors.New("the results hold no change time: run the benchmark with the row 'change'")
	}
	sizes := r.sizes()
	x := axis{math.Log10(float64(sizes[0])) - 0.1, math.Log10(float64(sizes[len(sizes)-1])) + 0.1, plotLeft, plotRight}
	y := axis{math.Floor(math.Log10(least)), math.Floor(math.Log10(most)) + 1, plotBottom, plotTop}

	var out strings.Builder
	fmt.Fprintf(&out, `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %d %d" font-family="sans-serif" font-size="13">`+"\n", chartWidth, chartHeight)
	fmt.Fprintln(&out, `<rect width="100%" height="100%" fill="white"/>`)
	label(&out, plotLeft, 28, "start", "One endpoint change, from the API write to the first packet")
	label(&out, (plotLeft+plotRight)/2, plotBottom+44, "middle", "Services (both axes are logarithmic)")
	for power := y.low; power <= y.high; power++ {
		value := math.Pow10(int(power))
		gridLine(&out, plotLeft, y.at(value), plotRight, y.at(value))
		label(&out, plotLeft-8, y.at(value)+4, "end", seconds(value))
	}
	for _, size := range sizes {
		at := x.at(float64(size))
		gridLine(&out, at, plotTop, at, plotBottom)
		label(&out, at, plotBottom+20, "middle", count(size))
	}
	legend := plotTop + 10
	for _, proxy := range Proxies() {
		r.drawSeries(&out, proxy, x, y)
		marker(&out, plotRight+24, legend-4, colours[proxy], false)
		label(&out, plotRight+36, legend, "start", proxy.Title())
		legend += 22
	}
	marker(&out, plotRight+24, legend+6, "black", true)
	label(&out, plotRight+36, legend+10, "start", "more than this")
	label(&out, plotRight+20, legend+32, "start", "no point: not reached")
	fmt.Fprintln(&out, "</svg>")
	return out.String(), nil
}

func (r *Results) drawSeries(out *strings.Builder, proxy Proxy, x, y axis) {
	var points []string
	var markers strings.Builder
	for _, size := range r.sizes() {
		if f := r.measured(proxy, size, Change); f != nil {
			left, top := x.at(float64(size)), y.at(f.Value)
			points = append(points, fmt.Sprintf("%.1f,%.1f", left, top))
			marker(&markers, left, top, colours[proxy], f.MoreThan)
		}
	}
	fmt.Fprintf(out, `<polyline points="%s" fill="none" stroke="%s" stroke-width="2"/>`+"\n%s", strings.Join(points, " "), colours[proxy], &markers)
}

func marker(out *strings.Builder, x, y float64, colour string, hollow bool) {
	fill := colour
	if hollow {
		fill = "white"
	}
	fmt.Fprintf(out, `<circle cx="%.1f" cy="%.1f" r="4" fill="%s" stroke="%s" stroke-width="2"/>`+"\n", x, y, fill, colour)
}

func gridLine(out *strings.Builder, x1, y1, x2, y2 float64) {
	fmt.Fprintf(out, `<line x1="%.1f" y1="%.1f" x2="%.1f" y2="%.1f" stroke="#dddddd"/>`+"\n", x1, y1, x2, y2)
}

func label(out *strings.Builder, x, y float64, anchor, text string) {
	fmt.Fprintf(out, `<text x="%.1f" y="%.1f" text-anchor="%s">%s</text>`+"\n", x, y, anchor, text)
}
