//go:build promtool

package monitoring

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

func promtool(t *testing.T, args ...string) {
	t.Helper()
	if output, err := exec.Command("promtool", args...).CombinedOutput(); err != nil {
		t.Errorf("promtool %s: %v\n%s", strings.Join(args, " "), err, output)
	}
}

func TestAlertsFireWhenTheyShould(t *testing.T) {
	promtool(t, "check", "rules", filepath.Join(Dir, "alerts.yaml"))
	promtool(t, "test", "rules", "testdata/alerts_test.yaml")
}

func TestEveryQueryIsValid(t *testing.T) {
	queries, err := Queries()
	if err != nil || len(queries) < 20 {
		t.Fatalf("got %d queries, and %v", len(queries), err)
	}
	rules := "groups:\n- name: queries\n  rules:\n"
	for i, query := range queries {
		rules += fmt.Sprintf("  - record: query%d\n    expr: %q\n", i, query)
	}
	path := filepath.Join(t.TempDir(), "queries.yaml")
	if err := os.WriteFile(path, []byte(rules), 0o600); err != nil {
		t.Fatal(err)
	}
	promtool(t, "check", "rules", path)
}
