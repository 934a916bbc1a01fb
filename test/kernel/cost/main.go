//go:build lab

// Command cost times the calls that bypass the libraries, beside the libraries'
// own. Run it with: hack/lab.sh run ./test/kernel/cost
package main

import (
	"errors"
	"fmt"
	"log"
	"net/netip"
	"os"
	"time"

	mobyipvs "github.com/moby/ipvs"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/dataplane/ipset"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/dataplane/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/model"
)

const setName, setSize = "COST", 2000

func main() {
	if os.Getenv("LAB_SHARE") == "" {
		log.Fatal("this writes to the kernel: run it with hack/lab.sh")
	}
	must(ipvs.Load())
	table, sets := ipvs.New(), ipset.New()
	moby, mobyErr := mobyipvs.New("")
	handle, handleErr := netlink.NewHandle(unix.NETLINK_NETFILTER)
	f := model.Frontend{Addr: netip.MustParseAddr("192.0.2.1"), Port: 80, Protocol: model.TCP}
	must(errors.Join(mobyErr, handleErr, table.Create(f, ipvs.OptionsFor(model.IPv4, model.Balancing{Scheduler: "rr"})),
		sets.Create(setName, ipset.Shape{Type: ipset.Frontends})))
	var rs ipvs.RealServer
	for port := range uint16(5) {
		rs.Addr = netip.AddrPortFrom(f.Addr.Next(), port+1)
		must(table.AddReal(f, rs))
	}
	for port := range uint16(setSize) {
		must(sets.Add(setName, ipset.Entry{Frontend: model.Frontend{Addr: f.Addr, Port: port + 1, Protocol: f.Protocol}}))
	}
	service := &mobyipvs.Service{AddressFamily: unix.AF_INET, Address: f.Addr.AsSlice(), Port: f.Port, Protocol: unix.IPPROTO_TCP}
	destination := &mobyipvs.Destination{Address: rs.Addr.Addr().AsSlice(), Port: rs.Addr.Port()}
	entry := &netlink.IPSetEntry{IP: f.Addr.AsSlice(), Port: &f.Port, Replace: true}

	compare("write a real server", func() error { return table.UpdateReal(f, rs) },
		func() error { return moby.UpdateDestination(service, destination) })
	compare("list five real servers", func() error { return errorOf(table.RealServers(f)) },
		func() error { return errorOf(moby.GetDestinations(service)) })
	compare("add a set entry", func() error { return sets.Add(setName, ipset.Entry{Frontend: f}) },
		func() error { return handle.IpsetAdd(setName, entry) })
	compare(fmt.Sprintf("list %d set entries", setSize), func() error { return errorOf(sets.List(setName)) },
		func() error { return errorOf(handle.IpsetList(setName)) })
}

// compare gives the library's call a goroutine of its own, as the daemon must for every call.
func compare(what string, direct, library func() error) {
	ours := meanTime(direct)
	theirs := meanTime(func() error {
		done := make(chan error, 1)
		go func() { done <- library() }()
		return <-done
	})
	fmt.Printf("%-24s direct %-10v library %-10v %.1fx\n", what, ours.Round(time.Microsecond), theirs.Round(time.Microsecond), float64(theirs)/float64(ours))
}

func meanTime(call func() error) time.Duration {
	must(call())
	started, calls := time.Now(), 0
	for ; time.Since(started) < time.Second; calls++ {
		must(call())
	}
	return time.Since(started) / time.Duration(calls)
}

func errorOf[Result any](_ Result, err error) error { return err }

func must(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
