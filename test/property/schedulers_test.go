package property

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/kernel/ipset"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/model"
	"github.com/ipvs-proxy/ipvs-proxy/test/fake"
)

func TestNewConnectionsAreHeldBackWhileTheSchedulerChanges(t *testing.T) {
	kernel, updates := fake.New(), 0
	dropped := func() bool { return kernel.Contains("IPVS-PROXY-4-PAUSED", ipset.Entry{Frontend: tcp("10.96.0.1")}) }
	kernel.Wrote = func(call string) {
		if call == "ipvs update" && dropped() {
			updates++
		}
	}
	for _, scheduler := range []model.Scheduler{"rr", "lc"} {
		chosen := settings
		chosen.Scheduler = scheduler
		p := kernel.Start(chosen)
		p.SetService(service("web", "10.96.0.1"))
		p.SetSlice(slice("web", "10.0.0.1"))
		p.Sync(false)
	}
	if updates != 1 || dropped() {
		t.Errorf("got %d shielded updates, and afterwards dropped is %v", updates, dropped())
	}
}

func wantScheduler(t *testing.T, kernel *fake.Kernel, want model.Scheduler) {
	t.Helper()
	if options, _, _ := kernel.Open(model.IPv4).IPVS.Get(tcp("10.96.0.1")); options.Scheduler != want {
		t.Fatalf("the scheduler is %q, want %q", options.Scheduler, want)
	}
}

func manyPods(count int) (addrs []string) {
	for i := range count {
		addrs = append(addrs, fmt.Sprintf("10.1.%d.%d", i/250, 1+i%250))
	}
	return addrs
}

func TestARefusedSchedulerKeepsTheServiceServed(t *testing.T) {
	kernel, web := fake.New(), service("web", "10.96.0.1")
	web.Spec.Ports[0].Protocol = corev1.ProtocolUDP
	udp := func(s *discoveryv1.EndpointSlice) *discoveryv1.EndpointSlice {
		s.Ports[0].Protocol = new(corev1.ProtocolUDP)
		return s
	}
	frontend := model.Frontend{Addr: tcp("10.96.0.1").Addr, Port: 80, Protocol: model.UDP}
	p := kernel.Start(settings)
	p.SetService(web)
	p.SetSlice(udp(slice("web", manyPods(4100)...)))
	p.Sync(false)
	// The plan allows mh for one endpoint, but the kernel still has the others.
	web.Annotations = map[string]string{"ipvs-proxy/scheduler": "mh"}
	p.SetService(web)
	p.SetSlice(udp(slice("web", "10.0.0.1")))
	for _, want := range []model.Scheduler{"rr", "mh"} {
		p.Sync(want == "mh")
		if options, _, _ := kernel.Open(model.IPv4).IPVS.Get(frontend); options.Scheduler != want || len(kernel.Servers()[frontend]) != 1 {
			t.Fatalf("got the scheduler %q and %d real servers, want %q and 1", options.Scheduler, len(kernel.Servers()[frontend]), want)
		}
	}
}

func TestWeightsRiseBeforeTheyBecomeLimits(t *testing.T) {
	kernel, web := fake.New(), service("web", "10.96.0.1")
	p := kernel.Start(settings)
	p.SetSlice(slice("web", "10.0.0.1"))
	kernel.Wrote = func(call string) {
		if call == "ipvs update" {
			wantReals(t, kernel, "10.96.0.1", "10.0.0.1=65535")
		}
	}
	for _, scheduler := range []string{"rr", "ovf", "rr"} {
		web.Annotations = map[string]string{"ipvs-proxy/scheduler": scheduler}
		p.SetService(web)
		p.Sync(false)
	}
	wantReals(t, kernel, "10.96.0.1", "10.0.0.1=1")
}
