package takeover

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/procfs"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"
)

// A node that is ill may drop even its own packets.
const localLimit = 3 * time.Second

// SignOfKubeProxy says how a running kube-proxy shows, or nothing. It looks two ways, since a pod sees none of the
// host's processes. Only what belongs to root counts, so that no other user can pass for one and keep us waiting.
func SignOfKubeProxy(ctx context.Context, metricsAddress netip.AddrPort) string {
	if sign := kubeProxyProcess(); sign != "" {
		return sign
	}
	return kubeProxyPort(ctx, metricsAddress)
}

// AwaitKubeProxysExit returns once none runs. Beside one, the two would undo each other's work.
func AwaitKubeProxysExit(ctx context.Context, metricsAddress netip.AddrPort) error {
	logged := false
	return wait.PollUntilContextCancel(ctx, time.Second, true, func(context.Context) (bool, error) {
		sign := SignOfKubeProxy(ctx, metricsAddress)
		if sign != "" && !logged {
			logged = true
			klog.InfoS("kube-proxy is running on this node; waiting for it to exit, and writing nothing until then", "sign", sign)
		}
		return sign == "", nil
	})
}

// kubeProxyProcess goes by the program's file, since ours also answers to that name.
func kubeProxyProcess() string {
	// Each of these fails only for a process that is hidden or has ended.
	own, _ := os.Readlink("/proc/thread-self/ns/net")
	processes, _ := procfs.AllProcs()
	for _, p := range processes {
		program, _ := p.Executable()
		if !strings.HasSuffix(strings.TrimSuffix(program, " (deleted)"), "/kube-proxy") {
			continue
		}
		namespace, _ := os.Readlink(fmt.Sprintf("/proc/%d/ns/net", p.PID))
		if status, err := p.NewStatus(); err == nil && status.UIDs[1] == 0 && namespace == own && !isThisProgram(p.PID) {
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

func kubeProxyPort(ctx context.Context, address netip.AddrPort) string {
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
	if page := fetch(ctx, address, "/statusz"); page == "" || strings.HasPrefix(page, "ipvs-proxy") || !rootListensOn(address.Port()) {
		return ""
	}
	return fmt.Sprintf("it answers on %v, in mode %s", address, mode)
}

func rootListensOn(port uint16) bool {
	const stateListen = 10
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return false
	}
	// A file that cannot be read lists nobody.
	tcp, _ := proc.NetTCP()   //nolint:staticcheck // The netlink way needs modules that a node may lack.
	tcp6, _ := proc.NetTCP6() //nolint:staticcheck // As above.
	for _, socket := range slices.Concat(tcp, tcp6) {
		if socket.St == stateListen && socket.LocalPort == uint64(port) && socket.UID == 0 {
			return true
		}
	}
	return false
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
