package display

import (
	"fmt"
	"io"
	"net/netip"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/inspect"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/plan"
)

var servicesHeading = heading("SERVICE FRONTEND +TYPE SCHEDULER ENDPOINT POD NODE +ZONE WEIGHT STATE ACTIVE +INACTIVE +REASON")

// Services prints the answer of "services" and of "plan".
func (p *Printer) Services(services []inspect.Service) error {
	return show(p, list[inspect.Service]{services}, func(page *page) { page.services(services) })
}

func (p *page) services(services []inspect.Service) {
	var rows []row
	var problems []inspect.Problem
	for _, s := range services {
		rows, problems = append(rows, p.serviceRows(s)...), append(problems, s.Problems...)
	}
	if len(rows) == 0 {
		p.line("No Services found.")
	} else {
		p.table("", servicesHeading, rows)
	}
	p.problems(problems)
}

// serviceRows has a row for each endpoint of each frontend. Excluded ones take -o wide.
func (p *page) serviceRows(s inspect.Service) (rows []row) {
	for _, f := range s.Frontends {
		start := plain(s.Namespace+"/"+s.Name, frontendText(f.Address, f.Protocol), string(f.Type), balancingText(f.Balancing))
		if f.Missing || !slices.ContainsFunc(f.Endpoints, func(e inspect.Endpoint) bool { return e.State.Serves() }) {
			state := cell{text: string(f.Fate), colour: red}
			if f.Missing {
				state.text = "missing"
			}
			rows = append(rows, slices.Concat(start, plain(orNone(""), "-", "-", "-", "-"), row{state}, plain("-", "-", "-")))
		}
		for _, e := range f.Endpoints {
			if e.State != inspect.Excluded || p.wide {
				active, inactive := connectionTexts(e)
				rows = append(rows, slices.Concat(start, endpointCells(e), row{weightCell(e), stateCell(e.State)}, plain(active, inactive, orNone(string(e.Reason)))))
			}
		}
	}
	return rows
}

func frontendText(address netip.AddrPort, protocol string) string {
	return fmt.Sprintf("%v/%s", address, protocol)
}

func balancingText(b inspect.Balancing) string {
	words := []string{b.Scheduler}
	if b.HashPort {
		words = append(words, "hash-port")
	}
	if b.AffinitySeconds > 0 {
		words = append(words, fmt.Sprintf("affinity=%ds", b.AffinitySeconds))
	}
	if b.MaxConnections > 0 {
		words = append(words, fmt.Sprintf("max=%d", b.MaxConnections))
	}
	return strings.Join(words, ",")
}

// endpointCells are its address, pod, node and zone.
func endpointCells(e inspect.Endpoint) row {
	address := e.Address.String()
	if e.Address.Port() == 0 {
		address = e.Address.Addr().String()
	}
	return plain(address, orNone(e.Pod), orNone(e.Node), orNone(e.Zone))
}

func weightCell(e inspect.Endpoint) cell { return cell{text: strconv.FormatUint(uint64(e.Weight), 10)} }

func stateCell(state inspect.State) cell {
	if state == inspect.Ready {
		return cell{text: string(state), colour: green}
	}
	return cell{text: string(state), colour: yellow}
}

func connectionTexts(e inspect.Endpoint) (active, inactive string) {
	if e.Connections == nil {
		return "-", "-"
	}
	return fmt.Sprint(e.Connections.Active), fmt.Sprint(e.Connections.Inactive)
}

// Watch prints what changes from one answer of "services" to the next.
type Watch struct {
	printer  *Printer
	previous []inspect.Service
	started  bool
	widths   []int
}

// NewWatch returns a watch that has printed nothing yet.
func (p *Printer) NewWatch() *Watch { return &Watch{printer: p} }

// Print prints the rows that are new, changed or gone. As JSON or YAML it prints
// each changed Service whole, and one that is gone with no frontends.
func (w *Watch) Print(services []inspect.Service) error {
	before := map[[2]string]inspect.Service{}
	for _, s := range w.previous {
		before[[2]string{s.Namespace, s.Name}] = s
	}
	type change struct{ from, to inspect.Service }
	var changes []change
	for _, s := range services {
		name := [2]string{s.Namespace, s.Name}
		if !reflect.DeepEqual(before[name], s) {
			changes = append(changes, change{before[name], s})
		}
		delete(before, name)
	}
	for _, s := range w.previous {
		if _, gone := before[[2]string{s.Namespace, s.Name}]; gone {
			changes = append(changes, change{s, inspect.Service{Namespace: s.Namespace, Name: s.Name, Frontends: []inspect.Frontend{}}})
		}
	}
	w.previous = services
	if !w.printer.IsTabular() {
		for _, c := range changes {
			if err := w.printDocument(c.to); err != nil {
				return err
			}
		}
		return nil
	}
	return show(w.printer, services, func(page *page) {
		var rows []row
		if !w.started {
			w.started, rows = true, []row{servicesHeading}
		}
		for _, c := range changes {
			rows = append(rows, page.changedRows(page.serviceRows(c.from), page.serviceRows(c.to))...)
		}
		page.widths = w.widths
		page.rows("", servicesHeading, rows)
		w.widths = page.widths
	})
}

func (w *Watch) printDocument(s inspect.Service) error {
	if w.printer.format == yamlText {
		if _, err := io.WriteString(w.printer.out, "---\n"); err != nil {
			return err
		}
	}
	return show(w.printer, s, nil)
}

func (p *page) changedRows(from, to []row) (rows []row) {
	column := func(title string) int {
		return slices.IndexFunc(servicesHeading, func(c cell) bool { return c.text == title })
	}
	frontend, endpoint, state := column("FRONTEND"), column("ENDPOINT"), column("STATE")
	key := func(r row) [2]string { return [2]string{r[frontend].text, r[endpoint].text} }
	before := map[[2]string]row{}
	for _, r := range from {
		before[key(r)] = r
	}
	for _, r := range to {
		old, changed := before[key(r)], false
		for i, title := range servicesHeading {
			changed = changed || old == nil || (p.wide || !title.wide) && old[i] != r[i]
		}
		if delete(before, key(r)); changed {
			rows = append(rows, r)
		}
	}
	for _, r := range from {
		if before[key(r)] != nil && r[endpoint].text != orNone("") || len(to) == 0 {
			r[state] = cell{text: "gone", colour: yellow}
			rows = append(rows, r)
		}
	}
	return rows
}

func fateCell(fate plan.Fate) cell {
	return cell{text: string(fate), colour: map[plan.Fate]colour{plan.Served: green, plan.Refused: red, plan.Dropped: red}[fate]}
}
