package xtables

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync"

	goiptables "github.com/coreos/go-iptables/iptables"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/internal/bounded"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/model"
)

// lockWaitSeconds bounds the wait for the legacy backend's lock. The loop waits with it, so it rather fails and tries again.
const lockWaitSeconds = 2

// startWaitSeconds is the same for the start, which has no retry.
const startWaitSeconds = 10

// mode is the kernel interface behind a program.
type mode uint8

const (
	modeNFT mode = iota
	modeLegacy
	// modeUnknown is a plain "iptables" without the two named programs beside it.
	modeUnknown
)

// backend is one set of iptables programs.
type backend struct {
	program string
	mode    mode
	family  model.Family
}

// errNotInstalled reports that no iptables program is on PATH.
var errNotInstalled = errors.New("iptables is not on PATH: install it, version 1.6.2 or later")

// findBackends returns the usable backends, the host's own first.
func findBackends(family model.Family) ([]backend, error) {
	var usable []backend
	scores := map[mode]int{}
	failure := errNotInstalled
	for _, b := range installedBackends(family) {
		score, err := bounded.Run(b.score)
		if err != nil {
			failure = fmt.Errorf("%s does not work (%s): the kernel needs its netfilter modules", b.program, strings.Join(strings.Fields(err.Error()), " "))
			continue
		}
		usable, scores[b.mode] = append(usable, b), score
	}
	if len(usable) == 0 {
		return nil, failure
	}
	slices.SortStableFunc(usable, func(a, b backend) int { return cmp.Compare(scores[b.mode], scores[a.mode]) })
	return usable, nil
}

func installedBackends(family model.Family) []backend {
	name := "iptables"
	if family == model.IPv6 {
		name = "ip6tables"
	}
	missing := func(b backend) bool {
		_, err := exec.LookPath(b.program)
		return err != nil
	}
	if named := slices.DeleteFunc([]backend{{name + "-nft", modeNFT, family}, {name + "-legacy", modeLegacy, family}}, missing); len(named) > 0 {
		return named
	}
	return slices.DeleteFunc([]backend{{name, modeUnknown, family}}, missing)
}

// The evidence that the host uses a backend, from none to the kubelet's word.
const (
	scoreEmpty = iota
	scoreHasTables
	scoreHasOurChains
	scoreKubeletHint
)

func (b backend) score() (int, error) {
	loaded := b.legacyTables()
	if b.mode == modeLegacy && !slices.Contains(loaded, Mangle) {
		// Asking would create the table, and make the nft programs warn about it ever after.
		return min(len(loaded), scoreHasTables), nil
	}
	protocol := goiptables.ProtocolIPv4
	if b.family == model.IPv6 {
		protocol = goiptables.ProtocolIPv6
	}
	tool, err := goiptables.New(goiptables.Path(b.program), goiptables.IPFamily(protocol), goiptables.Timeout(startWaitSeconds))
	if err != nil {
		return 0, err
	}
	if !tool.HasRandomFully() {
		return 0, errors.New("it is older than 1.6.2")
	}
	// The library's ListChains stops at a warning about another program's chain.
	text, err := bounded.Command(nil, b.program, "--wait", strconv.Itoa(startWaitSeconds), "-t", string(Mangle), "-S")
	if err != nil {
		return scoreWithoutListing(tool)
	}
	var chains []string
	for line := range strings.Lines(string(text)) {
		if name, isOwnChain := strings.CutPrefix(strings.TrimSpace(line), "-N "); isOwnChain {
			chains = append(chains, name)
		}
	}
	switch {
	case slices.ContainsFunc(chains, func(name string) bool { return slices.Contains(kubeletChains, name) }):
		return scoreKubeletHint, nil
	case slices.ContainsFunc(chains, func(name string) bool { return IsOurs(ChainID{Mangle, name}) }):
		return scoreHasOurChains, nil
	case b.mode == modeLegacy || len(chains) > 0:
		return scoreHasTables, nil
	}
	return scoreEmpty, nil
}

var kubeletChains = []string{"KUBE-IPTABLES-HINT", "KUBE-KUBELET-CANARY"}

// scoreWithoutListing is for a table with a rule that this iptables cannot print.
func scoreWithoutListing(tool *goiptables.IPTables) (int, error) {
	for _, name := range kubeletChains {
		if found, err := tool.ChainExists(string(Mangle), name); found || err != nil {
			return scoreKubeletHint, err
		}
	}
	// The library takes every failure for a missing chain, also that of a backend which does not work at all.
	_, err := tool.List(string(Mangle), "INPUT")
	return scoreHasTables, err
}

// legacyTables lists the legacy tables that exist in this network namespace.
func (b backend) legacyTables() []Table {
	path := "/proc/net/ip_tables_names"
	if b.family == model.IPv6 {
		path = "/proc/net/ip6_tables_names"
	}
	// The file is missing until the module is loaded.
	names, _ := os.ReadFile(path)
	var loaded []Table
	for name := range strings.FieldsSeq(string(names)) {
		loaded = append(loaded, Table(name))
	}
	return loaded
}

func (b backend) save() (*listing, error) {
	text, err := bounded.Command(nil, b.program+"-save")
	if err != nil {
		return nil, err
	}
	return parseListing(string(text)), nil
}

// saveIfUsed spares a process where a backend is known to be empty.
func (b backend) saveIfUsed() (*listing, error) {
	if b.mode == modeLegacy && len(b.legacyTables()) == 0 {
		return &listing{}, nil
	}
	return b.save()
}

// legacyWrites keeps one family from failing on the lock that the other holds.
var legacyWrites sync.Mutex

func (b backend) restore(script []byte) error {
	if b.mode == modeLegacy {
		legacyWrites.Lock()
		defer legacyWrites.Unlock()
	}
	_, err := bounded.Command(script, b.program+"-restore", "--noflush", "--wait="+strconv.Itoa(lockWaitSeconds))
	return err
}
