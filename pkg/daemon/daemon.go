// Package daemon starts the process: it checks the machine, wires the stages to
// the real kernel and API server, and runs them, or one of the one-shot commands.
package daemon

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync/atomic"
	"time"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/config"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/dataplane"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/dataplane/conntrack"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/dataplane/iptables"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/dataplane/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/dataplane/kubeproxy"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/dataplane/vip"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/events"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/health"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/instance"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/loop"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/metrics"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/model"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/proxy"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/tracker"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/version"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/watch"
)

// Run does what the configuration asks. The proxy itself runs until ctx ends,
// and then returns at once: every write leaves the kernel fit to be adopted.
func Run(ctx context.Context, cfg *config.Config, flags *pflag.FlagSet, out io.Writer) error {
	if cfg.PrintVersion != "" {
		_, err := fmt.Fprintln(out, cfg.PrintVersion)
		return err
	}
	if err := cfg.StartLogging(); err != nil {
		return err
	}
	defer klog.Flush()
	switch {
	case cfg.WriteConfigTo != "":
		return cfg.WriteFile(cfg.WriteConfigTo)
	case cfg.Cleanup:
		return interruptible(ctx, func() error { return cleanUp(cfg, out) })
	case cfg.InitOnly:
		return interruptible(ctx, func() error { return initOnly(cfg) })
	}
	running, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	d := &daemon{cfg: cfg, flags: flags, fail: fail, started: time.Now()}
	d.spawn(func() error { return d.run(running) })
	<-running.Done()
	if ctx.Err() != nil {
		klog.InfoS("Exiting; traffic goes on flowing")
		return nil
	}
	return context.Cause(running)
}

func interruptible(ctx context.Context, work func() error) error {
	done := make(chan error, 1)
	go func() { done <- work() }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return errors.New("interrupted before the end: run it again")
	}
}

type daemon struct {
	cfg   *config.Config
	flags *pflag.FlagSet
	// fail ends the process with an error.
	fail context.CancelCauseFunc

	started  time.Time
	families []model.Family
	loop     *loop.Loop
	monitor  *health.Monitor
	tracker  *tracker.Tracker
	// running is set once changes can be synced.
	running atomic.Bool
}

func (d *daemon) spawn(task func() error) {
	go func() {
		if err := task(); err != nil {
			d.fail(err)
		}
	}()
}

func (d *daemon) run(ctx context.Context) error {
	// Nothing is logged or written until all that can be checked has been.
	table, err := checkIPVS(d.cfg)
	if err != nil {
		return err
	}
	client, err := watch.NewClient(d.cfg.API)
	if err != nil {
		return err
	}
	kernels, err := findKernels(d.cfg, table)
	if err != nil {
		return err
	}
	klog.InfoS("Starting ipvs-proxy", "version", version.String(), "node", d.cfg.NodeName, "server", client.Host)
	adjustOOMScore(d.cfg.OOMScoreAdj)
	d.spawn(func() error { return d.cfg.WatchFile(ctx) })
	// A second instance lists the cluster while it waits, so that it can step in at once.
	listed := d.track(ctx, client, kernels)
	lock, err := instance.Lock(ctx, instance.Name)
	if err != nil {
		return err
	}
	defer func() { _ = lock.Close() }()

	if err := tuneKernel(d.cfg); err != nil {
		return err
	}
	if err := table.SetTimeouts(ipvs.Timeouts{TCP: d.cfg.TCPTimeout, TCPFin: d.cfg.TCPFinTimeout, UDP: d.cfg.UDPTimeout}); err != nil {
		return fmt.Errorf("cannot set the IPVS timeouts (%w): use shorter ones", err)
	}
	go keepSysctls(ctx, d.cfg, d.families[0])
	d.serveHealth(ctx)
	recorder := events.Start(ctx, d.cfg.NodeName, d.tracker.CountNodes, client.CreateEvent)
	recorder.Starting()
	work, err := d.newProxy(ctx, kernels, recorder)
	if err != nil {
		return err
	}
	d.serveViews(ctx, d.newInspector(work, client))
	if err := vip.Watch(ctx, work); err != nil {
		return err
	}
	if err := d.awaitCluster(ctx, listed); err != nil {
		return err
	}
	d.loop.Run(ctx, work, d.monitor)
	return nil
}

