package metrics

import (
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

var update = flag.Bool("update", false, "rewrite the generated table in the docs")

func TestDocsAreCurrent(t *testing.T) {
	const path, begin, end = "../../docs/metrics.md", "<!-- begin generated table -->\n", "<!-- end generated table -->\n"
	page, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	head, rest, _ := strings.Cut(string(page), begin)
	table, tail, found := strings.Cut(rest, end)
	if !found {
		t.Fatalf("%s lacks the comments around its table", path)
	}
	want := metricTable()
	if *update {
		if err := os.WriteFile(path, []byte(head+begin+want+end+tail), 0o644); err != nil {
			t.Fatal(err)
		}
	} else if diff := cmp.Diff(want, table); diff != "" {
		t.Errorf("%s is stale; run: go test ./pkg/metrics -update\n%s", path, diff)
	}
}

func metricTable() string {
	var table strings.Builder
	table.WriteString("| Name | Type | Labels | Meaning |\n|---|---|---|---|\n")
	for _, d := range newSeries().definitions {
		labels := ""
		if len(d.labels) > 0 {
			labels = "`" + strings.Join(d.labels, "`, `") + "`"
		}
		fmt.Fprintf(&table, "| `%s` | %s | %s | %s |\n", d.name, d.kind, labels, d.help)
	}
	return table.String()
}
