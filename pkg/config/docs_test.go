package config

import (
	"fmt"
	"strings"
	"testing"

	"github.com/spf13/pflag"

	"github.com/ipvs-proxy/ipvs-proxy/test/docs"
)

func TestDocsAreCurrent(t *testing.T) {
	docs.Verify(t, "../../docs/configuration.md", "table", flagTable())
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
