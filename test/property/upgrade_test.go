package property

import (
	"errors"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/kernel/ipset"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/kernel/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/kernel/vip"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/kernel/xtables"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/model"
	"github.com/ipvs-proxy/ipvs-proxy/test/fake"
)

// The lab upgrades from the real first release. This kills the upgrade at every call, which the lab cannot.

var (
	steered, steeredPod = tcp("198.51.100.1"), tcp("10.0.0.1").AddrPort()
	steeringRoute       = vip.Local{Kind: vip.Steered, Addr: steered.Addr}
	steeringChain       = xtables.ChainID{Table: xtables.Raw, Name: "IPVS-PROXY-PREROUTING"}
)

// steeringKernel has one connection to an external address, as format 1 served it.
func steeringKernel(t *testing.T) *fake.Kernel {
	kernel := fake.New()
	k, errs := kernel.Open(model.IPv4), []error{}
	for _, set := range []string{"IPVS-PROXY-4-SERVERS", "IPVS-PROXY-4-STEERED"} {
		errs = append(errs, k.Sets.Create(set, ipset.Shape{Type: ipset.Frontends}), k.Sets.Add(set, ipset.Entry{Frontend: steered})[0])
	}
	_, err := k.Rules.Ensure([]xtables.Chain{{ChainID: steeringChain, From: "PREROUTING", Rules: []string{"-m set --match-set IPVS-PROXY-4-STEERED dst,dst -j MARK"}}})
	err = errors.Join(errors.Join(errs...), err, k.Sets.Create("IPVS-PROXY-4-PASSED", ipset.Shape{Type: ipset.Frontends}), k.Addresses.StartAdding([]vip.Local{steeringRoute}, netip.Addr{})()[0],
		k.IPVS.Create(ipvs.Server{Frontend: steered, Options: ipvs.Options{Scheduler: "rr"}})[0], k.IPVS.AddReals(ipvs.Destination{Frontend: steered, Real: ipvs.Real{Addr: steeredPod, RealOptions: ipvs.RealOptions{Weight: 1}}})[0])
	if err != nil {
		t.Fatal(err)
	}
	kernel.SteeringRule[model.IPv4] = true
	kernel.SetConnections(steered, steeredPod, 1)
	return kernel
}

func startWithExternalIP(kernel *fake.Kernel) *fake.Process {
	p, web := kernel.Start(settings), service("web", "10.96.0.1")
	web.Spec.ExternalIPs = []string{steered.Addr.String()}
	p.SetService(web)
	p.SetSlice(slice("web", steeredPod.Addr().String()))
	return p
}

func work(p *fake.Process) {
	p.Sync(false)
	p.Pass(3 * time.Minute)
	p.Check()
}

func TestSteeringStaysUntilItHasDrainedWhereverTheUpgradeIsKilled(t *testing.T) {
	cold := fake.New()
	work(startWithExternalIP(cold))
	for calls, killed := 0, true; killed; calls++ {
		kernel, left := steeringKernel(t), calls
		kernel.Wrote = func(call string) {
			rules, hooked := kernel.Chain(model.IPv4, steeringChain)
			reals := kernel.Servers()[steered]
			if len(reals) != 1 || len(rules) != 1 || !hooked || !kernel.IsLocal(steeringRoute) || !kernel.SteeringRule[model.IPv4] ||
				!kernel.Contains("IPVS-PROXY-4-STEERED", ipset.Entry{Frontend: steered}) {
				t.Fatalf("%s cut the open connection:\n%v", call, kernel)
			}
			if reals[0].Weight == 0 && !strings.Contains(kernel.String(), "-d 198.51.100.1 -p tcp --dport 80 -j DNAT") {
				t.Fatalf("after %s, nothing takes new connections:\n%v", call, kernel)
			}
		}
		kernel.Fault = func(string) fake.Fault {
			if left--; left < 0 {
				return fake.Refused
			}
			return fake.None
		}
		p := startWithExternalIP(kernel)
		work(p)
		if left >= 0 {
			kernel.Wrote = nil
			kernel.SetConnections(steered, steeredPod, 0)
			work(p)
		}
		killed, kernel.Fault = left < 0, nil

		p = startWithExternalIP(kernel)
		work(p)
		kernel.Wrote = nil
		kernel.SetConnections(steered, steeredPod, 0)
		work(p)
		if diff := cmp.Diff(cold.String(), kernel.String()); diff != "" {
			t.Fatalf("killed after %d calls, the kernel differs from a cold start (-want +got):\n%s", calls, diff)
		}
	}
}