// track starts the informers. The channel is closed once they have listed everything.
func (d *daemon) track(ctx context.Context, client *watch.Client, kernels []dataplane.Kernel) <-chan struct{} {
	for _, kernel := range kernels {
		d.families = append(d.families, kernel.Family)
	}
	metrics.Init(d.families)
	d.monitor = health.NewMonitor(d.cfg.SyncPeriod, d.families)
	d.loop = loop.New(d.cfg.SyncPeriod, d.cfg.MinSyncPeriod)
	d.tracker = tracker.New(d.families, func(family model.Family) {
		metrics.Queued(family)
		// Losing the API server is no ill health, and neither is waiting for it.
		if d.running.Load() {
			d.monitor.Queued(family)
		}
		d.loop.Changed()
	})
	return client.Start(ctx, watch.Options{
		NodeName: d.cfg.NodeName, Resync: d.cfg.API.Resync, Tracker: d.tracker, NodeEligible: d.monitor.SetNodeEligible,
		Changed: func() { metrics.SetPending(d.tracker.Pending()) },
	})
}

// ufwNotLocal goes by the local table alone, and so drops what is steered.
var ufwNotLocal = iptables.ChainID{Table: iptables.Filter, Name: "ufw-not-local"}

func (d *daemon) newProxy(ctx context.Context, kernels []dataplane.Kernel, recorder *events.Recorder) (*proxy.Proxy, error) {
	host, err := kubeProxyHost(d.cfg)
	if err != nil {
		return nil, err
	}
	options := proxy.Options{
		Settings: d.cfg.Plan(), Tracker: d.tracker, Monitor: d.monitor, Ports: health.NewServicePorts(d.monitor),
		Warn: recorder.Warn, Disturbed: d.loop.Disturbed, Now: time.Now,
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
		if slices.Contains(chains, ufwNotLocal) && !d.flags.Changed("vip-binding") {
			klog.InfoS("Using --vip-binding=all, because ufw drops packets to addresses that the node does not hold")
			options.Settings.Binding = model.BindAll
		}
		inheritance, err := kubeproxy.Inheritance(kernel, host, chains, func() { go removeKubeProxy(ctx, kernel.Family, kernel.Rules) })
		if err != nil {
			return nil, fmt.Errorf("looking for kube-proxy's rules: %w", err)
		}
		options.Kernels = append(options.Kernels, proxy.Kernel{Kernel: kernel, Inheritance: inheritance})
	}
	return proxy.New(options), nil
}

// podCIDRWait is as long as kube-proxy waits.
const podCIDRWait = 5 * time.Minute

// awaitCluster returns once the first sync can tell what is unwanted.
func (d *daemon) awaitCluster(ctx context.Context, listed <-chan struct{}) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-listed:
	}
	klog.InfoS("Listed the cluster", "took", time.Since(d.started))
	if d.tracker.Node() == (tracker.Node{}) {
		klog.InfoS("The Node is unknown or has no address yet; check --hostname-override if that lasts", "node", d.cfg.NodeName)
	}
	if d.cfg.DetectLocal == config.DetectByNodeCIDR {
		err := wait.PollUntilContextTimeout(ctx, 100*time.Millisecond, podCIDRWait, true, func(context.Context) (bool, error) {
			return d.tracker.Node().PodCIDRs != tracker.Node{}.PodCIDRs, nil
		})
		if err != nil {
			return fmt.Errorf("the Node %s got no podCIDR within %v: have one allocated, or choose another --detect-local-mode", d.cfg.NodeName, podCIDRWait)
		}
	}
	d.running.Store(true)
	for _, family := range d.families {
		d.monitor.Queued(family)
	}
	return nil
}
