package dataplane

import (
	"fmt"
	"iter"
	"maps"
	"net/netip"
	"slices"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/kernel/nft"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/model"
)

// table is what is wanted in our nftables table, and believed of it.
type table struct {
	elements shared[nft.Element]
	// lacking has the elements that may be wanted and absent.
	lacking map[nft.Element]struct{}
	// known says that it has been read since the last failure, and recheck asks whether that still holds.
	known, recheck bool
	// written says that it has once been as wanted.
	written bool
}

func externalAddress(addr netip.Addr) nft.Element {
	return nft.Element{Set: nft.ExternalAddresses, Key: model.Frontend{Addr: addr}}
}

// elementsOf yields what the table must hold for a frontend.
func elementsOf(vs *model.VirtualServer) iter.Seq[nft.Element] {
	elements := []nft.Element{{Set: nft.Frontends, Key: vs.Frontend}}
	divertTo := func(view netip.AddrPort, ports nft.Set) {
		elements = append(elements, nft.Element{Set: nft.Views, Key: model.FrontendAt(view, vs.Protocol)})
		if vs.Protocol == model.TCP {
			elements = append(elements, nft.Element{Set: nft.ViewAddresses, Key: vs.Frontend, Addr: view.Addr()}, nft.Element{Set: ports, Key: vs.Frontend, Port: view.Port()})
		}
	}
	if vs.InsideView.IsValid() {
		divertTo(vs.InsideView, nft.InsidePorts)
	}
	if vs.IsEntrance() {
		divertTo(vs.OutsideView, nft.OutsidePorts)
		elements = append(elements, nft.Element{Set: nft.OutsideViews, Key: vs.Balancer()}, externalAddress(vs.Addr),
			nft.Element{Set: nft.Entrances, Key: vs.Balancer(), Addr: vs.Addr, Port: vs.Port})
	}
	return slices.Values(elements)
}

func (t *table) count(e nft.Element, delta int32) {
	t.elements.count(e, delta)
	if t.elements.used(e) && t.elements.presence(e) != present {
		t.lack(e)
	} else {
		delete(t.lacking, e)
	}
}

func (t *table) lack(e nft.Element) {
	if t.lacking == nil {
		t.lacking = map[nft.Element]struct{}{}
	}
	t.lacking[e] = struct{}{}
}

// writeTable brings the table up to date. No Service waits for it, or fails with it.
func (d *Dataplane) writeTable() error {
	t := &d.table
	if d.kernel.Table == nil {
		t.lacking = nil
		return nil
	}
	defer func(repairing bool) { d.repairing = repairing }(d.repairing)
	believed := len(t.lacking)
	d.repairing = t.written && t.known
	if !t.known || t.recheck && d.kernel.Table.Disturbed() {
		if err := d.readTable(); err != nil {
			return err
		}
	}
	t.recheck, d.repairing = false, t.written && len(t.lacking) > believed
	deleted, added := slices.Collect(maps.Keys(t.elements.unused)), slices.Collect(maps.Keys(t.lacking))
	if len(deleted)+len(added) > 0 {
		err := d.kernel.Table.Change(deleted, added)
		if err != nil {
			t.known = false
			return fmt.Errorf("changing the sets of nftables table %s: %w", nft.TableName, err)
		}
		d.count(model.KindSet, func() string {
			return fmt.Sprintf("adding %d nftables elements, and deleting %d", len(added), len(deleted))
		})
	}
	for _, e := range deleted {
		t.elements.mark(e, absent)
	}
	for _, e := range added {
		t.elements.mark(e, present)
	}
	t.lacking, t.written = nil, true
	return nil
}

func (d *Dataplane) readTable() error {
	t := &d.table
	t.known = false
	intact, err := d.kernel.Table.Intact()
	if err == nil && !intact {
		if err = d.kernel.Table.WriteRules(); err == nil {
			d.count(model.KindRules, func() string { return "writing nftables table " + nft.TableName })
		}
	}
	var found []nft.Element
	if err == nil {
		found, err = d.kernel.Table.List()
	}
	if err != nil {
		return fmt.Errorf("keeping nftables table %s: %w", nft.TableName, err)
	}
	t.elements.forget()
	for _, e := range found {
		t.elements.mark(e, present)
	}
	t.lacking, t.known = nil, true
	for e, object := range t.elements.objects {
		if object.presence != present {
			t.lack(e)
		}
	}
	return nil
}
