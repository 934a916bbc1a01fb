package property

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/kernel/ipset"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/kernel/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/kernel/vip"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/model"
	"github.com/ipvs-proxy/ipvs-proxy/test/fake"
)

// story is a node with the Service web, whose ClusterIP is 10.96.0.1.
type story struct {
	*fake.Kernel
	*fake.Process
	web   *corev1.Service
	addrs []string
}

func newStory(change func(*corev1.Service), addrs ...string) *story {
	s := &story{Kernel: fake.New(), web: service("web", "10.96.0.1"), addrs: addrs}
	if change != nil {
		change(s.web)
	}
	s.restart()
	return s
}

func (s *story) restart() {
	previous := s.Process
	s.Process = s.Start(settings)
	if previous != nil {
		s.Clock = previous.Clock
	}
	if s.web != nil {
		s.SetService(s.web)
	}
	s.setEndpoints(s.addrs...)
}

func (s *story) setEndpoints(addrs ...string) {
	s.addrs = addrs
	s.SetSlice(slice("web", addrs...))
	s.Sync(false)
}

// connect gives a pod so many connections in every virtual server.
func (s *story) connect(pod string, connections int) {
	for frontend := range s.Servers() {
		s.SetConnections(frontend, tcp(pod).AddrPort(), connections)
	}
}

// wait lets the loop run, and calls each every second.
func (s *story) wait(d time.Duration, each func()) {
	for range d / time.Second {
		if s.Pass(time.Second); each != nil {
			each()
		}
	}
}

func TestARealServerDrainsForAsLongAsItsConnectionsLast(t *testing.T) {
	s := newStory(nil, "10.0.0.1", "10.0.0.2", "10.0.0.3")
	s.connect("10.0.0.2", 1)
	s.setEndpoints("10.0.0.1", "10.0.0.2-")
	wantReals(t, s.Kernel, "10.96.0.1", "10.0.0.1=1 10.0.0.2=0 10.0.0.3=0")
	s.setEndpoints("10.0.0.1")
	s.wait(time.Hour, nil)
	wantReals(t, s.Kernel, "10.96.0.1", "10.0.0.1=1 10.0.0.2=0")

	s.connect("10.0.0.2", 0)
	s.wait(4*time.Second, nil)
	wantReals(t, s.Kernel, "10.96.0.1", "10.0.0.1=1")
	if s.Pass(time.Hour); !s.AdvanceDue().IsZero() {
		t.Error("draining goes on with nothing to drain")
	}
}

func TestIdleRealServersDoNotPileUpUnderChurn(t *testing.T) {
	s := newStory(nil)
	for i := range 200 {
		s.setEndpoints("10.0.0.1", "10.0.0.2", fmt.Sprint("10.0.1.", i+1))
		s.Pass(300 * time.Millisecond)
		if reals := s.Servers()[tcp("10.96.0.1")]; len(reals) > 4 {
			t.Fatalf("three endpoints have the real servers %v", reals)
		}
	}
}

