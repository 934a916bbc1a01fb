package results

import (
	"strings"
	"testing"

	"github.com/ipvs-proxy/ipvs-proxy/test/docs"
)

func TestDocsAreCurrent(t *testing.T) {
	published, err := Load("../results.json")
	if err != nil {
		t.Fatal(err)
	}
	chart, err := published.Chart()
	if err != nil {
		t.Fatal(err)
	}
	command := "```sh\nmake bench-changes " + strings.Join(published.Settings, " \\\n  ") + "\n```\n"
	docs.Verify(t, "../../../docs/performance.md", "command", command)
	docs.Verify(t, "../../../docs/performance.md", "tables", published.Table())
	docs.Verify(t, "../../../docs/change-time.svg", "chart", chart)
}
