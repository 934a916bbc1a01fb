//go:build lab

package main

import (
	"encoding/gob"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/test/bench/floor"
	"github.com/ipvs-proxy/ipvs-proxy/test/bench/results"
	"github.com/ipvs-proxy/ipvs-proxy/test/bench/workload"
	"github.com/ipvs-proxy/ipvs-proxy/test/lab"
)

// tick is the unit of CPU time in /proc.
const tick = 10 * time.Millisecond

// commandLine is the same for every proxy, but for the program and the mode.
func (tr *trial) commandLine() (program string, args []string) {
	implementation := lab.Ours
	if tr.proxy.IsPeer() {
		implementation = lab.Implementation("kube-proxy-" + tr.proxy)
	}
	if firewall := os.Getenv("LAB_FIREWALL"); tr.proxy == results.Ours && firewall != "auto" {
		args = []string{"--firewall=" + firewall}
	}
	return implementation.Program(), append(args,
		"--proxy-mode="+implementation.Mode(), "--hostname-override="+tr.node.Name,
		"--kubeconfig="+lab.ProxyKubeconfig(), "--cluster-cidr="+lab.PodRange.String(),
		// The table's size is writable only in the first namespace.
		"--conntrack-max-per-core=0",
		// The modes differ in their default, and each further address is more work.
		"--nodeport-addresses=primary",
		// The nftables mode follows the flags of the iptables mode.
		"--ipvs-min-sync-period=0", "--iptables-min-sync-period=0", "--ipvs-sync-period=30s", "--iptables-sync-period=30s",
		"--kube-api-qps=100", "--kube-api-burst=200", fmt.Sprint("--profiling=", tr.profiled()),
	)
}

// start starts the program, and returns the time from which it is measured.
func (tr *trial) start() time.Time {
	if tr.proxy == results.Floor {
		return tr.startFloor()
	}
	program, args := tr.commandLine()
	cmd := tr.node.Command(program, args...)
	began := time.Now()
	tr.process = tr.node.Start(tr.t, cmd)
	return began
}

// startFloor starts the clock only when the floor has everything in memory.
func (tr *trial) startFloor() time.Time {
	self, err := os.Executable()
	check(tr.t, err, "finding the floor")
	cmd := tr.node.Command(self, "floor")
	stdin, err := cmd.StdinPipe()
	check(tr.t, err, "making a pipe")
	tr.process = tr.node.Start(tr.t, cmd)
	encoder := gob.NewEncoder(stdin)
	check(tr.t, encoder.Encode(floor.Input{Kubeconfig: lab.ProxyKubeconfig(), NodeIP: addrOf(tr.node.Host), Services: tr.services}), "feeding the floor")
	lab.Eventually(tr.t, func() error {
		if tr.mustRun(); !strings.Contains(tr.process.Log(), floor.Ready) {
			return fmt.Errorf("the floor has not printed %q", floor.Ready)
		}
		return nil
	})
	tr.settle()
	began := time.Now()
	check(tr.t, encoder.Encode(true), "starting the floor")
	return began
}

func addrOf(h *lab.Host) workload.Addr { return workload.AddrOf(h.Addrs[lab.IPv4].AsSlice()) }

// mustRun ends the trial if the program has died, which must not pass for slowness.
func (tr *trial) mustRun() {
	if tr.process.Exited() {
		log := tr.process.Log()
		tr.t.Fatalf("%s exited:\n%s", tr.name(), log[max(0, len(log)-2000):])
	}
}

// stop kills the program and its children, as the end of its container would.
func (tr *trial) stop() {
	if tr.process == nil {
		return
	}
	p := tr.process
	tr.notePeakMemory()
	tr.process = nil
	var orphans []int
	if !p.Exited() {
		// Stopped, it starts no further child. Any of them may end by itself meanwhile.
		_ = syscall.Kill(p.PID(), syscall.SIGSTOP)
		orphans = children(p.PID())
		for _, pid := range append(orphans, p.PID()) {
			_ = syscall.Kill(pid, syscall.SIGKILL)
		}
	}
	tr.log = append(tr.log, p.Log()...)
	// A process ends only when its system call does, and one large transaction takes minutes.
	for limit := time.Now().Add(hostLimit); !p.Exited() || anyAlive(orphans); time.Sleep(2 * tick) {
		if time.Now().After(limit) {
			tr.t.Fatalf("%s still runs %v after it was killed", tr.name(), hostLimit)
		}
	}
}

// settle waits, within the limit, until the program has finished what it was
// doing, so that no measurement pays for the one before it.
func (tr *trial) settle() {
	// One quiet spell may be no more than the gap between two child processes.
	pid, quietSpells := tr.process.PID(), 0
	for limit := time.Now().Add(tr.waitLimit()); quietSpells < 2 && time.Now().Before(limit); {
		before := cpuTime(pid)
		time.Sleep(10 * tick)
		tr.mustRun()
		if cpuTime(pid)-before <= tick && len(children(pid)) == 0 {
			quietSpells++
		} else {
			quietSpells = 0
		}
	}
}

// notePeakMemory leaves out the program's children, such as nft.
func (tr *trial) notePeakMemory() {
	if _, rest, found := strings.Cut(procFile(tr.process.PID(), "status"), "VmHWM:"); found {
		kibibytes, err := strconv.ParseFloat(strings.Fields(rest)[0], 64)
		check(tr.t, err, "reading the peak of memory")
		tr.peakMemory = max(tr.peakMemory, kibibytes*1024)
	}
}

// procFile is empty for a process that is gone.
func procFile(pid int, name string) string {
	content, _ := os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, name))
	return string(content)
}

// stat returns the fields of /proc/PID/stat from the state on.
func stat(pid int) []string {
	line := procFile(pid, "stat")
	return strings.Fields(line[strings.LastIndexByte(line, ')')+1:])
}

func anyAlive(pids []int) bool {
	for _, pid := range pids {
		if fields := stat(pid); len(fields) > 0 && fields[0] != "Z" {
			return true
		}
	}
	return false
}

func children(pid int) (pids []int) {
	// The pattern is valid, and a thread may end at any time.
	lists, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*", pid))
	for _, task := range lists {
		for word := range strings.FieldsSeq(procFile(pid, "task/"+filepath.Base(task)+"/children")) {
			if child, err := strconv.Atoi(word); err == nil {
				pids = append(pids, child)
			}
		}
	}
	return pids
}

// cpuTime sums the user and system time of a process and of all its children, past and present.
func cpuTime(pid int) (total time.Duration) {
	const utime, cstime = 11, 14
	if fields := stat(pid); len(fields) > cstime {
		for _, field := range fields[utime : cstime+1] {
			ticks, _ := strconv.Atoi(field) // The kernel prints numbers here.
			total += time.Duration(ticks) * tick
		}
	}
	for _, child := range children(pid) {
		total += cpuTime(child)
	}
	return total
}