func TestOnlyAPodThatLeavesItsClientsUnansweredIsDead(t *testing.T) {
	pod := tcp("10.0.0.2")
	for name, tc := range map[string]struct {
		// in and out are packets a second, as IPVS counts them. It misses those of diverted clients.
		in, out uint64
		// stalled are the frontends through which a client waits in vain.
		stalled                  []string
		deleted                  bool
		deadDirect, deadDiverted bool
	}{
		"idle":                             {},
		"busy":                             {in: 1, out: 1},
		"a client only opens its window":   {in: 1},
		"one flow of several stalls":       {in: 1, out: 1, stalled: []string{"10.96.0.1"}},
		"a flow of another Service stalls": {in: 1, stalled: []string{"10.96.0.2"}},
		"a direct client waits":            {in: 1, stalled: []string{"10.96.0.1"}, deadDirect: true},
		"a diverted client waits":          {stalled: []string{"198.51.100.1"}, deadDiverted: true},
		"the Service has gone too":         {in: 1, stalled: []string{"10.96.0.1", "198.51.100.1"}, deleted: true, deadDirect: true, deadDiverted: true},
	} {
		t.Run(name, func(t *testing.T) {
			s := newStory(func(web *corev1.Service) { web.Spec.ExternalIPs = []string{"198.51.100.1"} }, "10.0.0.1", "10.0.0.2")
			s.connect("10.0.0.2", 1)
			s.setEndpoints("10.0.0.1")
			s.wait(time.Minute, nil)
			if tc.deleted {
				s.web = nil
			}
			s.restart()
			var asked []string
			s.AskedOfFlows = func(request string) { asked = append(asked, request) }
			s.Unanswered = func(frontend model.Frontend, _ netip.AddrPort) time.Time {
				return map[bool]time.Time{true: s.Clock.Add(-5 * time.Second)}[slices.Contains(tc.stalled, frontend.Addr.String())]
			}
			s.wait(25*time.Second, func() { s.CountPackets(tcp("10.96.0.1"), pod.AddrPort(), tc.in, tc.out) })
			for frontend, reals := range s.Servers() {
				stays := slices.ContainsFunc(reals, func(r ipvs.RealServer) bool { return r.Addr == pod.AddrPort() })
				if isDirect := frontend.Port == 80; stays == (isDirect && tc.deadDirect || !isDirect && tc.deadDiverted) {
					t.Errorf("%v has %v", frontend, reals)
				}
			}
			if slices.Contains(asked, "sever 198.51.100.1:80/tcp from 10.0.0.2:80") != tc.deadDiverted {
				t.Errorf("conntrack was asked to %q", asked)
			}
			if !tc.deleted {
				return
			}
			if !s.Contains("IPVS-PROXY-4-REFUSED", ipset.Entry{Frontend: tcp("10.96.0.1")}) || len(s.Servers()) != 2 {
				t.Errorf("nothing is left to reset the clients:\n%v", s.Kernel)
			}
			if s.wait(3*time.Minute, nil); len(s.Servers()) > 0 {
				t.Errorf("this is left:\n%v", s.Kernel)
			}
		})
	}
}

func TestUDPFlowsOfARemovedAddressStayWithTheirPodWhileItServes(t *testing.T) {
	s := newStory(func(web *corev1.Service) {
		web.Spec.Ports[0].Protocol, web.Spec.ExternalIPs = corev1.ProtocolUDP, []string{"198.51.100.1"}
	})
	serve := func(pod string) {
		endpoints := slice("web", pod)
		endpoints.Ports[0].Protocol = new(corev1.ProtocolUDP)
		s.SetSlice(endpoints)
		s.Sync(false)
	}
	serve("10.0.0.1")
	s.connect("10.0.0.1", 1)
	var last string
	s.AskedOfFlows = func(request string) {
		if strings.HasPrefix(request, "clean 198.51.100.1") {
			last = request
		}
	}
	verify := func(servers int, spared string) {
		t.Helper()
		if s.wait(20*time.Second, nil); len(s.Servers()) != servers || !strings.HasSuffix(last, spared) {
			t.Errorf("conntrack was last asked to %q, and the kernel has:\n%v", last, s.Kernel)
		}
	}
	s.web.Spec.ExternalIPs = nil
	s.SetService(s.web)
	s.Sync(false)
	verify(2, "[] [10.0.0.1]")
	serve("10.0.0.2")
	verify(1, "[] []")
}

func TestDrainingCostsWhatDrains(t *testing.T) {
	calls := func(ports int32) int {
		s := newStory(func(web *corev1.Service) {
			for port := range ports {
				web.Spec.Ports = append(web.Spec.Ports, corev1.ServicePort{Port: 1000 + port})
			}
		}, "10.0.0.1", "10.0.0.2")
		s.setEndpoints("10.0.0.1")
		return len(callsOf(s.Kernel, func() { s.Pass(time.Second) }))
	}
	if few, many := calls(100), calls(1000); many > 11*few {
		t.Errorf("ten times the ports take %d calls against %d", many, few)
	}
}

