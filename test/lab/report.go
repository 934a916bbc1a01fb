//go:build lab

package lab

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
)

// How much of a report goes to the test's output. The file has all of it.
const (
	logLinesShown   = 30
	stateLinesShown = 60
)

// watched holds, for each top-level test, the nodes to report on if it fails.
var watched = struct {
	sync.Mutex
	nodes map[string][]*Node
}{nodes: map[string][]*Node{}}

func topLevelName(t T) string {
	name, _, _ := strings.Cut(t.Name(), "/")
	return name
}

func reportOnFailure(t T, nodes ...*Node) {
	name := topLevelName(t)
	watched.Lock()
	defer watched.Unlock()
	for _, n := range nodes {
		if slices.Contains(watched.nodes[name], n) {
			continue
		}
		watched.nodes[name] = append(watched.nodes[name], n)
		cleanup(t, func() {
			watched.Lock()
			defer watched.Unlock()
			watched.nodes[name] = slices.DeleteFunc(watched.nodes[name], func(other *Node) bool { return other == n })
		})
	}
}

// cleanup is t.Cleanup, except that a failure is reported first, while the
// kernel still holds what the test saw.
func cleanup(t T, f func()) {
	t.Cleanup(func() {
		if t.Failed() {
			report(t)
		}
		f()
	})
}

// report prints the proxies' logs and the kernel's state, once for each test.
func report(t T) {
	watched.Lock()
	nodes := watched.nodes[topLevelName(t)]
	delete(watched.nodes, topLevelName(t))
	watched.Unlock()

	for _, n := range nodes {
		n.mu.Lock()
		proxies := slices.Clone(n.proxies)
		n.mu.Unlock()
		if len(proxies) == 0 {
			continue
		}
		var full, brief strings.Builder
		add := func(title, text string, limit int) {
			fmt.Fprintf(&full, "--- %s\n%s", title, text)
			lines := strings.SplitAfter(text, "\n")
			if cut := len(lines) - limit; cut > 0 {
				title, lines = fmt.Sprintf("%s (after %d more lines)", title, cut), lines[cut:]
			}
			fmt.Fprintf(&brief, "--- %s\n%s", title, strings.Join(lines, ""))
		}
		for _, p := range proxies {
			add(strings.Join(p.cmd.Args, " "), p.Log(), logLinesShown)
		}
		for _, command := range n.stateCommands() {
			add(command, n.capture(command), stateLinesShown)
		}
		file := fmt.Sprintf("%s.%s.txt", topLevelName(t), n.Name)
		if err := os.WriteFile(SharePath(file), []byte(full.String()), 0o600); err != nil {
			t.Logf("cannot save the report: %v", err)
		}
		t.Logf("=== %s (in full: %s among the logs)\n%s", n, file, brief.String())
	}
}

func (n *Node) stateCommands() []string {
	commands := []string{
		"ipvsadm -Ln",
		"ipset save",
		n.IptablesProgram(IPv4, "-save -c"),
		n.IptablesProgram(IPv6, "-save -c"),
		"ip -brief address; ip -4 rule; ip -6 rule; ip route show table all | grep -v -e 'table local' -e ^fe80",
	}
	if Tested() == KubeProxyNftables {
		commands = append(commands, "nft list ruleset")
	} else if Tested() == Ours && UsesNftables() {
		commands = append(commands, "nft list table ip ipvs-proxy-firewall; nft list table ip6 ipvs-proxy-firewall")
	}
	return commands
}

// capture runs a shell command, and never fails the test.
func (n *Node) capture(command string) string {
	p, err := n.start(n.Command("timeout", "30", "sh", "-c", command))
	if err != nil {
		return err.Error() + "\n"
	}
	<-p.exited
	return p.Log()
}
