package config

import (
	"os"
	"strings"
	"testing"

	"github.com/spf13/pflag"
	"golang.org/x/text/encoding/unicode"
)

func loadEmbedded(t *testing.T, content string) (*Config, error) {
	t.Helper()
	t.Chdir(t.TempDir())
	must(t, os.WriteFile("c.yaml", []byte(content), 0o600))
	fs := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags := NewFlags(fs)
	must(t, fs.Parse([]string{"--config=c.yaml"}))
	return flags.LoadEmbedded()
}

func TestEmbeddedConfiguration(t *testing.T) {
	const plain = header + "ipvs: {scheduler: lc}\n"
	const second = "kind: ClusterConfiguration\n---\n" + plain
	configMap := "kind: ConfigMap\ndata:\n  config.conf: |\n    " + strings.ReplaceAll(plain, "\n", "\n    ")
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(second)
	must(t, err)
	for name, content := range map[string]string{
		"alone":                    plain,
		"on the separator's line":  "--- {" + strings.ReplaceAll(plain, "\n", ",") + "}",
		"a second document":        second,
		"in UTF-16":                wide,
		"after a broken document":  "a: [\n---\n" + plain,
		"a ConfigMap":              configMap,
		"a ConfigMap among others": "kind: DaemonSet\n---\n" + strings.ReplaceAll(configMap, "\n", "\r\n"),
	} {
		got, err := loadEmbedded(t, content)
		if err != nil || got.Scheduler != "lc" || len(got.Warnings()) > 0 {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
	}

	got, err := loadEmbedded(t, second+"---\n"+header)
	must(t, err)
	if got.Scheduler != "lc" || !strings.HasPrefix(strings.Join(got.Warnings(), "\n"), "c.yaml, document 3 is ignored") {
		t.Errorf("of two configurations, got %s and %q", got.Scheduler, got.Warnings())
	}
	_, err = loadEmbedded(t, "kind: ConfigMap\ndata: {a: b}\n")
	expectError(t, err, "c.yaml: no document or ConfigMap in it has")
	_, err = loadEmbedded(t, "kind: Other\n---\n"+header+"ipvs: [\n")
	expectError(t, err, "c.yaml, document 2: ")
	// The proxy itself reads what kube-proxy would.
	_, err = loadFile(t, second)
	expectError(t, err, "c.yaml: not a kube-proxy configuration")
}
