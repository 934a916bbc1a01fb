//go:build lab

package lab

import (
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// VirtualServer is an entry of a node's IPVS table.
type VirtualServer struct {
	Scheduler   string
	RealServers map[netip.AddrPort]RealServer
}

// RealServer is a destination of a VirtualServer.
type RealServer struct {
	Weight, ActiveConnections int
}

// VirtualServers reads the node's IPVS table from /proc, and so shares no code
// with the daemon. Firewall-mark servers are left out.
func (n *Node) VirtualServers(t T) map[Frontend]VirtualServer {
	t.Helper()
	// The kernel lists a page at a time, and skips entries when others go
	// meanwhile. Two listings that agree have skipped none.
	table := n.listVirtualServers(t)
	Eventually(t, func() error {
		previous := table
		table = n.listVirtualServers(t)
		if !maps.EqualFunc(previous, table, func(a, b VirtualServer) bool { return len(a.RealServers) == len(b.RealServers) }) {
			return fmt.Errorf("the IPVS table of %s keeps changing", n)
		}
		return nil
	})
	return table
}

func (n *Node) listVirtualServers(t T) map[Frontend]VirtualServer {
	t.Helper()
	var content []byte
	err := n.Do(func() (err error) {
		content, err = os.ReadFile("/proc/thread-self/net/ip_vs")
		return err
	})
	if !errors.Is(err, fs.ErrNotExist) {
		must(t, err, "reading the IPVS table")
	}

	table := map[Frontend]VirtualServer{}
	var current VirtualServer
	for line := range strings.Lines(string(content)) {
		fields := strings.Fields(line)
		at, ok := parseProcAddr(fields[1])
		switch {
		case !ok:
			current = VirtualServer{}
		case fields[0] != "->":
			current = VirtualServer{fields[2], map[netip.AddrPort]RealServer{}}
			table[Frontend{at, Protocol(fields[0])}] = current
		case current.RealServers != nil:
			var server RealServer
			_, err := fmt.Sscan(fields[3]+" "+fields[4], &server.Weight, &server.ActiveConnections)
			must(t, err, "reading a real server")
			current.RealServers[at] = server
		}
	}
	return table
}

// parseProcAddr reads 0A600001:0050 or [fd00:0096:...:0001]:0050.
func parseProcAddr(text string) (netip.AddrPort, bool) {
	digits := strings.NewReplacer("[", "", "]", "", ":", "").Replace(text)
	raw, err := hex.DecodeString(digits)
	if err != nil || len(raw) < 2 {
		return netip.AddrPort{}, false
	}
	addr, ok := netip.AddrFromSlice(raw[:len(raw)-2])
	return netip.AddrPortFrom(addr, binary.BigEndian.Uint16(raw[len(raw)-2:])), ok
}

// RemoveIPVS leaves the guest's kernel without IPVS until the test ends. It
// ends the shared cluster, which is built again when next asked for, so the
// test must not be parallel.
func RemoveIPVS(t T) {
	t.Helper()
	endShared()
	const ban = "/run/modprobe.d/no-ipvs.conf"
	must(t, os.MkdirAll(filepath.Dir(ban), 0o755), "banning IPVS")
	must(t, os.WriteFile(ban, []byte("install ip_vs /bin/false\n"), 0o600), "banning IPVS")
	t.Cleanup(func() { must(t, os.Remove(ban), "allowing IPVS again") })

	// A module stays in use until the kernel has freed the old namespaces.
	Eventually(t, func() error {
		modules, err := filepath.Glob("/sys/module/ip_vs*")
		if _, statErr := os.Stat("/sys/module/xt_ipvs"); statErr == nil {
			modules = append(modules, "xt_ipvs")
		}
		for _, module := range slices.Backward(modules) {
			if err == nil {
				err = unix.DeleteModule(filepath.Base(module), unix.O_NONBLOCK)
			}
			if err != nil {
				return fmt.Errorf("unloading %s: %w", module, err)
			}
		}
		return err
	})
}
