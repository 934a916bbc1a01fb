package metrics

import (
	"fmt"
	"strings"
	"testing"

	"github.com/ipvs-proxy/ipvs-proxy/test/docs"
)

func TestDocsAreCurrent(t *testing.T) {
	var always, optional strings.Builder
	always.WriteString("| Name | Type | Labels | Meaning |\n|---|---|---|---|\n")
	for _, d := range newSeries().definitions {
		labels := ""
		if len(d.labels) > 0 {
			labels = "`" + strings.Join(d.labels, "`, `") + "`"
		}
		fmt.Fprintf(&always, "| `%s` | %s | %s | %s |\n", d.name, d.kind, labels, d.help)
	}
	optional.WriteString("| Name | Type | Meaning |\n|---|---|---|\n")
	for _, d := range newTrafficCollector(nil).definitions {
		fmt.Fprintf(&optional, "| `%s` | %s | %s |\n", d.name, d.kind, d.help)
	}
	docs.Verify(t, "../../docs/metrics.md", "table", always.String())
	docs.Verify(t, "../../docs/metrics.md", "traffic table", optional.String())
}
