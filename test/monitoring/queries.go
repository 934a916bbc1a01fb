// Package monitoring reads the queries of the dashboard and the alerts in deploy/monitoring.
package monitoring

import (
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"sigs.k8s.io/yaml"
)

// Dir is where those files are, as seen from a package of tests.
const Dir = "../../deploy/monitoring"

var labelValues = regexp.MustCompile(`^label_values\((.*), (\w+)\)$`)

// Queries returns them all as PromQL.
func Queries() (queries []string, err error) {
	var files struct {
		Groups     []struct{ Rules []struct{ Expr string } }
		Panels     []struct{ Targets []struct{ Expr string } }
		Templating struct {
			List []struct{ Type, Query string }
		}
	}
	for _, name := range []string{"alerts.yaml", "dashboard.json"} {
		content, readErr := os.ReadFile(filepath.Join(Dir, name))
		err = errors.Join(err, readErr, yaml.Unmarshal(content, &files))
	}
	for _, group := range files.Groups {
		for _, rule := range group.Rules {
			queries = append(queries, rule.Expr)
		}
	}
	for _, panel := range files.Panels {
		for _, target := range panel.Targets {
			queries = append(queries, strings.ReplaceAll(target.Expr, "$__rate_interval", "5m"))
		}
	}
	for _, variable := range files.Templating.List {
		if variable.Type == "query" {
			queries = append(queries, labelValues.ReplaceAllString(variable.Query, "count by ($2) ($1)"))
		}
	}
	return queries, err
}
