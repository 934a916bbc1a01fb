package health

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/httpserve"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/model"
)

// ServicePorts keeps the healthCheckNodePort listeners. It is safe for
// concurrent use, and no client can delay its methods.
type ServicePorts struct {
	monitor *Monitor
	listen  func(network, address string) (net.Listener, error)

	mu    sync.Mutex
	ports map[serviceKey]*servicePort
}

type serviceKey struct {
	name   model.ServiceName
	family model.Family
}

// NewServicePorts returns a set without listeners. Its answers fail while m is
// unhealthy, since the count of endpoints may then be stale.
func NewServicePorts(m *Monitor) *ServicePorts {
	return &ServicePorts{monitor: m, listen: net.Listen, ports: map[serviceKey]*servicePort{}}
}

// Set makes a Service's listeners match check. Those that are still wanted
// stay open. If an address cannot be bound, Set opens the others and returns
// the first error; calling it again retries.
func (s *ServicePorts) Set(name model.ServiceName, family model.Family, check model.HealthCheck) error {
	s.mu.Lock()
	defer s.mu.Unlock()

	key := serviceKey{name, family}
	port := s.ports[key]
	if check.Port == 0 {
		if port != nil {
			port.closeExcept(nil)
			delete(s.ports, key)
		}
		return nil
	}
	if port == nil {
		port = &servicePort{name: name, monitor: s.monitor, stops: map[netip.AddrPort]func(){}}
		s.ports[key] = port
	}
	port.localEndpoints.Store(int64(check.LocalEndpoints))

	wanted := listenAddresses(check, family)
	port.closeExcept(wanted)
	var firstErr error
	for _, addr := range wanted {
		if port.stops[addr] != nil {
			continue
		}
		listener, err := s.listen(networks[family], addr.String())
		if err != nil {
			firstErr = cmp.Or(firstErr, fmt.Errorf("open health check port of Service %s: %w", name, err))
			continue
		}
		port.stops[addr] = httpserve.Start(listener, port)
	}
	return firstErr
}

// Each family listens alone, because it has its own count of endpoints.
var (
	networks  = [2]string{model.IPv4: "tcp4", model.IPv6: "tcp6"}
	wildcards = [2]netip.Addr{model.IPv4: netip.IPv4Unspecified(), model.IPv6: netip.IPv6Unspecified()}
)

func listenAddresses(c model.HealthCheck, family model.Family) []netip.AddrPort {
	if c.Addresses == nil {
		return []netip.AddrPort{netip.AddrPortFrom(wildcards[family], c.Port)}
	}
	var addrs []netip.AddrPort
	for _, addr := range c.Addresses {
		if model.FamilyOf(addr) == family {
			addrs = append(addrs, netip.AddrPortFrom(addr, c.Port))
		}
	}
	return addrs
}

// servicePort answers for one Service in one family.
type servicePort struct {
	name           model.ServiceName
	monitor        *Monitor
	localEndpoints atomic.Int64
	// stops has an entry for each open listener. ServicePorts.mu guards it.
	stops map[netip.AddrPort]func()
}

func (p *servicePort) closeExcept(wanted []netip.AddrPort) {
	for addr, stop := range p.stops {
		if !slices.Contains(wanted, addr) {
			stop()
			delete(p.stops, addr)
		}
	}
}

type serviceReport struct {
	Service             serviceID `json:"service"`
	LocalEndpoints      int64     `json:"localEndpoints"`
	ServiceProxyHealthy bool      `json:"serviceProxyHealthy"`
}

type serviceID struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
}

// ServeHTTP answers on every path, since load balancers differ in which they probe.
func (p *servicePort) ServeHTTP(w http.ResponseWriter, _ *http.Request) {
	report := serviceReport{
		Service:             serviceID(p.name),
		LocalEndpoints:      p.localEndpoints.Load(),
		ServiceProxyHealthy: p.monitor.Healthy(),
	}
	w.Header().Set("X-Load-Balancing-Endpoint-Weight", strconv.FormatInt(report.LocalEndpoints, 10))
	writeHeader(w, report.LocalEndpoints > 0 && report.ServiceProxyHealthy)
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "\t")
	_ = encoder.Encode(report) // It fails only if the client has gone.
}
