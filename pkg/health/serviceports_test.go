package health

import (
	"errors"
	"io"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/model"
)

var (
	web       = model.ServiceName{Namespace: "shop", Name: "web"}
	loopback1 = netip.MustParseAddr("127.0.0.1")
	loopback2 = netip.MustParseAddr("127.0.0.2")
)

func newPorts(t *testing.T) *ServicePorts {
	s := NewServicePorts(NewMonitor(time.Hour, bothFamilies))
	t.Cleanup(s.Close)
	return s
}

// occupy takes a free port on 127.0.0.1.
func occupy(t *testing.T) (port uint16, release func()) {
	t.Helper()
	listener, err := net.Listen("tcp4", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	release = func() { _ = listener.Close() }
	t.Cleanup(release)
	return netip.MustParseAddrPort(listener.Addr().String()).Port(), release
}

func set(t *testing.T, s *ServicePorts, family model.Family, check model.HealthCheck) {
	t.Helper()
	if err := s.Set(web, family, check); err != nil {
		t.Fatal(err)
	}
}

type answer struct {
	code         int // 0 if the connection was refused.
	weight, body string
}

func probe(t *testing.T, addr netip.Addr, port uint16) answer {
	t.Helper()
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	response, err := client.Get("http://" + netip.AddrPortFrom(addr, port).String() + "/some/path")
	if errors.Is(err, syscall.ECONNREFUSED) {
		return answer{}
	}
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		t.Fatal(err)
	}
	return answer{response.StatusCode, response.Header.Get("X-Load-Balancing-Endpoint-Weight"), string(body)}
}

func TestServiceAnswers(t *testing.T) {
	body := func(count, healthy string) string {
		return "{\n\t\"service\": {\n\t\t\"namespace\": \"shop\",\n\t\t\"name\": \"web\"\n\t},\n" +
			"\t\"localEndpoints\": " + count + ",\n\t\"serviceProxyHealthy\": " + healthy + "\n}\n"
	}
	// With a sync period of 0, a queued change is overdue at once.
	monitor := NewMonitor(0, bothFamilies)
	s := NewServicePorts(monitor)
	defer s.Close()
	port, release := occupy(t)
	release()

	for _, tt := range []struct {
		name      string
		endpoints int
		stale     bool
		want      answer
	}{
		{"endpoints", 2, false, answer{200, "2", body("2", "true")}},
		{"no endpoints", 0, false, answer{503, "0", body("0", "true")}},
		{"unhealthy proxy", 3, true, answer{503, "3", body("3", "false")}},
	} {
		if tt.stale {
			monitor.Queued(model.IPv4)
		}
		set(t, s, model.IPv4, model.HealthCheck{Port: port, LocalEndpoints: tt.endpoints, Addresses: []netip.Addr{loopback1}})
		if got := probe(t, loopback1, port); got != tt.want {
			t.Errorf("%s: got %+v, want %+v", tt.name, got, tt.want)
		}
	}
}

func TestListenersFollowAddresses(t *testing.T) {
	s := newPorts(t)
	port, release := occupy(t)
	release()
	for _, tt := range []struct {
		name         string
		check        model.HealthCheck
		want1, want2 int
	}{
		{"one address", model.HealthCheck{Port: port, LocalEndpoints: 1, Addresses: []netip.Addr{loopback1}}, 200, 0},
		{"added, twice", model.HealthCheck{Port: port, LocalEndpoints: 1, Addresses: []netip.Addr{loopback1, loopback2, loopback2}}, 200, 200},
		{"removed", model.HealthCheck{Port: port, LocalEndpoints: 1, Addresses: []netip.Addr{loopback2}}, 0, 200},
		{"none", model.HealthCheck{Port: port, LocalEndpoints: 1, Addresses: []netip.Addr{}}, 0, 0},
		{"back", model.HealthCheck{Port: port, LocalEndpoints: 1, Addresses: []netip.Addr{loopback1}}, 200, 0},
		{"port 0", model.HealthCheck{}, 0, 0},
	} {
		set(t, s, model.IPv4, tt.check)
		if got1, got2 := probe(t, loopback1, port).code, probe(t, loopback2, port).code; got1 != tt.want1 || got2 != tt.want2 {
			t.Errorf("%s: got %d and %d, want %d and %d", tt.name, got1, got2, tt.want1, tt.want2)
		}
	}
	if len(s.ports) != 0 {
		t.Errorf("%d Services are still remembered", len(s.ports))
	}
}

func TestWhatIsBound(t *testing.T) {
	s := newPorts(t)
	var bound []string
	s.listen = func(network, address string) (net.Listener, error) {
		bound = append(bound, network+" "+address)
		return net.Listen("tcp4", "127.0.0.1:0")
	}
	mixed := []netip.Addr{loopback1, netip.IPv6Loopback()}
	for _, tt := range []struct {
		name   string
		family model.Family
		check  model.HealthCheck
		want   []string
	}{
		{"no check", model.IPv4, model.HealthCheck{}, nil},
		{"IPv4 wildcard", model.IPv4, model.HealthCheck{Port: 30000}, []string{"tcp4 0.0.0.0:30000"}},
		{"IPv6 wildcard", model.IPv6, model.HealthCheck{Port: 30000}, []string{"tcp6 [::]:30000"}},
		{"only the count changes", model.IPv4, model.HealthCheck{Port: 30000, LocalEndpoints: 5}, nil},
		{"the port changes", model.IPv4, model.HealthCheck{Port: 30001}, []string{"tcp4 0.0.0.0:30001"}},
		{"addresses of both families", model.IPv6, model.HealthCheck{Port: 30000, Addresses: mixed}, []string{"tcp6 [::1]:30000"}},
	} {
		bound = nil
		set(t, s, tt.family, tt.check)
		if !slices.Equal(bound, tt.want) {
			t.Errorf("%s: bound %q, want %q", tt.name, bound, tt.want)
		}
	}
}

func TestBusyPortIsReportedAndRetried(t *testing.T) {
	s := newPorts(t)
	port, release := occupy(t)
	check := model.HealthCheck{Port: port, LocalEndpoints: 1, Addresses: []netip.Addr{loopback1, loopback2}}

	err := s.Set(web, model.IPv4, check)
	if !errors.Is(err, syscall.EADDRINUSE) || !strings.Contains(err.Error(), "shop/web") {
		t.Fatalf("got %v, want EADDRINUSE with the Service's name", err)
	}
	if got := probe(t, loopback2, port).code; got != 200 {
		t.Errorf("the free address answers %d, want 200", got)
	}

	release()
	set(t, s, model.IPv4, check)
	if got := probe(t, loopback1, port).code; got != 200 {
		t.Errorf("after the retry: got %d, want 200", got)
	}

	s.Close()
	if got := probe(t, loopback1, port).code; got != 0 {
		t.Errorf("after Close: got %d, want a refusal", got)
	}
}

// Close closes every listener.
func (s *ServicePorts) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, port := range s.ports {
		port.closeExcept(nil)
	}
	clear(s.ports)
}
