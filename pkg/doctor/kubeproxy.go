package doctor

import (
	"context"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/netip"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/procfs"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/kernel/nft"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/takeover"
)

// A node that is ill may drop even its own packets.
const localLimit = 3 * time.Second

// otherProxy looks three ways, since a pod sees none of the host's processes, and only one proxy can have the port.
func (x *examination) otherProxy(ctx context.Context) string {
	sign := kubeProxyProcess()
	if sign == "" {
		sign = x.kubeProxyPort(ctx)
	}
	switch {
	case sign != "" && x.running:
		x.fail("kube-proxy is still running beside ipvs-proxy, and they undo each other's work: "+sign,
			"keep kube-proxy's DaemonSet or service off this node, and then restart ipvs-proxy, which removes what it has left")
	case sign != "":
		x.warn("kube-proxy is running: "+sign, "swap the image of its DaemonSet, or stop it before ipvs-proxy starts")
	case !x.hasKubeProxyRules():
	case x.running:
		x.fail("kube-proxy's rules are here: it is still running, or has run since ipvs-proxy started, or a take-over is under way",
			"keep kube-proxy off this node, and then restart ipvs-proxy, which removes its rules")
	default:
		return "kube-proxy has left rules, which ipvs-proxy will take over"
	}
	return "no kube-proxy runs here"
}

// kubeProxyProcess goes by the program's file, since ours also answers to that name.
func kubeProxyProcess() string {
	// Each of these fails only for a process that is hidden or has ended.
	own, _ := os.Readlink("/proc/thread-self/ns/net")
	processes, _ := procfs.AllProcs()
	for _, p := range processes {
		program, _ := p.Executable()
		namespace, _ := os.Readlink(fmt.Sprintf("/proc/%d/ns/net", p.PID))
		if strings.HasSuffix(program, "/kube-proxy") && namespace == own && !isThisProgram(p.PID) {
			return fmt.Sprintf("it is process %d", p.PID)
		}
	}
	return ""
}

func isThisProgram(pid int) bool {
	other, _ := os.Stat(fmt.Sprintf("/proc/%d/exe", pid))
	own, _ := os.Stat("/proc/self/exe")
	return os.SameFile(other, own)
}

func (x *examination) kubeProxyPort(ctx context.Context) string {
	address := x.cfg.MetricsAddress
	if address.Addr().IsUnspecified() {
		address = netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), address.Port())
	}
	if !address.IsValid() {
		return ""
	}
	mode := fetch(ctx, address, "/proxyMode")
	if !slices.Contains([]string{"ipvs", "iptables", "nftables"}, mode) {
		return ""
	}
	if page := fetch(ctx, address, "/statusz"); page == "" || strings.HasPrefix(page, "ipvs-proxy") {
		return ""
	}
	return fmt.Sprintf("it answers on %v, in mode %s", address, mode)
}

// fetch returns the start of a page, or nothing.
func fetch(ctx context.Context, address netip.AddrPort, path string) string {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+address.String()+path, nil)
	if err != nil {
		return ""
	}
	// It takes no proxy from the environment, and follows no redirect.
	transport := &http.Transport{DisableKeepAlives: true}
	response, err := (&http.Client{Timeout: localLimit, Transport: transport, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}).Do(request)
	if err != nil {
		return ""
	}
	defer response.Body.Close()
	start, _ := io.ReadAll(io.LimitReader(response.Body, 64)) // A part will do.
	return string(start)
}

func (x *examination) hasKubeProxyRules() bool {
	for _, family := range x.families {
		if found, _ := nft.HasTable(family, takeover.KubeProxyTable); found { // A kernel without nftables has none.
			return true
		}
		for _, backend := range x.backends[family] {
			if slices.ContainsFunc(slices.Collect(maps.Keys(backend.Chains)), takeover.IsReplaced) {
				return true
			}
		}
	}
	return false
}
