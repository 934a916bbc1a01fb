package daemon

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
	"strconv"
	"strings"
	"sync"

	"k8s.io/klog/v2"
	"k8s.io/utils/cpuset"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/config"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/firewall/choice"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/internal/bounded"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/internal/privileges"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/kernel/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/kernel/sysctl"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/kernel/vip"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/model"
)

// checkIPVS makes sure that the kernel can balance as configured. It loads modules, and writes nothing else.
func checkIPVS(cfg *config.Config) (*ipvs.Kernel, error) {
	if err := privileges.Check(); err != nil {
		return nil, err
	}
	if err := ipvs.Load(); err != nil {
		return nil, err
	}
	table := ipvs.New()
	found, err := table.HasScheduler(cfg.Scheduler)
	if errors.Is(err, bounded.ErrStuck) {
		return nil, fmt.Errorf("cannot use IPVS (%w): the kernel may still be loading the module %s, so start the proxy again", err, cfg.Scheduler.Module())
	}
	if err != nil {
		return nil, fmt.Errorf("cannot use IPVS (%w): run as root, in the host's network and user namespaces", err)
	}
	if !found {
		return nil, fmt.Errorf("the kernel has no IPVS scheduler %q: install the module %s, or set --ipvs-scheduler (ipvs.scheduler) to one of %s",
			cfg.Scheduler, cfg.Scheduler.Module(), model.JoinSchedulers(model.Schedulers()))
	}
	return table, nil
}

// schedulerProbe returns a function that asks the kernel once for each scheduler. Asking loads
// its module, so only those that a Service names are asked for.
func schedulerProbe() func(name model.Scheduler) bool {
	var mu sync.Mutex
	table, known := ipvs.New(), map[model.Scheduler]bool{}
	return func(name model.Scheduler) bool {
		mu.Lock()
		defer mu.Unlock()
		found, asked := known[name]
		if asked {
			return found
		}
		found, err := table.HasScheduler(name)
		if err != nil {
			// The write that needs it will tell.
			return true
		}
		known[name] = found
		return found
	}
}

// findKernels returns the families that this machine can serve. It writes nothing.
func findKernels(cfg *config.Config, table *ipvs.Kernel) ([]choice.Node, error) {
	addresses := vip.New()
	var nodes []choice.Node
	for _, family := range model.Families() {
		node, err := surveyFamily(cfg, family, table)
		switch {
		case err == nil:
			node.IPVS, node.Addresses = table, addresses
			nodes = append(nodes, node)
		case family == cfg.PrimaryFamily():
			return nil, fmt.Errorf("cannot serve %v: %w", family, err)
		default:
			klog.InfoS("Not serving this family", "family", family, "cause", err)
		}
	}
	return nodes, nil
}

func surveyFamily(cfg *config.Config, family model.Family, table *ipvs.Kernel) (choice.Node, error) {
	switch {
	case family == model.IPv6 && !sysctl.Host.IPv6Enabled():
		return choice.Node{}, errors.New("IPv6 is turned off: clear the sysctl net.ipv6.conf.default.disable_ipv6")
	case family == model.IPv6 && !table.HasIPv6():
		return choice.Node{}, errors.New("IPVS lacks IPv6: use a kernel built with CONFIG_IP_VS_IPV6")
	}
	node := choice.Survey(family, cfg.Firewall)
	return node, node.Lacks(cfg.Firewall)
}

// tuneKernel does all that needs more than NET_ADMIN, and so is all that --init-only does.
func tuneKernel(cfg *config.Config) error {
	for _, setting := range append(sysctl.ForIPVS(sysctl.KernelRelease(), cfg.StrictARP), sysctl.ForConntrack(cfg.Conntrack, hostCPUs())...) {
		changed, err := sysctl.Host.Ensure(setting)
		switch {
		case err != nil && setting.HostWide:
			klog.ErrorS(err, "Leaving the size of the conntrack table to the host")
		case err != nil:
			return err
		case changed:
			klog.InfoS("Set a sysctl", "path", "/"+setting.Path, "value", setting.Value)
		}
	}
	return nil
}

// hostCPUs counts the machine's CPUs, of which this process may be confined to a few.
func hostCPUs() int {
	text, _ := os.ReadFile("/sys/devices/system/cpu/online")
	online, _ := cpuset.Parse(strings.TrimSpace(string(text)))
	return max(online.Size(), runtime.NumCPU())
}

// collectGarbageSooner lets the heap grow by 60% between collections, not by 100%. Memory is
// reserved on every node all day, while the collector has much to do only during a start.
func collectGarbageSooner() {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(60)
	}
}

func adjustOOMScore(score int) {
	if err := os.WriteFile("/proc/self/oom_score_adj", []byte(strconv.Itoa(score)), 0); err != nil {
		klog.V(2).InfoS("Could not adjust the OOM score", "cause", err)
	}
}
