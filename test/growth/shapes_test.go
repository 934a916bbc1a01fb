package growth

import (
	"fmt"
	"runtime"
	"runtime/debug"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/cluster/tracker"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/loop"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/model"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/plan"
	"github.com/ipvs-proxy/ipvs-proxy/test/fake"
)

const sharedAddress = "203.0.113.1"

// objects are what the informers deliver between two syncs.
type objects struct {
	services []*corev1.Service
	slices   []*discoveryv1.EndpointSlice
}

// A shape is a cluster that is large in one way. Its two versions, 0 and 1, differ in all of the large part.
type shape func(size, version int) objects

func portsOnOneAddress(size, version int) (o objects) {
	for i := range size {
		s := service(i + 1).(*corev1.Service)
		s.Spec.ExternalIPs, s.Spec.Ports[0].Port = []string{sharedAddress}, int32(1+i+version*size)
		o.services, o.slices = append(o.services, s), append(o.slices, slice(i+1).(*discoveryv1.EndpointSlice))
	}
	return o
}

// rivalsForOneFrontend delivers the youngest first, so that each Service takes the frontend from the one before.
func rivalsForOneFrontend(size, version int) objects {
	o := portsOnOneAddress(size, version)
	for i, s := range o.services {
		s.CreationTimestamp, s.Spec.Ports[0].Port = metav1.Unix(int64(size-i), 0), int32(80+version)
	}
	return o
}

func slicesOfOneService(size, version int) objects {
	o := objects{services: []*corev1.Service{service(1).(*corev1.Service)}}
	for i := range size {
		s := slice(1).(*discoveryv1.EndpointSlice)
		s.Name, s.Endpoints[0].Addresses = fmt.Sprint(s.Name, i), []string{address(100+version, i+1)}
		o.slices = append(o.slices, s)
	}
	return o
}

func portsOfOneService(size, version int) objects {
	o := slicesOfOneService(1, version)
	spec, endpoints := &o.services[0].Spec, o.slices[0]
	spec.Ports, endpoints.Ports = nil, nil
	for i := range size {
		name, number := fmt.Sprint(size, "-", i), int32(1+i)
		spec.Ports = append(spec.Ports, corev1.ServicePort{Name: name, Port: number})
		endpoints.Ports = append(endpoints.Ports, discoveryv1.EndpointPort{Name: &name, Port: &number})
	}
	return o
}

func sourceRangesOfOneService(size, version int) objects {
	o := slicesOfOneService(1, 0)
	s := o.services[0]
	s.Spec.Type, s.Status.LoadBalancer.Ingress = corev1.ServiceTypeLoadBalancer, []corev1.LoadBalancerIngress{{IP: sharedAddress}}
	for i := range size {
		s.Spec.LoadBalancerSourceRanges = append(s.Spec.LoadBalancerSourceRanges, address(20-version, i)+"/32")
	}
	return o
}

// A stage starts a part of the pipeline, and returns a function that takes objects through it.
type stage func(*testing.B) (deliver func(objects))

var settings = plan.Settings{NodeName: "node-1", Scheduler: "rr", MasqueradeBit: 14, FlowBit: 15}

func (o objects) enter(cluster *tracker.Tracker) {
	for _, s := range o.services {
		cluster.SetService(model.ServiceName{Namespace: s.Namespace, Name: s.Name}, tracker.ServiceFrom(s))
	}
	for _, s := range o.slices {
		cluster.SetSlice(model.ServiceName{Namespace: s.Namespace, Name: s.Name}, tracker.SliceFrom(s))
	}
}

func upToPlan(*testing.B) func(objects) {
	cluster := tracker.New([]model.Family{model.IPv4}, func(model.Family) {})
	return func(o objects) {
		o.enter(cluster)
		cluster.Take(model.IPv4, func(changes tracker.Changes) {
			node := plan.NewNode(&settings, model.IPv4, changes.Node, changes.Addresses)
			for _, change := range changes.Services {
				node.Service(plan.Input{Service: change.Service, Slices: change.Slices, Claims: changes.Claims})
			}
		})
	}
}

// upToKernel includes the fake kernel's work. It walks a virtual server's real servers for each that is written.
func upToKernel(b *testing.B) func(objects) {
	process := fake.New().Start(settings, fake.With(model.Nftables))
	return func(o objects) {
		o.enter(process.Tracker)
		if process.Sync(false) != loop.Settled {
			b.Fatal("the sync failed")
		}
	}
}

// cpuTime is the time that work takes on its own thread, which other programs on the machine hardly change.
func cpuTime(b *testing.B, work func()) time.Duration {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	now := func() time.Duration {
		var clock unix.Timespec
		if err := unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &clock); err != nil {
			b.Fatal(err)
		}
		return time.Duration(clock.Nano())
	}
	// A small heap is never collected, which would count against the large one.
	runtime.GC()
	defer debug.SetGCPercent(debug.SetGCPercent(-1))
	started := now()
	work()
	return now() - started
}

// tenfold reports how much longer some work takes at the size 10,000 than at 1,000.
// The function prepare returns the work, and is not measured.
func tenfold(b *testing.B, prepare func(size int) (work func())) {
	var small, large time.Duration
	for b.Loop() {
		small += cpuTime(b, prepare(1_000))
		large += cpuTime(b, prepare(10_000))
	}
	b.ReportMetric(float64(large)/float64(b.N), "ns/op")
	b.ReportMetric(float64(large)/float64(small), "times-longer")
}

var stages = []struct {
	name  string
	start stage
}{{"plan", upToPlan}, {"kernel", upToKernel}}

// BenchmarkTenfold starts with a shape, and then changes all of it. Ten times the size should take about ten times as long.
func BenchmarkTenfold(b *testing.B) {
	for _, tt := range []struct {
		name string
		make shape
	}{
		{"one address", portsOnOneAddress}, {"one frontend", rivalsForOneFrontend},
		{"slices", slicesOfOneService}, {"ports", portsOfOneService}, {"source ranges", sourceRangesOfOneService},
	} {
		for _, stage := range stages {
			b.Run(tt.name+"/"+stage.name, func(b *testing.B) {
				tenfold(b, func(size int) func() {
					deliver, first, second := stage.start(b), tt.make(size, 0), tt.make(size, 1)
					return func() {
						deliver(first)
						deliver(second)
					}
				})
			})
		}
	}
}

// BenchmarkOneChange edits ten of the Services that share an address, with a sync after each. The size should not matter.
func BenchmarkOneChange(b *testing.B) {
	for _, tt := range []struct {
		name string
		make shape
		edit func(*corev1.ServiceSpec)
	}{
		{"affinity on one address", portsOnOneAddress, func(s *corev1.ServiceSpec) { s.SessionAffinity = corev1.ServiceAffinityClientIP }},
		{"port on one address", portsOnOneAddress, func(s *corev1.ServiceSpec) { s.Ports[0].Port += 20_000 }},
		{"affinity on one frontend", rivalsForOneFrontend, func(s *corev1.ServiceSpec) { s.SessionAffinity = corev1.ServiceAffinityClientIP }},
	} {
		for _, stage := range stages {
			b.Run(tt.name+"/"+stage.name, func(b *testing.B) {
				tenfold(b, func(size int) func() {
					deliver, cluster := stage.start(b), tt.make(size, 0)
					deliver(cluster)
					return func() {
						for _, s := range cluster.services[size-10:] {
							tt.edit(&s.Spec)
							deliver(objects{services: []*corev1.Service{s}})
						}
					}
				})
			})
		}
	}
}
