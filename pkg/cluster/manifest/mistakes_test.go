package manifest

import (
	"strings"
	"testing"
)

func service(spec string) string {
	return "{apiVersion: v1, kind: Service, metadata: {name: a}, spec: {" + spec + "}}"
}

func withPort(spec string) string { return service("ports: [{port: 80}], " + spec) }

func slice(fields string) string {
	return "{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, metadata: {name: a}, " + fields + "}"
}

func read(t *testing.T, content string) *Objects {
	t.Helper()
	objects := New()
	if err := objects.Read("f", strings.NewReader(content)); err != nil {
		t.Fatalf("%s: %v", content, err)
	}
	return objects
}

func TestAMistakeIsNamedAndSparesOtherObjects(t *testing.T) {
	for _, tt := range []struct{ content, want string }{
		{"{apiVersion: v1, kind: Servcie}", `no kind "Servcie"`},
		{"{apiVersion: apps/v1, kind: Service}", `"apiVersion: v1"`},
		{"{apiVersion: v1, kind: EndpointSlice}", `"apiVersion: discovery.k8s.io/v1"`},
		{"{apiVersion: discovery.k8s.io/v1beta1, kind: EndpointSlice}", `"apiVersion: discovery.k8s.io/v1"`},
		{"{apiVersion: v1, kind: List, Items: []}", `unknown field "Items"`},
		{"kind: Service\napiVersion: apps/v1\nkind: Deployment", `line 3: the key "kind" is repeated`},
		{`{"apiVersion": "v1", "kind": "Service", "kind": "Pod"}`, `duplicate field "kind"`},
		{"{apiVersion: v1, kind: List, items: [" + withPort("ports: [{port: 81}]") + "]}", `item 1: "a": line 1: the key "ports" is repeated`},
		{strings.Replace(withPort(""), "name: a", "name: A", 1), "metadata.name: Invalid"},
		{service(""), "spec.ports: Required"},
		{service("ports: [{port: 70000}]"), "spec.ports[0].port: Invalid"},
		{service("ports: [{port: 80, protocol: udp}]"), "spec.ports[0].protocol: Unsupported"},
		{service("ports: [{port: 80, name: a}, {port: 81}]"), "spec.ports[1].name: Required"},
		{service("ports: [{port: 80, name: a}, {port: 80, name: b}]"), "spec.ports[1].port: Duplicate"},
		{service("ports: [{port: 80, nodePort: 30080}]"), "spec.ports[0].nodePort: Forbidden"},
		{withPort("clusterIP: none"), "spec.clusterIP: Invalid"},
		{withPort("clusterIP: None, type: NodePort"), "cannot be headless"},
		{withPort("clusterIP: 10.0.0.1, clusterIPs: [10.0.0.2]"), "the first of clusterIPs"},
		{withPort("clusterIPs: [10.0.0.1, 10.0.0.2]"), "one address of each family"},
		{withPort("clusterIP: 10.0.0.1, ipFamilies: [IPv6]"), "the family in ipFamilies[0]"},
		{withPort("ipFamilies: [ipv6]"), "spec.ipFamilies[0]: Unsupported"},
		{withPort("ipFamilyPolicy: DualStack"), "spec.ipFamilyPolicy: Unsupported"},
		{withPort("internalTrafficPolicy: local"), "spec.internalTrafficPolicy: Unsupported"},
		{withPort("externalTrafficPolicy: Local"), "spec.externalTrafficPolicy: Forbidden"},
		{withPort("externalIPs: [127.0.0.1]"), "spec.externalIPs[0]: Invalid"},
		{withPort("sessionAffinity: ClientIP, sessionAffinityConfig: {clientIP: {timeoutSeconds: 0}}"), "timeoutSeconds: Invalid"},
		{withPort("type: LoadBalancer, loadBalancerSourceRanges: [10.0.0.1]"), "spec.loadBalancerSourceRanges[0]: Invalid"},
		{withPort("type: LoadBalancer, loadBalancerIP: 10.0.0"), "spec.loadBalancerIP: Invalid"},
		{withPort("type: LoadBalancer, healthCheckNodePort: 30000"), "spec.healthCheckNodePort: Forbidden"},
		{slice("endpoints: []"), "addressType: Required"},
		{slice("addressType: ipv4"), "addressType: Unsupported"},
		{slice("addressType: IPv4, ports: [{port: 80, protocol: tcp}]"), "ports[0].protocol: Unsupported"},
		{slice("addressType: IPv4, endpoints: [{addresses: ['fd00::1']}]"), "of the slice's addressType"},
		{slice("addressType: IPv4, endpoints: [{addresses: [db.example.org]}]"), "endpoints[0].addresses[0]: Invalid"},
		{slice("addressType: IPv4, endpoints: [{addresses: [10.0.0.1], nodeName: Node-1}]"), "endpoints[0].nodeName: Invalid"},
		{slice("addressType: IPv4, endpoints: [{addresses: [10.0.0.1], ready: false}]"), `unknown field "endpoints[0].ready"`},
		{"{apiVersion: v1, kind: Endpoints, metadata: {name: a}, subsets: [{addresses: [{ip: x}]}]}", "subsets[0].addresses[0].ip: Invalid"},
		{"{apiVersion: v1, kind: Node, metadata: {name: a}, status: {addresses: [{type: internalIP, address: 10.0.0.1}]}}", "type: Unsupported"},
		{"{apiVersion: v1, kind: Node, metadata: {name: a}, spec: {podCIDR: 10.0.0.0}}", "spec.podCIDR: Invalid"},
	} {
		o := read(t, tt.content+"\n---\n"+jsonService("good"))
		kept := len(o.services) + len(o.slices) + len(o.endpoints) + len(o.nodes)
		if len(o.Mistakes) != 1 || !strings.Contains(o.Mistakes[0].Error(), tt.want) || kept != 1 {
			t.Errorf("%s: got %d objects and %v, want one object and %q", tt.content, kept, o.Mistakes, tt.want)
		}
	}
}

func TestWhatAClusterTakesIsNoMistake(t *testing.T) {
	for _, content := range []string{
		"{apiVersion: v1, kind: List, items: [], metadata: {resourceVersion: ''}}",
		"{apiVersion: v1, kind: List, items: [{apiVersion: apps/v1, kind: Deployment, metadata: {labels: {a: b, a: b}}}]}",
		"{apiVersion: example.org/v1, kind: AllowList, spec: {}}",
		"{apiVersion: longhorn.io/v1beta2, kind: Node}",
		withPort("") + "\n...\n",
		service("type: ExternalName, externalName: example.org"),
		service("type: NodePort, ports: [{name: a, port: 53, nodePort: 30053}, {name: b, port: 53, nodePort: 30053, protocol: UDP}]"),
		withPort("type: LoadBalancer, loadBalancerSourceRanges: [' 10.0.0.0/8 ']"),
		withPort("externalIPs: [192.0.2.1], externalTrafficPolicy: Local"),
		slice("addressType: IPv4, endpoints: null, ports: null"),
	} {
		if got := read(t, content).Mistakes; len(got) > 0 {
			t.Errorf("%s: %v", content, got)
		}
	}
}

func TestADumpFromANewerClusterIsStillPlanned(t *testing.T) {
	o := read(t, strings.Replace(withPort("novelty: true"), "name: a", "name: a, resourceVersion: '5'", 1))
	if len(o.services) != 1 || len(o.Mistakes) != 1 {
		t.Errorf("got %d Services and %v, want the Service and its unknown field", len(o.services), o.Mistakes)
	}
}
