package display

import (
	"cmp"
	"fmt"
	"strconv"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/doctor"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/inspect"
)

// Status prints the answer of "status".
func (p *Printer) Status(s inspect.Status, now time.Time) error {
	return show(p, s, func(page *page) {
		api := cell{text: "followed", colour: green}
		switch {
		case s.APIError != "":
			api = cell{text: s.APIError, colour: red}
		case !s.Listed:
			api = cell{text: "waiting for the first lists, or for the Node's podCIDR", colour: yellow}
		}
		page.fields(
			plain("Node:", s.Node),
			plain("Version:", fmt.Sprintf("%s, started %s ago", s.Version, duration.HumanDuration(now.Sub(s.Started)))),
			row{{text: "Healthy:"}, yesOrNo(s.Healthy, "the sync loop is stuck, or changes have waited too long")},
			row{{text: "Current:"}, yesOrNo(s.Current, "see below")},
			row{{text: "API server:"}, api},
			plain("Services:", strconv.Itoa(s.Services)),
			plain("Pending:", fmt.Sprintf("%d changes to Services, %d to endpoints", s.Pending.Services, s.Pending.Endpoints)),
		)
		var families []row
		for _, f := range s.Families {
			synced := "never"
			if !f.LastSync.IsZero() {
				synced = duration.HumanDuration(now.Sub(f.LastSync)) + " ago"
			}
			families = append(families, append(plain(f.Family, f.Iptables, synced, strconv.Itoa(f.VirtualServers), strconv.Itoa(f.Draining)), problemCell(f.Error)))
		}
		page.line("")
		page.table("", heading("FAMILY IPTABLES LAST-SYNC VIRTUAL-SERVERS DRAINING ERROR"), families)
		page.problems(s.Problems)
	})
}

func yesOrNo(yes bool, otherwise string) cell {
	if yes {
		return cell{text: "yes", colour: green}
	}
	return cell{text: "no: " + otherwise, colour: red}
}

func problemCell(text string) cell {
	if text == "" {
		return cell{text: orNone(text)}
	}
	return cell{text: text, colour: red}
}

func (p *page) problems(problems []inspect.Problem) {
	if len(problems) == 0 {
		return
	}
	rows := make([]row, len(problems))
	for i, problem := range problems {
		rows[i] = row{{text: problem.Service}, problemCell(problem.Reason), {text: problem.Message}}
	}
	p.line("")
	p.table("", heading("SERVICE PROBLEM MESSAGE"), rows)
}

// Differences prints the answer of "diff".
func (p *Printer) Differences(differences []inspect.Difference) error {
	return show(p, list[inspect.Difference]{differences}, func(page *page) {
		if len(differences) == 0 {
			page.line("The kernel is as it should be.")
			return
		}
		rows := make([]row, len(differences))
		for i, d := range differences {
			rows[i] = row{{text: orNone(d.Service)}, {text: d.Family}, {text: d.Kind}, problemCell(d.State), {text: d.Object}}
		}
		page.table("", heading("SERVICE FAMILY +KIND STATE OBJECT"), rows)
	})
}

// Findings prints the answer of "doctor".
func (p *Printer) Findings(findings []doctor.Finding) error {
	colours := map[doctor.Result]colour{doctor.OK: green, doctor.Warning: yellow}
	return show(p, list[doctor.Finding]{findings}, func(page *page) {
		var rows []row
		for _, f := range findings {
			rows = append(rows, row{{text: f.Check}, {text: string(f.Result), colour: cmp.Or(colours[f.Result], red)}, {text: f.Detail}})
			if f.Remedy != "" {
				rows = append(rows, plain("", "", "remedy: "+f.Remedy))
			}
		}
		page.table("", heading("CHECK RESULT DETAIL"), rows)
	})
}
