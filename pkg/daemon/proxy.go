package daemon

import (
	"context"
	"fmt"
	"slices"
	"time"

	"k8s.io/klog/v2"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/dataplane"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/dataplane/conntrack"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/dataplane/iptables"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/dataplane/kubeproxy"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/events"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/health"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/metrics"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/proxy"
)

// ufwNotLocal goes by the local table alone, and so drops what is steered.
var ufwNotLocal = iptables.ChainID{Table: iptables.Filter, Name: "ufw-not-local"}

func (d *daemon) newProxy(ctx context.Context, kernels []dataplane.Kernel, recorder *events.Recorder) (*proxy.Proxy, error) {
	host, err := kubeProxyHost(d.cfg)
	if err != nil {
		return nil, err
	}
	options := proxy.Options{
		Settings: d.cfg.Plan(), Tracker: d.tracker, Monitor: d.monitor, Ports: health.NewServicePorts(d.monitor),
		Warn: recorder.Warn, Wake: d.loop.Disturbed, Now: time.Now,
	}
	options.Settings.HasScheduler = schedulerProbe()
	for _, kernel := range kernels {
		kernel.Flows = conntrack.NewCleaner(ctx, kernel.Family, func(deleted int, took time.Duration) {
			metrics.ConntrackCleaned(kernel.Family, deleted, took)
		})
		chains, err := kernel.Rules.Find(func(id iptables.ChainID) bool { return kubeproxy.IsReplaced(id) || id == ufwNotLocal }, iptables.None)
		if err != nil {
			// The sync will report it too, and can still keep endpoints current.
			klog.ErrorS(err, "Could not look for kube-proxy's chains", "family", kernel.Family)
		}
		options.Settings.DropsUnheld = options.Settings.DropsUnheld || slices.Contains(chains, ufwNotLocal)
		inheritance, err := kubeproxy.Inheritance(kernel, host, chains, func() { go removeKubeProxy(ctx, kernel.Family, kernel.Rules) })
		if err != nil {
			return nil, fmt.Errorf("looking for kube-proxy's rules: %w", err)
		}
		options.Kernels = append(options.Kernels, proxy.Kernel{Kernel: kernel, Inheritance: inheritance})
	}
	if options.Settings.BindingInForce() != d.cfg.VIPBinding {
		klog.InfoS("Using --vip-binding=all, because ufw drops packets to addresses that the node does not hold")
	}
	return proxy.New(options), nil
}
