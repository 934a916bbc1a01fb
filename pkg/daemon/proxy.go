package daemon

import (
	"context"
	"fmt"
	"time"

	"k8s.io/klog/v2"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/events"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/health"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/kernel"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/kernel/conntrack"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/kernel/nft"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/kernel/xtables"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/metrics"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/proxy"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/takeover"
)

func (d *daemon) newProxy(ctx context.Context, kernels []kernel.Handles, recorder *events.Recorder) (*proxy.Proxy, error) {
	var host takeover.Host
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
	for _, handles := range kernels {
		if hasNftables {
			handles.Table = nft.New(handles.Family, d.cfg.ServiceMetrics.Enabled)
		}
		handles.Flows = conntrack.NewCleaner(ctx, handles.Family, func(deleted int, took time.Duration) {
			metrics.ConntrackCleaned(handles.Family, deleted, took)
		})
		chains, err := handles.Rules.Find(takeover.IsReplaced, xtables.None)
		if err != nil {
			// The sync will report it too, and can still keep endpoints current.
			klog.ErrorS(err, "Could not look for kube-proxy's chains", "family", handles.Family)
		}
		var kubeProxy *takeover.KubeProxy
		err = untilWhole(ctx, func() (err error) {
			kubeProxy, err = takeover.FindKubeProxy(handles, host, chains, func() { go removeKubeProxy(ctx, handles.Family, handles.Rules) })
			return err
		})
		if err != nil {
			return nil, fmt.Errorf("looking for kube-proxy's rules: %w", err)
		}
		options.Kernels = append(options.Kernels, proxy.Kernel{Handles: handles, KubeProxy: kubeProxy})
	}
	return proxy.New(options), nil
}
