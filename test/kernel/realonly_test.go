//go:build lab

package kernel

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/kernel/conntrack"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/kernel/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/kernel/xtables"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/model"
)

func TestSchedulersAreProbedWithoutWriting(t *testing.T) {
	table := ipvs.New()
	want(t, "IPv6", table.HasIPv6(), true)
	for name, exists := range map[string]bool{"rr": true, "wlc": true, "mh": true, "nosuch": false, "none": false} {
		want(t, name, must(table.HasScheduler(model.Scheduler(name)))(t), exists)
	}
	want(t, "virtual servers", len(must(table.List())(t)), 0)
}

func TestTCPTimeoutIsOnlyRaisedUnlessConfigured(t *testing.T) {
	table := ipvs.New()
	const day = 24 * time.Hour
	for _, step := range []struct{ configured, conntrack, want time.Duration }{
		{0, time.Hour, 135 * time.Minute}, {5 * time.Hour, day, 5 * time.Hour}, {0, time.Hour, 5 * time.Hour},
		{time.Minute, day, time.Minute}, {0, day, day}, {0, 100 * day, 24 * day},
	} {
		wantErr(t, table.SetTimeouts(ipvs.Timeouts{TCP: step.configured}, step.conntrack), nil)
		want(t, "timeouts", must(table.Timeouts())(t), ipvs.Timeouts{TCP: step.want, TCPFin: 2 * time.Minute, UDP: 5 * time.Minute})
	}
}

func TestUnchangedRulesStartNoProcess(t *testing.T) {
	inBothFamilies(t, func(t *testing.T, k fixture) {
		chains := []xtables.Chain{chain(xtables.Filter, "A", "OUTPUT", "-p udp --dport 1 -j RETURN")}
		must(k.Rules.Ensure(chains))(t)
		// A packet moves the counters, which is no change.
		loopback := [...]string{"127.0.0.1", "::1"}[k.Family]
		run(t, "", "bash", "-c", "echo >/dev/udp/"+loopback+"/1")
		path := os.Getenv("PATH")
		t.Setenv("PATH", filepath.Join(t.TempDir(), "empty"))
		want(t, "outcome", must(k.Rules.Ensure(chains))(t), xtables.Outcome{})

		// A replacement of the same size is one.
		t.Setenv("PATH", path)
		run(t, "", program(k.Family), "-R", chains[0].Name, "1", "-p", "udp", "--dport", "2", "-j", "RETURN")
		want(t, "outcome", must(k.Rules.Ensure(chains))(t), xtables.Outcome{Wrote: true, Repaired: true})
		wantErr(t, k.Rules.Remove(xtables.IsOurs, xtables.None), nil)
	})
}

func TestAFlushThatRacesWithOurWriteCountsAsARepair(t *testing.T) {
	rules, tool := opener(t)(model.IPv4).Rules, program(model.IPv4)
	chains := []xtables.Chain{chain(xtables.Filter, "A", "OUTPUT", "-j RETURN")}
	path, dir := os.Getenv("PATH"), t.TempDir()
	script := fmt.Sprintf("#!/bin/sh\nPATH='%s'\n%s-restore \"$@\" && %[2]s -F %s\n", path, tool, chains[0].Name)
	wantErr(t, os.WriteFile(filepath.Join(dir, tool+"-restore"), []byte(script), 0o700), nil)
	t.Setenv("PATH", dir+":"+path)
	_, err := rules.Ensure(chains)
	wantFailure(t, "a write that was undone at once", err)

	t.Setenv("PATH", path)
	want(t, "outcome", must(rules.Ensure(chains))(t), xtables.Outcome{Wrote: true, Repaired: true})
	wantErr(t, rules.Remove(xtables.IsOurs, xtables.None), nil)
}

