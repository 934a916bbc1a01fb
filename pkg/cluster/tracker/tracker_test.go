package tracker

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/model"
)

var sharedAddress = netip.MustParseAddr("203.0.113.1")

func numbered(n int) model.ServiceName {
	return model.ServiceName{Namespace: "ns", Name: fmt.Sprint(n)}
}

// tenant returns the n-th oldest Service, with a port on the shared address.
func tenant(n int, port uint16) *Service {
	return &Service{
		Name: numbered(n), Created: int64(n), ClusterIPs: [2]netip.Addr{netip.AddrFrom4([4]byte{10, 96, byte(n >> 8), byte(n)})},
		Ports: []Port{{Port: port, Protocol: model.TCP}}, External: &External{IPs: []netip.Addr{sharedAddress}},
	}
}

func newTracker() *Tracker { return New([]model.Family{model.IPv4}, func(model.Family) {}) }

func takeNames(cluster *Tracker) (names []string) {
	cluster.Take(model.IPv4, func(changes Changes) {
		for _, change := range changes.Services {
			names = append(names, change.Name.Name)
		}
	})
	return names
}

func TestAChangeTouchesOnlyTheServicesThatItCanAffect(t *testing.T) {
	withAffinity := func(s *Service) *Service {
		s.AffinitySeconds = 1
		return s
	}
	// Services 1 to 3 compete for port 80. The others have a port to themselves.
	for name, tt := range map[string]struct {
		number  int
		becomes *Service
		want    []string
	}{
		"a Service takes a free port":        {50, tenant(50, 9), []string{"50"}},
		"a Service leaves its own port":      {50, nil, []string{"50"}},
		"a younger rival comes":              {50, tenant(50, 80), []string{"50"}},
		"a loser goes":                       {2, nil, []string{"2"}},
		"the winner changes and keeps it":    {1, withAffinity(tenant(1, 80)), []string{"1"}},
		"the winner goes":                    {1, nil, []string{"1", "2", "3"}},
		"an older rival comes":               {0, tenant(0, 80), []string{"0", "1", "2", "3"}},
		"a loser takes a younger one's port": {3, tenant(3, 1050), []string{"3", "50"}},
	} {
		cluster := newTracker()
		for n := 1; n <= 100; n++ {
			port := uint16(1000 + n)
			if n <= 3 {
				port = 80
			}
			cluster.SetService(numbered(n), tenant(n, port))
		}
		takeNames(cluster)
		cluster.SetService(numbered(tt.number), tt.becomes)
		if got := takeNames(cluster); !slices.Equal(got, tt.want) {
			t.Errorf("%s: got %v to plan again, want %v", name, got, tt.want)
		}
	}
}

// wideTenant returns the oldest Service, with so many addresses and as many ports from firstPort on.
func wideTenant(count, firstPort uint16) *Service {
	wide := tenant(1, firstPort)
	for n := range count - 1 {
		wide.Ports = append(wide.Ports, Port{Port: firstPort + n + 1, Protocol: model.TCP})
		wide.External.IPs = append(wide.External.IPs, wide.External.IPs[n].Next())
	}
	return wide
}

func TestAWideServiceThatChangesItsPortsTouchesItsRivals(t *testing.T) {
	cluster := newTracker()
	cluster.SetService(numbered(1), wideTenant(100, 1000))
	cluster.SetService(numbered(2), tenant(2, 80))
	takeNames(cluster)
	cluster.SetService(numbered(1), wideTenant(100, 1))
	if got, want := takeNames(cluster), []string{"1", "2"}; !slices.Equal(got, want) {
		t.Errorf("got %v to plan again, want %v", got, want)
	}
}

func TestClaimsDoNotMultiplyAddressesByPorts(t *testing.T) {
	const each = 500
	wide := wideTenant(each, 1)
	cluster := newTracker()
	cluster.SetService(wide.Name, wide)
	if got := len(cluster.claims.oldest); got > 3*each {
		t.Errorf("%d addresses and %[1]d ports made %d claims", each, got)
	}
	cluster.SetService(wide.Name, nil)
	if left := len(cluster.claims.oldest) + len(cluster.claims.younger); left > 0 {
		t.Errorf("%d claims outlived their Service", left)
	}
}

func TestSlicesAreReplacedAndRemovedInAnyOrder(t *testing.T) {
	cluster, want := newTracker(), map[string]*Slice{}
	random := rand.New(rand.NewPCG(1, 1))
	for range 1000 {
		name := numbered(random.IntN(10))
		if random.IntN(3) == 0 {
			delete(want, name.Name)
		} else {
			want[name.Name] = &Slice{name: name.Name, Service: numbered(random.IntN(2))}
		}
		cluster.SetSlice(name, want[name.Name])

		got, count := map[string]*Slice{}, 0
		for owner := range 2 {
			_, owned := cluster.Lookup(numbered(owner))
			for _, slice := range owned {
				got[slice.name] = slice
				count++
			}
		}
		if count != len(want) || !maps.Equal(got, want) {
			t.Fatalf("got the %d slices %v, want %v", count, got, want)
		}
	}
}
