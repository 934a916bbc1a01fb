package plan

import (
	"flag"
	"fmt"
	"maps"
	"net/netip"
	"os"
	"reflect"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"pgregory.net/rapid"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/cluster/tracker"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/model"
)

// TestMain fixes the seed, so that CI is repeatable. Explore with -rapid.seed=0 -rapid.checks=N.
func TestMain(m *testing.M) {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "500", "rapid.steps": "80", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	os.Exit(m.Run())
}

// everyService answers by looking at each Service, as a check on the tracker's index.
type everyService map[model.ServiceName]*tracker.Service

func (all everyService) Oldest(f model.Frontend, role tracker.Role) (oldest *tracker.Service) {
	for _, s := range all {
		hasPort := s.External != nil && s.HasPort(f.Port, f.Protocol)
		asks := map[tracker.Role]bool{
			tracker.AsClusterIP:      s.ClusterIPs[model.IPv4] == f.Addr,
			tracker.AsExternalIP:     hasPort && slices.Contains(s.External.IPs, f.Addr),
			tracker.AsLoadBalancerIP: hasPort && slices.Contains(s.External.LoadBalancerIPs, f.Addr),
			tracker.AsNodePort:       slices.ContainsFunc(s.Ports, func(p tracker.Port) bool { return p.NodePort == f.Port && p.Protocol == f.Protocol }),
		}
		if asks[role] && s.ClusterIPs[model.IPv4].IsValid() && (oldest == nil || s.CompareAge(oldest) < 0) {
			oldest = s
		}
	}
	return oldest
}

// drawRival picks from few addresses and ports, so that Services collide in every role.
func drawRival(t *rapid.T, name string) *tracker.Service {
	clusterIP := rapid.SampledFrom([]string{"10.96.0.1", "10.96.0.2", "10.96.0.3", "10.96.0.4", "10.96.0.5", "192.168.0.1", "fd96::1"})
	addresses := rapid.SliceOfN(rapid.SampledFrom([]string{"203.0.113.1", "192.168.0.1", "10.96.0.1"}), 0, 2)
	port := rapid.SampledFrom([]int32{80, 30000, 30001})
	s := newService(name, clusterIP.Draw(t, "clusterIP"), rapid.Int64Range(1, 3).Draw(t, "created"))
	s.Spec.Type, s.Spec.ExternalIPs, s.Spec.Ports = corev1.ServiceTypeLoadBalancer, addresses.Draw(t, "externalIPs"), nil
	for _, ip := range addresses.Draw(t, "loadBalancerIPs") {
		s.Status.LoadBalancer.Ingress = append(s.Status.LoadBalancer.Ingress, corev1.LoadBalancerIngress{IP: ip})
	}
	for range rapid.IntRange(1, 2).Draw(t, "ports") {
		s.Spec.Ports = append(s.Spec.Ports, corev1.ServicePort{Port: port.Draw(t, "port"), NodePort: port.Draw(t, "nodePort")})
	}
	// The tracker indexes a Service in another way if it has many addresses and many ports.
	if rapid.IntRange(0, 3).Draw(t, "wide") == 3 {
		for i := range int32(17) {
			s.Spec.Ports = append(s.Spec.Ports, corev1.ServicePort{Port: 40000 + i})
			s.Spec.ExternalIPs = append(s.Spec.ExternalIPs, fmt.Sprint("2001:db8::", i+1))
		}
	}
	return tracker.ServiceFrom(s)
}

func TestPlanningOnlyWhatIsTakenKeepsEveryPlanCurrent(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		addresses := []netip.Addr{netip.MustParseAddr("192.168.0.1")}
		settings := &Settings{Scheduler: "rr", IgnoreExternalIPs: rapid.Bool().Draw(t, "ignoreExternalIPs")}
		node := NewNode(settings, model.IPv4, tracker.Node{}, addresses)
		cluster := tracker.New([]model.Family{model.IPv4}, func(model.Family) {})
		cluster.SetAddresses(addresses)
		services, plans := everyService{}, map[model.ServiceName]Plan{}
		drawName := func(t *rapid.T) model.ServiceName {
			return model.ServiceName{Namespace: "ns", Name: rapid.StringMatching("[a-e]").Draw(t, "name")}
		}
		t.Repeat(map[string]func(*rapid.T){
			"set": func(t *rapid.T) {
				name := drawName(t)
				services[name] = drawRival(t, name.Name)
				cluster.SetService(name, services[name])
			},
			"delete": func(t *rapid.T) {
				name := drawName(t)
				delete(services, name)
				cluster.SetService(name, nil)
			},
			"take": func(t *rapid.T) {
				cluster.Take(model.IPv4, func(changes tracker.Changes) {
					for _, change := range changes.Services {
						plans[change.Name] = node.Service(Input{Service: change.Service, Claims: changes.Claims})
					}
				})
				for _, name := range slices.SortedFunc(maps.Keys(services), model.ServiceName.Compare) {
					if want := node.Service(Input{Service: services[name], Claims: services}); !reflect.DeepEqual(plans[name], want) {
						t.Fatalf("%v has the plan %q, want %q", name, describe(plans[name]), describe(want))
					}
				}
			},
		})
	})
}