func TestRemovalSparesWhatOthersNeed(t *testing.T) {
	rules, tool := opener(t)(model.IPv4).Rules, program(model.IPv4)
	run(t, `*nat
:SHARED - [0:0]
:HELD - [0:0]
:DOOMED - [0:0]
:THEIRS - [0:0]
-A SHARED -j MARK --set-mark 1
-A HELD -j RETURN
-A DOOMED -j SHARED
-A OUTPUT -m comment --comment "a \"quoted\" -j THEIRS" -j DOOMED
-A OUTPUT -m comment --comment "not -j DOOMED" -j THEIRS
-A THEIRS -j SHARED
-A THEIRS -j HELD
COMMIT
`, tool+"-restore", "--noflush")
	match := func(id xtables.ChainID) bool { return slices.Contains([]string{"SHARED", "HELD", "DOOMED"}, id.Name) }
	wantErr(t, rules.Remove(match, func(id xtables.ChainID) bool { return id.Name == "SHARED" }), xtables.ErrReferenced)
	left := slices.DeleteFunc(strings.Split(run(t, "", tool, "-t", "nat", "-S"), "\n"), func(line string) bool {
		return !strings.HasPrefix(line, "-A") && !strings.HasPrefix(line, "-N")
	})
	slices.Sort(left)
	want(t, "rules", strings.Join(left, "\n"), `-A OUTPUT -m comment --comment "not -j DOOMED" -j THEIRS
-A SHARED -j MARK --set-xmark 0x1/0xffffffff
-A THEIRS -j HELD
-A THEIRS -j SHARED
-N HELD
-N SHARED
-N THEIRS`)
}

func TestCleanerDeletesOnlyFlowsToDeadRealServers(t *testing.T) {
	inBothFamilies(t, func(t *testing.T, k fixture) {
		family := [...]netlink.InetFamily{unix.AF_INET, unix.AF_INET6}[k.Family]
		frontend := model.Frontend{Addr: k.addr(1), Port: 53, Protocol: model.UDP}
		live, dead := netip.AddrPortFrom(k.addr(2), 5353), netip.AddrPortFrom(k.addr(3), 5353)
		const firstPort = 1000
		for i, flow := range []struct {
			port     uint16
			answerer netip.AddrPort
		}{{53, live}, {54, dead}, {53, dead}, {53, frontend.AddrPort()}, {53, netip.AddrPortFrom(live.Addr(), 1)}} {
			client, port := k.addr(9).AsSlice(), uint16(firstPort+i)
			wantErr(t, netlink.ConntrackCreate(netlink.ConntrackTable, family, &netlink.ConntrackFlow{
				FamilyType: uint8(family), TimeOut: 100,
				Forward: netlink.IPTuple{Protocol: unix.IPPROTO_UDP, SrcIP: client, SrcPort: port, DstIP: frontend.Addr.AsSlice(), DstPort: flow.port},
				Reverse: netlink.IPTuple{Protocol: unix.IPPROTO_UDP, SrcIP: flow.answerer.Addr().AsSlice(), SrcPort: flow.answerer.Port(), DstIP: client, DstPort: port},
			}), nil)
		}
		deleted := make(chan int, 1)
		cleaner := conntrack.NewCleaner(t.Context(), k.Family, func(n int, _ time.Duration) { deleted <- n })
		// Of the flows that this "real server" began, only the one that nothing translated is a stray reply's.
		for _, port := range []uint16{firstPort, firstPort + 3} {
			cleaner.Admit(model.Frontend{Addr: k.addr(9), Port: port, Protocol: model.UDP})
			want(t, "deleted", <-deleted, int(port-firstPort)/3)
		}
		cleaner.Clean(frontend, []netip.AddrPort{live}, nil)
		want(t, "deleted", <-deleted, 2)
		var left []uint16
		for _, flow := range must(netlink.ConntrackTableList(netlink.ConntrackTable, family))(t) {
			if flow.Forward.DstIP.Equal(frontend.Addr.AsSlice()) {
				left = append(left, flow.Forward.SrcPort-firstPort)
			}
		}
		if slices.Sort(left); !slices.Equal(left, []uint16{0, 1}) {
			t.Fatalf("flows %v are left, want 0 and 1", left)
		}
	})
}
