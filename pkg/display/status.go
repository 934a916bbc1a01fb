package display

import (
	"fmt"
	"strconv"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"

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
		rows[i] = row{{text: problem.Service}, problemCell(string(problem.Reason)), {text: problem.Message}}
	}
	p.line("")
	p.table("", heading("SERVICE PROBLEM MESSAGE"), rows)
}
