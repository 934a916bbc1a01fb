// Package growth measures the pipeline at native speed, from watch events on a socket to the fake kernel.
package growth

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"runtime"
	"testing"
	"time"

	apiruntime "k8s.io/apimachinery/pkg/runtime"
	"k8s.io/klog/v2"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/cluster/watch"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/config"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/loop"
	"github.com/ipvs-proxy/ipvs-proxy/test/fake"
)

func TestMain(m *testing.M) {
	klog.SetSlogLogger(slog.New(slog.DiscardHandler))
	os.Exit(m.Run())
}

// coldStart returns once every Service is in the kernel. The informers run until ctx ends.
func coldStart(ctx context.Context, tb testing.TB, api config.API, kernel *fake.Kernel) *fake.Process {
	api.ContentType, api.QPS, api.Burst = apiruntime.ContentTypeProtobuf, 100, 100
	client, err := watch.NewClient(api)
	if err != nil {
		tb.Fatal(err)
	}
	process := kernel.Start(settings)
	<-client.Start(ctx, watch.Options{NodeName: "node-1", Tracker: process.Tracker, NodeEligible: func(bool) {}, Changed: func() {}})
	if process.Sync(false) != loop.Settled {
		tb.Fatal("the sync failed")
	}
	return process
}

func verify(tb testing.TB, kernel *fake.Kernel, services int) {
	served := 0
	for _, reals := range kernel.Servers() {
		served += len(reals)
	}
	if served != services {
		tb.Fatalf("the kernel has %d real servers, want %d", served, services)
	}
}

func TestWatchEventsReachTheKernel(t *testing.T) {
	kernel := fake.New()
	coldStart(t.Context(), t, config.API{Master: apiServer(t, 300)}, kernel)
	verify(t, kernel, 300)
}

func liveHeap() float64 {
	// Informers take a moment to end, and pools take two collections to empty.
	time.Sleep(100 * time.Millisecond)
	runtime.GC()
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}

// BenchmarkColdStart reports figures for each Service, which has one endpoint.
// Time and allocations include the fake kernel's. Retained bytes do not: they
// are what is freed when the pipeline and its informers go, and the kernel stays.
func BenchmarkColdStart(b *testing.B) {
	for _, services := range []int{10_000, 100_000} {
		b.Run(fmt.Sprint(services), func(b *testing.B) {
			server := apiServer(b, services)
			var retained, allocations float64
			for b.Loop() {
				b.StopTimer()
				ctx, stop := context.WithCancel(b.Context())
				kernel := fake.New()
				var before, after runtime.MemStats
				runtime.ReadMemStats(&before)
				b.StartTimer()
				process := coldStart(ctx, b, config.API{Master: server}, kernel)
				b.StopTimer()
				runtime.ReadMemStats(&after)
				allocations = float64(after.Mallocs - before.Mallocs)
				running := liveHeap()
				runtime.KeepAlive(process)
				stop()
				retained = running - liveHeap()
				verify(b, kernel, services)
				b.StartTimer()
			}
			total := float64(services * b.N)
			b.ReportMetric(total/b.Elapsed().Seconds(), "services/s")
			b.ReportMetric(float64(b.Elapsed().Nanoseconds())/total, "ns/service")
			b.ReportMetric(allocations/float64(services), "allocs/service")
			b.ReportMetric(retained/float64(services), "retained-B/service")
		})
	}
}
