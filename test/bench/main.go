//go:build lab

// Command bench measures ipvs-proxy, kube-proxy's three modes and the floor, one
// after another on the same objects. Run it with make bench.
//
// Without arguments it is the harness, in the guest. It also starts as "host",
// beside the API server, and as "floor".
package main

import (
	"encoding/json"
	"fmt"
	"net"
	"net/rpc"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/test/bench/floor"
	"github.com/ipvs-proxy/ipvs-proxy/test/bench/host"
	"github.com/ipvs-proxy/ipvs-proxy/test/bench/results"
	"github.com/ipvs-proxy/ipvs-proxy/test/bench/settings"
	"github.com/ipvs-proxy/ipvs-proxy/test/bench/workload"
	"github.com/ipvs-proxy/ipvs-proxy/test/lab"
)

const (
	largeServices = 3
	// hostLimit bounds a call to the host, and the freeing of a namespace.
	hostLimit = 5 * time.Minute
)

func main() {
	var err error
	switch args := os.Args[1:]; {
	case len(args) == 2 && args[0] == "host":
		err = host.Serve(args[1])
	case len(args) == 1 && args[0] == "floor":
		err = floor.Run(os.Stdin, os.Stdout)
	default:
		lab.Run(run)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

// bench is what outlasts each trial.
type bench struct {
	settings.Settings
	host    *rpc.Client
	began   time.Time
	results results.Results
	// services are those in the API, as they are there.
	services []workload.Service
	// replaced counts the endpoints that were replaced, and added the Services that were added.
	replaced, added int
	// lastNode is the witness of the last trial's node, until that is gone.
	lastNode *lab.Witness
}

func run(t lab.T) {
	b := begin(t)
	defer func() { fmt.Print("\n", b.results.Table()) }()
	for _, proxy := range b.Proxies {
		if tr := (&trial{bench: b, proxy: proxy, size: results.SlowPodSize}); slices.Contains(b.Rows, results.SlowPod) && (proxy == results.Ours || proxy == results.Nftables) {
			b.runAlone(t, tr.name(), tr.runSlowPod)
		}
	}
	if slices.Contains(b.Rows, results.Large) {
		for n := range largeServices {
			b.services = append(b.services, workload.Large(n, b.LargeEndpoints))
		}
		b.call(t, host.Create, b.services)
		b.runTrials(t, results.LargeSize)
		b.call(t, host.Delete, b.services)
		b.services = nil
	}
	for _, size := range b.Sizes {
		if len(b.RowsAt(size)) == 0 {
			continue
		}
		had := len(b.services)
		for n := had; n < size; n++ {
			b.services = append(b.services, workload.Ordinary(n))
		}
		b.call(t, host.Create, b.services[had:])
		b.logf("%d Services exist", size)
		b.runTrials(t, size)
	}
}

func begin(t lab.T) *bench {
	b := &bench{began: time.Now()}
	conn, err := net.DialTimeout("tcp", host.Address, lab.Patience)
	check(t, err, "reaching the host's half; start the benchmark with make bench")
	b.host = rpc.NewClient(conn)
	var environment []string
	b.finish(t, b.host.Go(host.Begin, host.None{}, &environment, nil))
	b.Settings, err = settings.Parse(environment)
	check(t, err, "reading the settings")
	b.results = results.Results{Setup: b.warmUp(t), Settings: b.Given, LargeEndpoints: b.LargeEndpoints}
	if b.Profile {
		b.call(t, host.SaveBinary, filepath.Join(b.Out, "ipvs-proxy"))
	}
	return b
}

// warmUp loads modules and programs, so that the first to need one does not pay
// for all. It returns a description of the machine and the versions.
func (b *bench) warmUp(t lab.T) string {
	output := func(program string, args ...string) string {
		text, err := exec.Command(program, args...).CombinedOutput()
		check(t, err, fmt.Sprintf("running %s (%s)", program, text))
		return strings.TrimSpace(string(text))
	}
	output("modprobe", strings.Fields(`-a dummy ip_vs ip_vs_rr ip_vs_lc ip_set_hash_ip ip_set_hash_ipport ip_set_hash_ipportip
		ip_set_hash_ipportnet ip_set_bitmap_port nf_conntrack_netlink nft_compat nft_chain_nat nft_nat nft_masq nft_ct
		nft_numgen nft_fib_ipv4 nft_fib_ipv6 nft_reject_ipv4 nft_reject_ipv6 xt_set xt_mark xt_connmark xt_conntrack
		xt_comment xt_addrtype xt_tcpudp xt_nat xt_statistic xt_nfacct xt_MASQUERADE xt_REDIRECT ipt_REJECT ip6t_REJECT`)...)
	versions := output("ipvs-proxy", "--version")
	if slices.ContainsFunc(b.Proxies, results.Proxy.IsPeer) {
		versions += "; kube-proxy of " + output("kube-proxy", "--version")
		output("nft", "--version")
		output("ipset", "--version")
	}
	release, err := os.ReadFile("/proc/sys/kernel/osrelease")
	check(t, err, "reading the kernel's release")
	machine := "emulated"
	if os.Getenv("LAB_KVM") == "1" {
		machine = "KVM"
	}
	return fmt.Sprintf("%s; Linux %s with iptables-%s, on %d %s cores.",
		versions, strings.TrimSpace(string(release)), os.Getenv("LAB_IPTABLES"), runtime.NumCPU(), machine)
}

// runTrials gives each program a node of its own. One that fails stops no other.
func (b *bench) runTrials(t lab.T, size int) {
	for _, proxy := range b.Proxies {
		tr := &trial{bench: b, proxy: proxy, size: size}
		tr.announce(t)
		if tr.StartLimit.For(proxy, size) == 0 || tr.Budget.For(proxy, size) == 0 || time.Since(b.began) > b.Total {
			continue
		}
		b.runAlone(t, tr.name(), tr.run)
	}
}

func (b *bench) runAlone(t lab.T, name string, run func(lab.T)) {
	// Virtual servers of all namespaces share the kernel's hash buckets.
	if b.lastNode != nil {
		b.lastNode.AwaitFreed(t, hostLimit)
		b.lastNode = nil
	}
	if !lab.Scope(name, run) {
		t.Errorf("bench: %s failed; its log is in %s", name, b.Out)
	}
}

// send asks the host for something, and does not wait.
func (b *bench) send(method string, argument any) *rpc.Call {
	return b.host.Go(method, argument, &host.None{}, nil)
}

func (b *bench) finish(t lab.T, call *rpc.Call) {
	select {
	case <-call.Done:
		check(t, call.Error, call.ServiceMethod)
	case <-time.After(hostLimit):
		t.Fatalf("%s still runs after %v", call.ServiceMethod, hostLimit)
	}
}

func (b *bench) call(t lab.T, method string, argument any) { b.finish(t, b.send(method, argument)) }

func (b *bench) saveResults(t lab.T) {
	content, err := json.MarshalIndent(b.results, "", " ")
	check(t, err, "encoding the results")
	b.call(t, host.Save, host.File{Path: b.Results, Content: append(content, '\n')})
}

func (b *bench) logf(format string, args ...any) {
	fmt.Printf("%5.0f s  %s\n", time.Since(b.began).Seconds(), fmt.Sprintf(format, args...))
}

func check(t lab.T, err error, doing string) {
	if err != nil {
		t.Fatalf("%s: %v", doing, err)
	}
}
