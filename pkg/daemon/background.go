package daemon

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/config"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/kernel"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/kernel/ipset"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/kernel/sysctl"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/metrics"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/model"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/takeover"
)

// removeKubeProxy finishes a take-over. It runs beside
// the loop, because iptables mode can leave a hundred thousand chains.
func removeKubeProxy(ctx context.Context, handles kernel.Handles) {
	family, rules, sets := handles.Family, handles.Rules, ownSets(handles)
	retry := wait.Backoff{Duration: 200 * time.Millisecond, Factor: 2, Steps: 20, Cap: 5 * time.Minute}
	_ = retry.DelayFunc().Until(ctx, true, true, func(context.Context) (bool, error) {
		if err := takeover.RemoveKubeProxy(family, rules, sets); err != nil {
			klog.ErrorS(err, "Could not remove kube-proxy's rules, will try again", "family", family)
			return false, nil
		}
		klog.InfoS("Took over from kube-proxy", "family", family)
		return true, nil
	})
}

// ownSets returns a handle for another goroutine, if the kernel has ipsets.
func ownSets(handles kernel.Handles) ipset.Sets {
	if handles.Sets == nil {
		return nil
	}
	return ipset.New()
}

// keepSysctls restores the IPVS settings, which a reload of sysctl.conf can undo.
// They serve both families, and are counted under the first.
func keepSysctls(ctx context.Context, cfg *config.Config, family model.Family) {
	settings := sysctl.ForIPVS(sysctl.KernelRelease(), cfg.StrictARP)
	wait.UntilWithContext(ctx, func(context.Context) {
		for _, setting := range settings {
			if changed, err := sysctl.Host.Ensure(setting); err != nil {
				klog.ErrorS(err, "Another program changed a sysctl")
			} else if changed {
				metrics.Wrote(family, model.KindSysctl, true)
				klog.InfoS("Repaired a change by another program", "kind", model.KindSysctl, "path", "/"+setting.Path, "value", setting.Value)
			}
		}
	}, cfg.SyncPeriod/2)
}
