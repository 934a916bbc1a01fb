package daemon

import (
	"context"
	"fmt"
	"time"

	"k8s.io/klog/v2"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/dataplane"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/dataplane/kubeproxy"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/events"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/health"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/kernel/conntrack"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/kernel/nft"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/kernel/xtables"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/metrics"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/proxy"
)

func (d *daemon) newProxy(ctx context.Context, kernels []dataplane.Kernel, recorder *events.Recorder) (*proxy.Proxy, error) {
	var host kubeproxy.Host
	err := untilWhole(ctx, func() (err error) {
		host, err = kubeProxyHost(d.cfg)
		return err
	})
	if err != nil {
		return nil, err
	}
	options := proxy.Options{
		Settings: d.cfg.Plan(), Tracker: d.tracker, Monitor: d.monitor, Ports: health.NewServicePorts(d.monitor),
		Warn: recorder.Warn, Wake: d.loop.Disturbed, Now: time.Now,
	}
	options.Settings.HasScheduler = schedulerProbe()
	hasNftables := nft.Available()
	if !hasNftables {
		klog.InfoS("This kernel has no nf_tables, so Services are served without our corrections to IPVS", "consequences", nft.Losses(), "remedy", "install or allow the module nf_tables")
	}
	for _, kernel := range kernels {
		if hasNftables {
			kernel.Table = nft.New(kernel.Family, d.cfg.ServiceMetrics.Enabled)
		}
		kernel.Flows = conntrack.NewCleaner(ctx, kernel.Family, func(deleted int, took time.Duration) {
			metrics.ConntrackCleaned(kernel.Family, deleted, took)
		})
		chains, err := kernel.Rules.Find(kubeproxy.IsReplaced, xtables.None)
		if err != nil {
			// The sync will report it too, and can still keep endpoints current.
			klog.ErrorS(err, "Could not look for kube-proxy's chains", "family", kernel.Family)
		}
		var inheritance *dataplane.Inheritance
		err = untilWhole(ctx, func() (err error) {
			inheritance, err = kubeproxy.Inheritance(kernel, host, chains, func() { go removeKubeProxy(ctx, kernel.Family, kernel.Rules) })
			return err
		})
		if err != nil {
			return nil, fmt.Errorf("looking for kube-proxy's rules: %w", err)
		}
		options.Kernels = append(options.Kernels, proxy.Kernel{Kernel: kernel, Inheritance: inheritance})
	}
	return proxy.New(options), nil
}
