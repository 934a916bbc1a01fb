package config

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unicode/utf16"

	"sigs.k8s.io/yaml"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/model"
)

func TestKubeadmFileHoweverSaved(t *testing.T) {
	data, err := os.ReadFile("testdata/kubeadm.yaml")
	must(t, err)
	compact, err := yaml.YAMLToJSON(data)
	must(t, err)
	var indented bytes.Buffer
	must(t, json.Indent(&indented, compact, "", "\t"))
	text := string(data)
	wide, err := binary.Append(nil, binary.LittleEndian, utf16.Encode([]rune("\ufeff"+text)))
	must(t, err)

	want := fileDefaults(t)
	want.API.Kubeconfig = "/var/lib/kube-proxy/kubeconfig.conf"
	want.PodDetectors[model.IPv4].CIDR = prefix("10.244.0.0/16")
	want.StrictARP = true

	for name, content := range map[string]string{
		"as written":            text,
		"CRLF":                  strings.ReplaceAll(text, "\n", "\r\n"),
		"byte-order mark":       "\ufeff" + text,
		"UTF-16":                string(wide),
		"no final newline":      strings.TrimSpace(text),
		"comments and markers":  "# Managed by hand.\n---\n" + strings.ReplaceAll(text, "\n", " # note\n") + "...\n",
		"a second document":     text + "---\nkind: Other\n",
		"yes and no":            strings.NewReplacer("true", "yes", "false", "no").Replace(text),
		"blank for null":        strings.ReplaceAll(text, " null", ""),
		"anchors":               strings.Replace(strings.ReplaceAll(text, ": 0s", ": *zero"), "*zero", "&zero 0s", 1),
		"of the largest size":   text + strings.Repeat("#", maxFileSize-len(text)),
		"JSON":                  string(compact),
		"JSON with tabs":        indented.String(),
		"JSON saved on Windows": "\ufeff" + strings.ReplaceAll(indented.String(), "\n", "\r\n"),
	} {
		t.Run(name, func(t *testing.T) {
			got, err := loadFile(t, content)
			must(t, err)
			expect(t, want, got)
			if len(got.notices) > 0 {
				t.Errorf("unexpected notices: %q", got.notices)
			}
		})
	}
}

func TestOtherFilesAreRefused(t *testing.T) {
	for name, content := range map[string]string{
		"empty":         "",
		"no kind":       "mode: ipvs\n",
		"no version":    "kind: KubeProxyConfiguration\n",
		"other version": strings.Replace(header, "v1alpha1", "v9", 1),
		"kubeconfig":    "apiVersion: v1\nkind: Config\n",
		"plain text":    "hello\n",
		"list":          "- mode: ipvs\n",
	} {
		t.Run(name, func(t *testing.T) {
			_, err := loadFile(t, content)
			expectError(t, err, `c.yaml: not a kube-proxy configuration; it needs "apiVersion: kubeproxy.config.k8s.io/v1alpha1"`)
		})
	}
}

func TestWrittenFileGivesTheSameSettings(t *testing.T) {
	for name, flags := range map[string]string{"defaults": "", "every flag": everyFlag} {
		t.Run(name, func(t *testing.T) {
			original, err := load(t, flags, "")
			must(t, err)
			path := filepath.Join(t.TempDir(), "written.yaml")
			must(t, original.WriteFile(path))

			reloaded, err := loadArgs(t, "--config="+path)
			must(t, err)
			expect(t, *original, reloaded)
			written, err := os.ReadFile(path)
			must(t, err)
			// To kube-proxy, an empty mode would mean iptables.
			if !strings.Contains(string(written), "\nmode: ipvs\n") || len(reloaded.notices) > 0 {
				t.Errorf("notices %q for:\n%s", reloaded.notices, written)
			}
			expectError(t, original.WriteFile(filepath.Dir(path)), "--write-config-to: open ")
		})
	}
}

func TestEffectiveIsACompleteCopy(t *testing.T) {
	config, err := load(t, "--hostname-override=NODE", "metricsBindAddress: 0.0.0.0")
	must(t, err)
	*config.Effective().OOMScoreAdj = 1
	got := config.Effective()
	if got.HostnameOverride != "node" || got.MetricsBindAddress != "0.0.0.0:10249" || *got.OOMScoreAdj != -999 {
		t.Errorf("got %+v", got)
	}
}
