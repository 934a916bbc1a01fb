// Package kmod finds out whether the kernel can have a module, without loading it.
package kmod

import (
	"errors"
	"os"
	"os/exec"
	"regexp"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/internal/bounded"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/kernel/sysctl"
)

// State says whether a module can be used.
type State uint8

// The states.
const (
	// Available is loaded, built in, or on the disk.
	Available State = iota
	Missing
	// Banned has an "install" line that runs something else in its place.
	Banned
	// Unknown is not loaded, and there is nowhere to look for it.
	Unknown
)

// ban matches the two programs that hardening guides have modprobe run.
var ban = regexp.MustCompile(`(?m)^install \S*\b(true|false)\b`)

// Find looks for a module.
func Find(name string) State {
	if _, err := os.Stat("/sys/module/" + name); err == nil {
		return Available
	}
	steps, err := bounded.Command(nil, "modprobe", "--show-depends", name)
	_, indexErr := os.Stat("/lib/modules/" + sysctl.KernelRelease() + "/modules.dep")
	switch {
	case ban.Match(steps):
		return Banned
	case err == nil:
		return Available
	case indexErr != nil || errors.Is(err, exec.ErrNotFound):
		return Unknown
	}
	return Missing
}
