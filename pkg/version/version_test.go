package version

import (
	"runtime"
	"runtime/debug"
	"strings"
	"testing"
)

func TestVersionSource(t *testing.T) {
	for _, tt := range []struct{ name, linked, module, want, major, minor string }{
		{"linker wins", "v1.2.3", "v0.9.0", "v1.2.3", "1", "2"},
		{"go install", "", "v0.9.0", "v0.9.0", "0", "9"},
		{"bare commit", "e79fd65", "", "e79fd65", "", ""},
		{"source tree", "", "(devel)", "devel", "", ""},
		{"nothing recorded", "", "", "devel", "", ""},
	} {
		t.Run(tt.name, func(t *testing.T) {
			got := describe(tt.linked, &debug.BuildInfo{Main: debug.Module{Version: tt.module}})
			if got.GitVersion != tt.want || got.Major != tt.major || got.Minor != tt.minor {
				t.Errorf("got %#v, want version %q, major %q, minor %q", got, tt.want, tt.major, tt.minor)
			}
		})
	}
}

func TestCommitDetails(t *testing.T) {
	for modified, state := range map[string]string{"true": "dirty", "false": "clean"} {
		got := describe("", &debug.BuildInfo{Settings: []debug.BuildSetting{
			{Key: "vcs.revision", Value: "e79fd65"},
			{Key: "vcs.time", Value: "2026-01-02T03:04:05Z"},
			{Key: "vcs.modified", Value: modified},
		}})
		if got.GitCommit != "e79fd65" || got.BuildDate != "2026-01-02T03:04:05Z" || got.GitTreeState != state {
			t.Errorf("modified=%s: got %#v", modified, got)
		}
	}
}

func TestText(t *testing.T) {
	version = "v1.2.3"
	t.Cleanup(func() { version = "" })
	if got := Text(false); got != "ipvs-proxy v1.2.3" {
		t.Errorf("Text(false) = %q", got)
	}
	raw := Text(true)
	for _, want := range []string{`version.Info{Major:"1", Minor:"2"`, `GitVersion:"v1.2.3"`, runtime.Version()} {
		if !strings.Contains(raw, want) {
			t.Errorf("Text(true) = %s, want it to hold %s", raw, want)
		}
	}
}
