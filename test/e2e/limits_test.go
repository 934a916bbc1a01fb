//go:build lab && long

package e2e

import (
	"fmt"
	"net/netip"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"

	"github.com/ipvs-proxy/ipvs-proxy/test/lab"
)

// These tests are not parallel: every other test's proxy would have to write their Services too.

// nthAddress counts in 10.b.0.0/16.
func nthAddress(b byte, n int) netip.Addr {
	return netip.AddrFrom4([4]byte{10, b, byte(n >> 8), byte(n)})
}

func TestSetWithMoreThan65536Entries(t *testing.T) {
	const ports, ranges = 10, 7000
	c := lab.NewCluster(t, lab.ClusterOptions{})
	proxy := c.A.StartProxy(t, lab.ProxyOptions{})
	c.A.Sync(t)
	// Each port and range is one entry. The client's range sorts last.
	sources := []string{c.Outside.Subnet[lab.IPv4].String()}
	for i := range ranges - 1 {
		sources = append(sources, nthAddress(200, 2*i).String()+"/32")
	}
	var servicePorts []corev1.ServicePort
	for i := range uint16(ports) {
		servicePorts = append(servicePorts, lab.Port(lab.TCP, 100+i, lab.TargetPort))
	}
	pod, started := c.B.Pods[0], time.Now()
	large := lab.CreateService(t, lab.Ready(pod), lab.LoadBalancer, lab.Ports(servicePorts...), lab.SourceRanges(sources...))
	c.A.Sync(t)
	t.Logf("%d entries took %v", ports*ranges, time.Since(started).Round(time.Millisecond))
	// It reads the set from the kernel.
	ask(t, c.A, "diff", 0)

	// A restart must read the whole set, and a later Service must find room in it.
	proxy.Restart(t)
	later := lab.CreateService(t, lab.Ready(pod), lab.LoadBalancer, lab.SourceRanges(sources[0]))
	c.A.Sync(t)
	guarded := append(large.LoadBalancerIP(), later.LoadBalancerIP()...).In(lab.IPv4)
	lab.Verify(t,
		lab.From(c.Outside.Via(c.A)).To(guarded).Reaches(pod).Probes(1),
		lab.From(c.Stranger.Via(c.A)).To(guarded).IsDropped())
}

func TestServiceWith5000Endpoints(t *testing.T) {
	const sliceCount, perSlice = 5, 1000
	lab.AllowManyFiles(t)
	c := lab.NewCluster(t, lab.ClusterOptions{})
	c.A.StartProxy(t, lab.ProxyOptions{})
	c.A.Sync(t)
	// One pod answers on all the addresses.
	pod := c.A.Pods[0]
	pod.Run(t, "ip", "route", "add", "local", "10.250.0.0/16", "dev", "lo")
	c.A.Run(t, "ip", "route", "add", "10.250.0.0/16", "via", pod.Addrs[lab.IPv4].String())

	started := time.Now()
	svc := lab.CreateService(t, nil, lab.SingleStack(lab.IPv4), overTCP)
	for s := range sliceCount {
		svc.SetSlice(t, lab.Slice{Name: fmt.Sprint(s), Edit: func(slice *discoveryv1.EndpointSlice) {
			for i := range perSlice {
				slice.Endpoints = append(slice.Endpoints, discoveryv1.Endpoint{Addresses: []string{nthAddress(250, 1+s*perSlice+i).String()}})
			}
		}})
	}
	c.A.Sync(t)
	t.Logf("%d endpoints took %v", sliceCount*perSlice, time.Since(started).Round(time.Millisecond))

	frontend := svc.ClusterIP()[0]
	conns := make([]*lab.Conn, sliceCount*perSlice)
	for i := range conns {
		conns[i] = c.A.Client.Connect(t, frontend)
	}
	verifyServers := func(wantServing int) {
		t.Helper()
		serving, servers := 0, c.A.LookUpServer(t, frontend).RealServers
		for at, server := range servers {
			if server.ActiveConnections != 1 {
				t.Fatalf("%s has %d connections, want 1", at, server.ActiveConnections)
			}
			serving += min(server.Weight, 1)
		}
		if len(servers) != len(conns) || serving != wantServing {
			t.Fatalf("%d of %d real servers take connections, want %d of %d", serving, len(servers), wantServing, len(conns))
		}
	}
	verifyServers(len(conns))

	// A restart must read them all, to find the thousand that now drain.
	c.A.Proxy().Stop(t)
	svc.DeleteSlice(t, "0")
	c.A.Proxy().Restart(t)
	c.A.Sync(t)
	verifyServers(len(conns) - perSlice)
	for _, conn := range conns {
		if err := conn.Echo(1); err != nil {
			t.Fatal(err)
		}
	}
}
