//go:build lab

// Command demo shows a Service balancing real connections in the lab, or opens
// a shell there. Start it with "make demo" or "make shell".
package main

import (
	"flag"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/ipvs-proxy/ipvs-proxy/test/lab"
)

func main() {
	shell := flag.Bool("shell", false, "open a shell on a node in place of the tour")
	flag.Parse()
	fmt.Println("Waiting for the API server...")
	lab.Run(func(t lab.T) {
		step("Starting %s on two nodes, each a network namespace with pods of its own", lab.Tested())
		c := lab.Shared(t)
		pods := []lab.Party{c.A.Pods[0], c.A.Pods[1], c.B.Pods[0]}
		svc := lab.CreateService(t, lab.Ready(pods...), lab.Named("web"), lab.NodePort,
			lab.Ports(lab.Port(lab.TCP, lab.ServicePort, lab.TargetPort)))
		c.Sync(t)
		step("Created the Service web: ClusterIP %s, NodePort %d, endpoints %v", svc.Spec.ClusterIP, svc.Spec.Ports[0].NodePort, pods)
		if *shell {
			openShell(t, c, svc)
		} else {
			tour(t, c, svc)
		}
	})
}

func tour(t lab.T, c *lab.Cluster, svc *lab.Service) {
	clusterIP, nodePort := svc.ClusterIP().In(lab.IPv4)[0], svc.NodePort(c.A).In(lab.IPv6)[0]

	step("A pod (%s) opens 30 connections to the ClusterIP, %s", c.A.Client.Addrs[lab.IPv4], clusterIP)
	showSpread(t, c.A.Client, clusterIP)
	step("An outside client (%s) opens 30 to the NodePort, %s, and is masqueraded", c.Outside.Addrs[lab.IPv6], nodePort)
	showSpread(t, c.Outside.Host, nodePort)

	leaving := c.B.Pods[0]
	held := connectTo(t, c.A.Client, clusterIP, leaving)
	step("One more connection stays open, to %s. The IPVS table of %s:", leaving, c.A)
	showTable(t, c.A, clusterIP)

	step("Scaling down: %s (%s) leaves the Service. 30 new connections:", leaving, leaving.Addrs[lab.IPv4])
	svc.SetEndpoints(t, lab.Ready(c.A.Pods[0], c.A.Pods[1])...)
	c.Sync(t)
	showSpread(t, c.A.Client, clusterIP)
	step("Its real server drains at weight 0:")
	showTable(t, c.A, clusterIP)
	if err := held.Echo(100); err != nil {
		t.Fatalf("the open connection broke: %v", err)
	}
	step("The open connection to %s still works. To look around yourself: make shell", leaving)
}

func step(format string, args ...any) { fmt.Printf("\n==> "+format+"\n", args...) }

func showSpread(t lab.T, client *lab.Host, to lab.Frontend) {
	counts, last := map[string]int{}, map[string]lab.Answer{}
	for range 30 {
		answer, err := client.Probe(to)
		if err != nil {
			t.Fatalf("%s to %s: %v", client, to, err)
		}
		counts[answer.Backend]++
		last[answer.Backend] = answer
	}
	for _, pod := range slices.Sorted(maps.Keys(counts)) {
		fmt.Printf("    %s %-16s %2d, from %s\n", pod, strings.Repeat("#", counts[pod]), counts[pod], last[pod].Source.Addr())
	}
}

func showTable(t lab.T, n *lab.Node, f lab.Frontend) {
	for line := range strings.Lines(n.Run(t, "ipvsadm", "--list", "--numeric", "--tcp-service", f.Addr.String())) {
		fmt.Print("    ", line)
	}
}

// connectTo dials until the balancing picks the wanted pod.
func connectTo(t lab.T, client *lab.Host, to lab.Frontend, pod *lab.Host) *lab.Conn {
	for range 100 {
		conn := client.Connect(t, to)
		if conn.Answer.Backend == pod.Name {
			return conn
		}
		conn.Close()
	}
	t.Fatalf("no connection reached %s", pod)
	return nil
}
