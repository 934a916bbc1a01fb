package daemon

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/kernel/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/kernel/sysctl"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/metrics"
)

// IPVS's table of flows has no limit. While conntrack has room, it holds at most about ten times as many
// as conntrack, which forgets a short UDP flow that much sooner. A full conntrack table makes room by
// evicting such flows, and IPVS is then made to forget them sooner too.

// floodTimeouts are those that we choose from. Nobody else would, so the next start can tell what a killed run has left.
var floodTimeouts = []time.Duration{113 * time.Second, 59 * time.Second, 29 * time.Second, 13 * time.Second, 7 * time.Second, 3 * time.Second}

const (
	floodCheck       = 2 * time.Second
	kernelUDPTimeout = 5 * time.Minute
)

// load is what the tables have to bear.
type load struct {
	entries, limit int
	flowsPerSecond float64
}

func (l load) isFull() bool { return l.limit > 0 && l.entries >= l.limit*9/10 }

// udpTimeout returns the longest with which new flows add up to at most twice conntrack's limit.
func (l load) udpTimeout(usual time.Duration) time.Duration {
	fits := func(timeout time.Duration) bool { return timeout.Seconds()*l.flowsPerSecond <= 2*float64(l.limit) }
	if !l.isFull() || fits(usual) {
		return usual
	}
	for _, timeout := range floodTimeouts {
		if fits(timeout) {
			return min(timeout, usual)
		}
	}
	return min(slices.Min(floodTimeouts), usual)
}

// floodGuard keeps IPVS's UDP timeout in step with the load.
type floodGuard struct {
	table          *ipvs.Kernel
	usual, present time.Duration
	scheduled      uint64
	lookedAt       time.Time
}

// boundUDPFlows takes the configured timeout, or 0. The function stop puts the usual one back.
func boundUDPFlows(ctx context.Context, configured time.Duration) (stop func()) {
	g := &floodGuard{table: ipvs.New(), usual: configured}
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() {
		wait.UntilWithContext(ctx, func(context.Context) {
			if err := g.look(); err != nil {
				klog.ErrorS(err, "Could not check for a flood of UDP flows")
			}
		}, floodCheck)
		if err := g.restore(); err != nil {
			klog.ErrorS(err, "Could not restore IPVS's timeout for UDP")
		}
	})
	return func() {
		cancel()
		running.Wait()
	}
}

func (g *floodGuard) restore() error {
	if err := g.start(); err != nil || g.present == g.usual {
		return err
	}
	return g.table.SetUDPTimeout(g.usual)
}

func (g *floodGuard) look() error {
	entries, countErr := sysctl.Host.Read("proc/sys/net/netfilter/nf_conntrack_count")
	limit, limitErr := sysctl.Host.Read("proc/sys/net/netfilter/nf_conntrack_max")
	if err := errors.Join(countErr, limitErr, g.start()); err != nil {
		return err
	}
	now := load{entries: entries, limit: limit}
	var err error
	if now.flowsPerSecond, err = g.rate(now.isFull()); err != nil {
		return err
	}
	timeout := now.udpTimeout(g.usual)
	if timeout == g.present {
		return nil
	}
	if err := g.table.SetUDPTimeout(timeout); err != nil {
		return err
	}
	g.present = timeout
	metrics.SetUDPFlood(timeout < g.usual)
	klog.InfoS("Set how long IPVS remembers a UDP flow", "timeout", timeout, "conntrackEntries", entries, "conntrackLimit", limit, "flowsPerSecond", int(now.flowsPerSecond))
	return nil
}

// rate returns the new flows per second since the last look. The kernel adds up all CPUs' counters for that, so it is asked only while the answer matters.
func (g *floodGuard) rate(matters bool) (perSecond float64, err error) {
	before, since := g.scheduled, g.lookedAt
	if g.lookedAt = (time.Time{}); !matters {
		return 0, nil
	}
	if g.scheduled, err = ipvs.Scheduled(); err != nil {
		return 0, err
	}
	// Someone may have zeroed the counters.
	if g.lookedAt = time.Now(); !since.IsZero() && g.scheduled > before {
		perSecond = float64(g.scheduled-before) / time.Since(since).Seconds()
	}
	return perSecond, nil
}

func (g *floodGuard) start() error {
	if g.present != 0 {
		return nil
	}
	timeouts, err := g.table.Timeouts()
	if err != nil {
		return err
	}
	switch g.present = timeouts.UDP; {
	case g.usual != 0:
	case slices.Contains(floodTimeouts, g.present):
		g.usual = kernelUDPTimeout
	default:
		g.usual = g.present
	}
	return nil
}
