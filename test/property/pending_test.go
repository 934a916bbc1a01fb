package property

import (
	"net/netip"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/loop"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/model"
	"github.com/ipvs-proxy/ipvs-proxy/test/fake"
)

// slowNode has the iptables firewall, and has served its first Service.
type slowNode struct {
	*fake.Process
	kernel     *fake.Kernel
	background fake.Background
}

func startSlowNode() *slowNode {
	n := &slowNode{kernel: fake.New()}
	n.Process = n.kernel.Start(settings, n.background.Attach)
	n.SetService(service("db", "10.96.0.9"))
	n.SetSlice(slice("db", "10.0.0.8"))
	n.Sync(false)
	return n
}

// expose makes web a Local LoadBalancer on some addresses, with an endpoint on this node.
func (n *slowNode) expose(addrs ...string) loop.Outcome {
	web, endpoints := service("web", "10.96.0.1"), slice("web", "10.0.0.1")
	web.Spec.Type, web.Spec.ExternalTrafficPolicy, web.Spec.HealthCheckNodePort = corev1.ServiceTypeLoadBalancer, corev1.ServiceExternalTrafficPolicyLocal, 31000
	web.Spec.ExternalIPs, endpoints.Endpoints[0].NodeName = addrs, new("here")
	n.SetService(web)
	n.SetSlice(endpoints)
	return n.Sync(false)
}

func (n *slowNode) finishOneWrite() {
	n.background.Run()
	n.Pass(0)
}

func (n *slowNode) want(t *testing.T, entrances, healthyEndpoints int) {
	t.Helper()
	entered := n.kernel.Entries("IPVS-PROXY-4-ENTRANCES")
	healthy := n.Checks[model.IPv4][model.ServiceName{Namespace: "default", Name: "web"}].LocalEndpoints
	if len(entered) != entrances || healthy != healthyEndpoints {
		t.Fatalf("the entrances are %v, and the health check has %d endpoints; want %d and %d", entered, healthy, entrances, healthyEndpoints)
	}
}

func TestOtherChangesPassADivertThatIsBeingWritten(t *testing.T) {
	n := startSlowNode()
	if outcome := n.expose("198.51.100.1"); outcome != loop.Settled || n.Inspector().Status().Pending.Services != 1 {
		t.Errorf("got outcome %v and %+v, want one Service that is pending and has not failed", outcome, n.Inspector().Status().Pending)
	}
	n.SetSlice(slice("db", "10.0.0.9"))
	n.Sync(false)
	n.Check()
	wantReals(t, n.kernel, "10.96.0.9", "10.0.0.8=0 10.0.0.9=1")
	n.want(t, 0, 0)

	n.finishOneWrite()
	n.want(t, 1, 1)
	// A load balancer must not lose every node because its Service gains an address.
	n.expose("198.51.100.1", "198.51.100.2")
	n.want(t, 1, 1)
	n.finishOneWrite()
	n.want(t, 2, 1)
	wantWarnings(t, n.Process)
}

func TestAnAddressThatReturnsWaitsForItsDivertsRemoval(t *testing.T) {
	n := startSlowNode()
	n.expose("198.51.100.1")
	n.finishOneWrite()
	n.expose()
	n.expose("198.51.100.1")
	n.want(t, 0, 1)
	n.finishOneWrite()
	n.want(t, 0, 1)
	n.finishOneWrite()
	n.want(t, 1, 1)
}

func TestADivertThatOutlivesItsServiceIsRemoved(t *testing.T) {
	n := startSlowNode()
	before := n.kernel.String()
	n.expose("198.51.100.1")
	n.Tracker.SetService(model.ServiceName{Namespace: "default", Name: "web"}, nil)
	n.Sync(false)
	n.finishOneWrite()
	n.finishOneWrite()
	if after := n.kernel.String(); after != before {
		t.Errorf("the kernel had\n%s\nand now has\n%s", before, after)
	}
}

func TestADivertThatFailsInTheBackgroundIsReported(t *testing.T) {
	n := startSlowNode()
	n.kernel.Fault = failing("iptables restore")
	n.expose("198.51.100.1")
	n.finishOneWrite()
	n.want(t, 0, 0)
	if status := n.Inspector().Status(); len(status.Problems) != 1 || status.Pending.Services != 0 {
		t.Errorf("got %+v, want one problem and nothing pending", status)
	}
	n.kernel.Fault = nil
	n.Sync(true)
	n.finishOneWrite()
	n.want(t, 1, 1)
	if views := n.Diverts(model.IPv4).Of(tcp("198.51.100.1")); views.Inside != netip.MustParseAddrPort("10.96.0.1:80") {
		t.Errorf("the frontend is diverted to %+v", views)
	}
}

func TestADivertThatIsAlwaysRefusedGetsItsEvent(t *testing.T) {
	n := startSlowNode()
	// The fixed rules need no write, so only the divert fails.
	n.kernel.Fault = failing("iptables restore")
	n.expose("198.51.100.1")
	n.finishOneWrite()
	for range 4 {
		if outcome := n.Sync(true); outcome == loop.Settled || n.background.Run() {
			t.Fatalf("a retry had the outcome %v, or went to the background again", outcome)
		}
	}
	wantWarnings(t, n.Process, "web ProgrammingFailed")
}

func TestARemovedUDPNodePortLosesItsDivertedFlows(t *testing.T) {
	n := startSlowNode()
	dns, endpoints := service("dns", "10.96.0.10"), slice("dns", "10.0.0.1")
	dns.Spec.Type, dns.Spec.ExternalTrafficPolicy = corev1.ServiceTypeNodePort, corev1.ServiceExternalTrafficPolicyLocal
	dns.Spec.Ports[0].Protocol, dns.Spec.Ports[0].NodePort, endpoints.Ports[0].Protocol = corev1.ProtocolUDP, 30053, new(corev1.ProtocolUDP)
	n.NodeAddresses([]netip.Addr{netip.MustParseAddr("192.0.2.1")})
	n.SetService(dns)
	n.SetSlice(endpoints)
	n.Sync(false)
	n.finishOneWrite()

	var asked []string
	n.kernel.AskedOfFlows = func(request string) { asked = append(asked, request) }
	dns = dns.DeepCopy()
	dns.Spec.Type, dns.Spec.ExternalTrafficPolicy, dns.Spec.Ports[0].NodePort = corev1.ServiceTypeClusterIP, "", 0
	n.SetService(dns)
	n.Sync(false)
	n.finishOneWrite()
	if !slices.Contains(asked, "clean 192.0.2.1:30053/udp but for [] []") {
		t.Errorf("conntrack was asked to %q", asked)
	}
}
