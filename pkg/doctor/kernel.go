package doctor

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/kernel/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/kernel/kmod"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/kernel/sysctl"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/model"
)

func (x *examination) modules() string {
	var unknown []string
	primary := x.cfg.PrimaryFamily()
	needed := setup{
		release: sysctl.KernelRelease(), scheduler: x.cfg.Scheduler, ipv6: slices.Contains(x.families, model.IPv6),
		firewall: cmp.Or(x.firewalls[primary], x.cfg.Firewall), iptables: x.programs[primary],
	}.modules()
	for _, name := range needed {
		report := x.fail
		if name == "xt_sctp" {
			// Only Services with SCTP ports need it.
			report = x.warn
		}
		switch kmod.Find(name) {
		case kmod.Missing:
			report("the kernel has no module "+name, "install the package with this kernel's extra modules, such as kernel-modules-extra or linux-modules-extra")
		case kmod.Banned:
			report(fmt.Sprintf("the module %s is kept from loading", name), fmt.Sprintf("remove the line \"install %s\" from modprobe.d", name))
		case kmod.Unknown:
			unknown = append(unknown, name)
		}
	}
	if len(unknown) > 0 {
		x.warn("these are not loaded, and modprobe or the kernel's modules are not here to look for them: "+strings.Join(unknown, ", "),
			"mount the host's /lib/modules, or load them on the host")
	}
	return fmt.Sprintf("all %d are loaded or can be, on Linux %s", len(needed), sysctl.KernelRelease())
}

func (x *examination) sysctls() string {
	if value, err := sysctl.Host.Read("proc/sys/net/bridge/bridge-nf-call-iptables"); err == nil && value == 0 {
		x.warn("net.bridge.bridge-nf-call-iptables is 0, so replies between pods on one bridge pass IPVS by", "set it to 1 if the CNI plugin uses a bridge")
	}
	if !ipvs.Present() {
		return "IPVS is not loaded yet; the proxy sets them when it starts"
	}
	detail := "all are as the proxy needs them"
	for _, setting := range sysctl.ForIPVS(sysctl.KernelRelease(), x.cfg.StrictARP) {
		name := strings.ReplaceAll(strings.TrimPrefix(setting.Path, "proc/sys/"), "/", ".")
		value, err := sysctl.Host.Read(setting.Path)
		wrong := fmt.Sprintf("%s is %d, not %d", name, value, setting.Value)
		switch {
		case err != nil:
			x.fail(fmt.Sprintf("%s cannot be read: %v", name, err), "use a kernel with CONFIG_IP_VS_NFCT")
		case value == setting.Value:
		case unix.Access("/"+setting.Path, unix.W_OK) != nil:
			x.fail(wrong+", and is read-only here", "run the proxy privileged, or after a privileged container with --init-only")
		case x.running:
			x.fail(wrong, "the proxy will set it again; remove it from sysctl.conf, or from whatever else has changed it")
		default:
			detail = "the proxy will set them when it starts"
		}
	}
	return detail
}

func (x *examination) conntrack() string {
	entries, err := sysctl.Host.Read("proc/sys/net/netfilter/nf_conntrack_count")
	limit, limitErr := sysctl.Host.Read("proc/sys/net/netfilter/nf_conntrack_max")
	if err != nil || limitErr != nil || limit == 0 {
		return "the table is not in use, or has no limit"
	}
	percent := 100 * entries / limit
	detail := fmt.Sprintf("%d of %d entries are in use (%d%%)", entries, limit, percent)
	const remedy = "raise --conntrack-max-per-core or --conntrack-min and restart the proxy, or raise net.netfilter.nf_conntrack_max on the host"
	switch {
	case percent >= 95:
		x.fail("the conntrack table is full, and drops new connections: "+detail, remedy)
	case percent >= 80:
		x.warn("the conntrack table is nearly full: "+detail, remedy)
	}
	return detail
}

func (x *examination) connectionTable() string {
	bits := ipvs.SuitedTableBits()
	if !ipvs.Present() {
		return fmt.Sprintf("IPVS is not loaded yet; the proxy will give it %d buckets", 1<<bits)
	}
	// From Linux 7.1 the table grows up to this size, and /proc/net/ip_vs has only the present one.
	loadedWith, err := sysctl.Host.Read("sys/module/ip_vs/parameters/conn_tab_bits")
	buckets := 1 << max(loadedWith, 0)
	switch {
	case err != nil:
		x.warn(fmt.Sprintf("the size of IPVS's connection table cannot be read: %v", err), "mount /sys")
	case buckets < 1<<bits/4:
		x.warn(fmt.Sprintf("IPVS's connection table has at most %d buckets, which slows every packet once there are many more connections", buckets),
			fmt.Sprintf("put \"options ip_vs conn_tab_bits=%d\" in the host's /etc/modprobe.d, and reboot", bits))
	}
	return fmt.Sprintf("IPVS's connection table has at most %d buckets", buckets)
}
