package manifest

import (
	"fmt"
	"strings"
	"testing"
)

func jsonService(name string) string {
	return `{"apiVersion": "v1", "kind": "Service", "metadata": {"name": "` + name + `", "annotations": {"note": "a & *b"}}, "spec": {"ports": [{"port": 80}]}}`
}

func aliased(size, count int) string {
	return "apiVersion: v1\nkind: ConfigMap\na: &a " + strings.Repeat("x", size) + "\nb: [" + strings.Repeat("*a,", count) + "]\n"
}

func TestFilesThatAreRead(t *testing.T) {
	anchored := "apiVersion: v1\nkind: List\nitems:\n- &first {apiVersion: v1, kind: Service, metadata: {name: first}, spec: {ports: [{port: 80}]}}\n"
	for n := range 999 {
		anchored += fmt.Sprintf("- {<<: *first, metadata: {name: copy-%d}}\n", n)
	}
	for name, tt := range map[string]struct {
		content  string
		services int
	}{
		"anchors and merges":       {anchored, 1000},
		"JSON objects":             {jsonService("a") + jsonService("b") + "\n" + jsonService("c"), 3},
		"JSON between separators":  {jsonService("a") + "\n---\n" + jsonService("b") + "\n---\n" + jsonService("c"), 3},
		"JSON and a comment":       {jsonService("a") + " # note\n", 1},
		"YAML in braces":           {"{apiVersion: v1, kind: Service, metadata: {name: a}, spec: {ports: [{port: 80}]}}", 1},
		"a line of exactly 4 KiB":  {fmt.Sprintf("%4096s", jsonService("a")), 1},
		"aliases within the limit": {aliased(100_000, 10) + "---\n" + jsonService("a"), 1},
	} {
		objects := New()
		if err := objects.Read("f", strings.NewReader(tt.content)); err != nil || len(objects.Mistakes) > 0 || len(objects.services) != tt.services {
			t.Errorf("%s: got %d Services, %v and %v, want %d", name, len(objects.services), objects.Mistakes, err, tt.services)
		}
	}
}

func TestFilesThatAreRefused(t *testing.T) {
	const tooLarge = "line 4: aliases repeat too much: together they may add 32 MiB to a file"
	for name, tt := range map[string]struct{ content, want string }{
		"many aliases":             {aliased(100_000, 50_000), "f, document 1: " + tooLarge},
		"spread over documents":    {aliased(100_000, 10) + "---\n" + aliased(100_000, 330), "f, document 2: " + tooLarge},
		"straight after JSON":      {jsonService("a") + aliased(100_000, 50_000), "f, document 2: " + tooLarge},
		"a second object cut off":  {jsonService("a") + jsonService("b")[:30], "f, document 2: "},
		"a third object cut off":   {jsonService("a") + jsonService("b") + jsonService("c")[:30], "f, document 3: "},
		"an alias with no anchor":  {"a: &a 1\nb: *c\n", "f, document 1: yaml: "},
		"text after the end":       {"a: 1\n...\nb: 2\n", "f, document 1: more text follows its end"},
		"lone CR line ends":        {"a: 1\r---\rb: 2\r", "f: a line ends with a lone CR"},
		"text after the separator": {"a: 1\n--- b\n", "f, document 1: invalid Yaml document separator"},
	} {
		if err := New().Read("f", strings.NewReader(tt.content)); err == nil || !strings.HasPrefix(err.Error(), tt.want) {
			t.Errorf("%s: got %v, want an error that starts with %q", name, err, tt.want)
		}
	}
}