func TestADeletedServiceStaysForItsConnectionsAndTakesNoNewOnes(t *testing.T) {
	s := newStory(func(web *corev1.Service) { web.Spec.ExternalIPs = []string{"198.51.100.1"} }, "10.0.0.1")
	empty := fake.New()
	empty.Start(settings).Sync(false)
	web, served := s.web, s.String()
	remove := func() {
		s.web = nil
		s.Tracker.SetService(model.ServiceName{Namespace: "default", Name: "web"}, nil)
		s.Sync(false)
	}
	s.connect("10.0.0.1", 1)
	remove()
	for range 2 {
		s.wait(time.Minute, nil)
		wantReals(t, s.Kernel, "10.96.0.1", "10.0.0.1=0")
		if !s.IsLocal(vip.Local{Kind: vip.Bound, Addr: netip.MustParseAddr("10.96.0.1")}) || len(s.Servers()) != 2 ||
			!s.Contains("IPVS-PROXY-4-DROPPED", ipset.Entry{Frontend: tcp("10.96.0.1")}) || len(s.Entries("IPVS-PROXY-4-ENTRANCES")) > 0 {
			t.Fatalf("the kernel has:\n%v", s.Kernel)
		}
		services, err := s.Inspector().Services(model.ServiceName{})
		if err != nil || len(services) != 1 || len(services[0].Frontends) != 2 || !services[0].Frontends[1].Draining || services[0].Frontends[1].Endpoints[0].Connections.Active != 1 {
			t.Fatalf("services says %+v, %v", services, err)
		}
		if differences, err := s.Inspector().Diff(); err != nil || len(differences) > 0 {
			t.Fatalf("diff says %v, %v", differences, err)
		}
		s.restart()
	}

	s.SetService(web)
	if s.Sync(false); s.String() != served {
		t.Fatalf("the Service came back as:\n%v\nwant:\n%s", s.Kernel, served)
	}
	remove()
	s.connect("10.0.0.1", 0)
	if s.wait(4*time.Second, nil); s.String() != empty.String() {
		t.Errorf("this is left:\n%v", s.Kernel)
	}
}

func TestAHashingSchedulerStandsDownWhileDrainingServersCrowdIt(t *testing.T) {
	for scheduler, room := range map[model.Scheduler]int{"sh": 255, "mh": 256, "dh": 0} {
		pods := manyPods(room + 1)
		s := newStory(nil, pods...)
		for _, pod := range pods {
			s.connect(pod, 1)
		}
		s.web.Annotations = map[string]string{"ipvs-proxy/scheduler": string(scheduler)}
		s.SetService(s.web)
		s.setEndpoints("10.0.0.1")
		wantScheduler(t, s.Kernel, map[model.Scheduler]model.Scheduler{"sh": "wrr", "mh": "wrr", "dh": "fo"}[scheduler])
		s.connect(pods[0], 0)
		s.wait(time.Second, nil)
		wantScheduler(t, s.Kernel, scheduler)
	}
}

func TestAServiceThatIsGivenToAnotherProxyGoesAtOnce(t *testing.T) {
	s := newStory(func(web *corev1.Service) {
		web.Spec.Type, web.Spec.Ports[0].NodePort = corev1.ServiceTypeNodePort, 30080
	}, "10.0.0.1")
	s.NodeAddresses([]netip.Addr{netip.MustParseAddr("192.168.0.1")})
	s.Sync(false)
	s.connect("10.0.0.1", 1)
	s.web.Labels = map[string]string{"service.kubernetes.io/service-proxy-name": "other"}
	s.SetService(s.web)
	if s.Sync(false); len(s.Servers()) > 0 {
		t.Errorf("this stands in the other proxy's way:\n%v", s.Kernel)
	}
}
