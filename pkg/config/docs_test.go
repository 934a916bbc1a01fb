package config

import (
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/spf13/pflag"
)

var update = flag.Bool("update", false, "rewrite the generated table in the docs")

func TestDocsAreCurrent(t *testing.T) {
	const path, begin, end = "../../docs/configuration.md", "<!-- begin generated table -->\n", "<!-- end generated table -->\n"
	page, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	head, rest, _ := strings.Cut(string(page), begin)
	table, tail, found := strings.Cut(rest, end)
	if !found {
		t.Fatalf("%s lacks the comments around its table", path)
	}
	want := flagTable()
	if *update {
		if err := os.WriteFile(path, []byte(head+begin+want+end+tail), 0o644); err != nil {
			t.Fatal(err)
		}
	} else if diff := cmp.Diff(want, table); diff != "" {
		t.Errorf("%s is stale; run: go test ./pkg/config -update\n%s", path, diff)
	}
}

func flagTable() string {
	code := func(text string) string {
		if text == "" || text == "[]" || text == "false" {
			return ""
		}
		return "`" + text + "`"
	}
	fs := pflag.NewFlagSet("", pflag.ContinueOnError)
	fields := NewFlags(fs).fields
	var table strings.Builder
	table.WriteString("| Flag | Field | Default | Meaning |\n|---|---|---|---|\n")
	fs.VisitAll(func(f *pflag.Flag) {
		fmt.Fprintf(&table, "| `--%s` | %s | %s | %s |\n", f.Name, code(fields[f.Name]), code(f.DefValue), f.Usage)
	})
	return table.String()
}
