// Package version says which build of ipvs-proxy is running.
package version

import (
	"fmt"
	"runtime"
	"runtime/debug"
	"strings"

	apiversion "k8s.io/apimachinery/pkg/version"
)

// version is set in release builds, by the linker's -X flag.
var version string

// String returns the version: the one given to the linker, or else the one
// that the go command recorded, or else "devel".
func String() string { return Info().GitVersion }

// Info describes the build in the form that Kubernetes components use.
func Info() apiversion.Info {
	build, ok := debug.ReadBuildInfo()
	if !ok {
		build = &debug.BuildInfo{}
	}
	return describe(version, build)
}

// Text returns what --version prints, or with raw what --version=raw prints,
// without a final newline.
func Text(raw bool) string {
	if raw {
		return fmt.Sprintf("%#v", Info())
	}
	return "ipvs-proxy " + String()
}

func describe(linked string, build *debug.BuildInfo) apiversion.Info {
	info := apiversion.Info{
		GitVersion: linked,
		GoVersion:  runtime.Version(),
		Compiler:   runtime.Compiler,
		Platform:   runtime.GOOS + "/" + runtime.GOARCH,
	}
	if info.GitVersion == "" {
		info.GitVersion = build.Main.Version
	}
	if info.GitVersion == "" || info.GitVersion == "(devel)" {
		info.GitVersion = "devel"
	}
	if parts := strings.SplitN(strings.TrimPrefix(info.GitVersion, "v"), ".", 3); len(parts) == 3 {
		info.Major, info.Minor = parts[0], parts[1]
	}
	for _, setting := range build.Settings {
		switch setting.Key {
		case "vcs.revision":
			info.GitCommit = setting.Value
		case "vcs.time":
			// The commit's time, so that builds are reproducible.
			info.BuildDate = setting.Value
		case "vcs.modified":
			info.GitTreeState = "clean"
			if setting.Value == "true" {
				info.GitTreeState = "dirty"
			}
		}
	}
	return info
}
