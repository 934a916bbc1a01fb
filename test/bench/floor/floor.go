//go:build lab

// Package floor is the least program that could do a proxy's work. For a start
// it writes each Service's virtual servers, addresses and main set entries, from
// messages that are already encoded. For a change it has one watch and makes one netlink write.
// It writes no iptables rules or nftables sets, reads nothing back and survives no fault.
package floor

import (
	"cmp"
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"net/netip"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	discovery "k8s.io/client-go/kubernetes/typed/discovery/v1"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/ipvs-proxy/ipvs-proxy/test/bench/workload"
)

// Ready is what the floor prints when it has everything in memory.
const Ready = "ready"

// Input is the first value that the floor reads, as a gob. It starts writing
// when a second value, a bool, arrives.
type Input struct {
	Kubeconfig string
	NodeIP     workload.Addr
	Services   []workload.Service
}

// The sets, named after the daemon's.
const (
	serversSet     = "SERVERS"
	masqueradedSet = "MASQUERADED"
	claimedSet     = "CLAIMED"
)

type kernel struct {
	sets, ipvs, routes *socket
	ipvsFamily         uint16
	link               uint32
	nodeIP             workload.Addr
	services           map[int]workload.Service
}

// Run runs the floor until it fails or is killed.
func Run(in io.Reader, out io.Writer) error {
	var input Input
	decoder := gob.NewDecoder(in)
	if err := decoder.Decode(&input); err != nil {
		return fmt.Errorf("reading the Services: %w", err)
	}
	k, err := openKernel(input.NodeIP)
	if err != nil {
		return err
	}
	for _, s := range input.Services {
		k.addService(s)
	}
	events, err := watchSlices(input.Kubeconfig)
	if err != nil {
		return err
	}
	fmt.Fprintln(out, Ready)
	if err := decoder.Decode(new(bool)); err != nil {
		return fmt.Errorf("waiting for the start: %w", err)
	}
	for err = k.flush(); err == nil; err = k.flush() {
		slice, ok := (<-events.ResultChan()).Object.(*discoveryv1.EndpointSlice)
		if !ok {
			return errors.New("the watch ended")
		}
		k.follow(slice)
	}
	return err
}

func openKernel(nodeIP workload.Addr) (*kernel, error) {
	family, err := netlink.GenlFamilyGet("IPVS")
	if err != nil {
		return nil, fmt.Errorf("looking for IPVS: %w", err)
	}
	link := &netlink.Dummy{LinkAttrs: netlink.NewLinkAttrs()}
	link.Name = "floor0"
	if err := netlink.LinkAdd(link); err != nil {
		return nil, fmt.Errorf("adding the dummy interface: %w", err)
	}
	for name, kind := range map[string]string{serversSet: "hash:ip,port", masqueradedSet: "hash:ip,port", claimedSet: "hash:ip"} {
		if err := netlink.IpsetCreate(name, kind, netlink.IpsetCreateOptions{Family: unix.AF_INET, Revision: 2}); err != nil {
			return nil, fmt.Errorf("creating ipset %s: %w", name, err)
		}
	}
	k := &kernel{ipvsFamily: family.ID, link: uint32(link.Index), nodeIP: nodeIP, services: map[int]workload.Service{}}
	var errs [3]error
	k.sets, errs[0] = openSocket(unix.NETLINK_NETFILTER)
	k.ipvs, errs[1] = openSocket(unix.NETLINK_GENERIC)
	k.routes, errs[2] = openSocket(unix.NETLINK_ROUTE)
	return k, errors.Join(errs[:]...)
}

// watchSlices watches from now on, without the objects that exist.
func watchSlices(kubeconfig string) (watch.Interface, error) {
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	if err != nil {
		return nil, err
	}
	config.ContentType = runtime.ContentTypeProtobuf
	client, err := discovery.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	api := client.EndpointSlices(metav1.NamespaceAll)
	list, err := api.List(context.Background(), metav1.ListOptions{Limit: 1})
	if err != nil {
		return nil, err
	}
	return api.Watch(context.Background(), metav1.ListOptions{ResourceVersion: list.ResourceVersion})
}

// flush keeps the daemon's order: entries, servers, and then addresses.
func (k *kernel) flush() error { return cmp.Or(k.sets.flush(), k.ipvs.flush(), k.routes.flush()) }

// frontends returns those of a Service, the ClusterIP's main port first.
func (k *kernel) frontends(s workload.Service) []frontend {
	all := []frontend{{s.ClusterIP(), workload.Port}}
	if s.Fixed > 0 {
		all = append(all, frontend{s.ClusterIP(), workload.SidePort})
	}
	if s.NodePort() != 0 {
		all = append(all, frontend{k.nodeIP, s.NodePort()})
	}
	if s.LoadBalancerIP() != 0 {
		all = append(all, frontend{s.LoadBalancerIP(), workload.Port})
	}
	return all
}

func (k *kernel) addService(s workload.Service) {
	k.services[s.ID] = s
	for i, f := range k.frontends(s) {
		k.addEntry(serversSet, f)
		k.addVirtualServer(f)
		if i == 0 {
			k.writeRealServers(newDest, f, s.FixedEndpoints()...)
		}
		k.writeRealServers(newDest, f, s.Endpoints[:]...)
		if f.addr != s.ClusterIP() {
			k.addEntry(masqueradedSet, f)
		}
	}
	k.addEntry(claimedSet, frontend{addr: s.ClusterIP()})
	k.bind(s.ClusterIP())
}

// follow queues the writes for a slice. A Service's address follows from its
// name, which spares the floor a watch on Services.
func (k *kernel) follow(slice *discoveryv1.EndpointSlice) {
	id, ok := workload.IDOf(slice.Labels[discoveryv1.LabelServiceName])
	if !ok || len(slice.Endpoints) != workload.SliceSize {
		return
	}
	s, known := k.services[id]
	if !known {
		k.addService(workload.Ordinary(id))
		return
	}
	for i, endpoint := range slice.Endpoints {
		addr := workload.AddrOf(netip.MustParseAddr(endpoint.Addresses[0]).AsSlice())
		if addr == s.Endpoints[i] {
			continue
		}
		for _, f := range k.frontends(s) {
			k.writeRealServers(newDest, f, addr)
			k.writeRealServers(deleteDest, f, s.Endpoints[i])
		}
		s.Endpoints[i] = addr
	}
	k.services[id] = s
}
