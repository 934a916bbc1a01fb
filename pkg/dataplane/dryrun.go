package dataplane

import (
	"errors"
	"fmt"
	"net/netip"
	"syscall"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/kernel/ipset"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/kernel/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/kernel/nft"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/kernel/vip"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/kernel/xtables"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/model"
)

// These types read the real kernel, and note each write in place of making it.
// None embeds its facility, so that a write which is added there cannot slip through.

var errNotInDryRun = errors.New("a dry run does not make this call")

type dryTable struct {
	*dryRun
	real ipvs.Table
}

func (t dryTable) List() ([]model.Frontend, error)                  { return t.real.List() }
func (t dryTable) Get(f model.Frontend) (ipvs.Options, bool, error) { return t.real.Get(f) }
func (t dryTable) Usage(f model.Frontend) (ipvs.Usage, bool, error) { return t.real.Usage(f) }
func (t dryTable) RealServers(f model.Frontend) ([]ipvs.RealServer, error) {
	return t.real.RealServers(f)
}
func (dryTable) CreateAll([]ipvs.NewServer) []error { panic(errNotInDryRun) }
func (dryTable) AddReals([]ipvs.NewReal) []error    { panic(errNotInDryRun) }

func (t dryTable) Create(f model.Frontend, _ ipvs.Options) error {
	t.missingServers[f] = true
	return t.note(model.KindVirtualServer, Missing, f, "virtual server %v", f)
}

func (t dryTable) Update(f model.Frontend, wanted ipvs.Options) error {
	have, _, err := t.real.Get(f)
	return errors.Join(err, t.note(model.KindVirtualServer, Altered, f, "virtual server %v has %v, not %v", f, have, wanted))
}

func (t dryTable) Delete(f model.Frontend) error {
	_, exists, err := t.real.Get(f)
	if err == nil && !exists {
		return syscall.ESRCH
	}
	return errors.Join(err, t.note(model.KindVirtualServer, Unwanted, f, "virtual server %v", f))
}

func (t dryTable) AddReal(f model.Frontend, rs ipvs.RealServer) error {
	if t.missingServers[f] {
		return nil
	}
	return t.note(model.KindRealServer, Missing, f, "real server %v of %v", rs.Addr, f)
}

func (t dryTable) UpdateReal(f model.Frontend, rs ipvs.RealServer) error {
	if rs.Weight == 0 {
		return t.DeleteReal(f, rs.Addr)
	}
	return t.note(model.KindRealServer, Altered, f, "real server %v of %v should forward by NAT, with weight %d and cap %d", rs.Addr, f, rs.Weight, rs.UpperThreshold)
}

func (t dryTable) DeleteReal(f model.Frontend, addr netip.AddrPort) error {
	return t.note(model.KindRealServer, Unwanted, f, "real server %v of %v", addr, f)
}

type drySets struct {
	*dryRun
	real ipset.Sets
}

func (s drySets) Headers() (map[string]ipset.Header, error)        { return s.real.Headers() }
func (s drySets) Has(name string, entry ipset.Entry) (bool, error) { return s.real.Has(name, entry) }
func (drySets) AddAll(string, []ipset.Entry) []error               { panic(errNotInDryRun) }

func (s drySets) List(name string) ([]ipset.Entry, error) {
	if s.missingSets[name] {
		return nil, nil
	}
	return s.real.List(name)
}

func (s drySets) Create(name string, shape ipset.Shape) error {
	s.missingSets[name] = true
	return s.note(model.KindSet, Missing, model.Frontend{}, "ipset %s of type %s", name, shape.Type)
}

func (s drySets) Destroy(name string) error {
	return s.note(model.KindSet, Unwanted, model.Frontend{}, "ipset %s", name)
}

func (s drySets) Add(name string, entry ipset.Entry) error {
	if s.missingSets[name] {
		return nil
	}
	return s.note(model.KindSet, Missing, entry.Frontend, "%v in ipset %s", entry, name)
}

func (s drySets) Delete(name string, entry ipset.Entry) error {
	return s.note(model.KindSet, Unwanted, entry.Frontend, "%v in ipset %s", entry, name)
}

type dryAddresses struct {
	*dryRun
	real vip.Addresses
}

