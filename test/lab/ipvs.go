//go:build lab

package lab

import (
	"fmt"
	"maps"
	"net/netip"
	"os"
	"path/filepath"
	"slices"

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

// VirtualServers reads the node's IPVS table. Firewall-mark servers are left out.
func (n *Node) VirtualServers(t T) map[Frontend]VirtualServer {
	t.Helper()
	// A listing skips entries when any namespace's table changes meanwhile, so two must agree.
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
	return n.readIPVS(t, unix.NLM_F_DUMP, nil)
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