func (a dryAddresses) HasLink() (bool, error) { return a.real.HasLink() }
func (a dryAddresses) HasSteeringRule(f model.Family) (bool, error) {
	return a.real.HasSteeringRule(f)
}
func (dryAddresses) DeleteLink() error                                  { return errNotInDryRun }
func (dryAddresses) StartAdding([]vip.Local, netip.Addr) func() []error { panic(errNotInDryRun) }

func (a dryAddresses) List(family model.Family) (map[vip.Local]netip.Addr, error) {
	return a.real.List(family)
}

func (a dryAddresses) SocketSources(family model.Family) (map[netip.Addr]bool, error) {
	return a.real.SocketSources(family)
}

func (a dryAddresses) EnsureLink() (bool, error) {
	if found, err := a.real.HasLink(); found || err != nil {
		return false, err
	}
	return true, a.note(model.KindAddress, Missing, model.Frontend{}, "interface %s", vip.LinkName)
}

func (a dryAddresses) DeleteSteeringRule(model.Family) error {
	return a.note(model.KindRoute, Unwanted, model.Frontend{}, "ip rule to table %d", vip.SteeringTable)
}

func (a dryAddresses) Add(local vip.Local, _ netip.Addr) error {
	return a.note(kindOf(local), Missing, model.Frontend{Addr: local.Addr}, "%v", local)
}

func (a dryAddresses) Delete(local vip.Local) error {
	return a.note(kindOf(local), Unwanted, model.Frontend{Addr: local.Addr}, "%v", local)
}

// dryRules takes every chain for right. Only the process that wrote them knows how they are listed.
type dryRules struct{}

func (dryRules) Ensure([]xtables.Chain) (xtables.Outcome, error) { return xtables.Outcome{}, nil }
func (dryRules) Backend() string                                 { return "" }
func (dryRules) Drifted() ([]xtables.ChainID, error)             { return nil, errNotInDryRun }
func (dryRules) Remove(_, _ func(xtables.ChainID) bool) error    { return errNotInDryRun }

func (dryRules) Read(func(xtables.ChainID) bool) (map[xtables.ChainID][]string, error) {
	return map[xtables.ChainID][]string{}, nil
}

func (dryRules) Find(_, _ func(xtables.ChainID) bool) ([]xtables.ChainID, error) {
	return nil, errNotInDryRun
}

type dryNftables struct {
	*dryRun
	real nft.Table
	// broken says that the table would be written anew, so its elements go without saying.
	broken bool
}

func (n *dryNftables) Reader() nft.Table     { return n }
func (*dryNftables) Disturbed() bool         { return true }
func (n *dryNftables) Intact() (bool, error) { return n.real.Intact() }

func (*dryNftables) Received() (map[nft.Destination]nft.Count, error) { return nil, errNotInDryRun }

func (n *dryNftables) WriteRules() error {
	n.broken = true
	return n.note(model.KindRules, Altered, model.Frontend{}, "nftables table %s", nft.TableName)
}

func (n *dryNftables) List() ([]nft.Element, error) {
	if n.broken {
		return nil, nil
	}
	return n.real.List()
}

func (n *dryNftables) Change(deleted, added []nft.Element) (err error) {
	for state, elements := range map[State][]nft.Element{Unwanted: deleted, Missing: added} {
		for _, e := range elements {
			if !n.broken {
				err = errors.Join(err, n.note(model.KindSet, state, e.Key, "%v", e))
			}
		}
	}
	return err
}

type dryFlows struct{}

func (dryFlows) Clean(model.Frontend, []netip.AddrPort) {}
func (dryFlows) Admit(model.Frontend)                   {}
func (dryFlows) Sever(model.Frontend, netip.AddrPort)   {}

// dryRun is also an Observer that counts nothing.
func (*dryRun) Wrote(model.Kind, bool) {}
func (*dryRun) RulesFailed()           {}

func (r *dryRun) note(kind model.Kind, state State, at model.Frontend, format string, args ...any) error {
	r.found = append(r.found, Difference{Kind: kind, State: state, Service: r.owners[at], Object: fmt.Sprintf(format, args...)})
	return nil
}
