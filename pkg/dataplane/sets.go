package dataplane

import (
	"net/netip"
	"slices"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/kernel/ipset"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/kernel/xtables"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/model"
)

// set is one of our ipsets. Their names and types are stored in the kernel, so
// a later release must be able to adopt them.
type set uint8

const (
	// serversSet lists the virtual servers that are ours. An entry is written
	// before its server and removed after it.
	serversSet set = iota
	// entrancesSet lists the frontends whose clients are all diverted.
	entrancesSet
	guardedSet
	masqueradedSet
	keepSourceSet
	divertedSet
	refusedSet
	droppedSet
	// The sets above hold frontends, each on behalf of one server. Those below do not.
	allowedSet
	// claimedSet lists the addresses that we made local as a whole.
	claimedSet
	hairpinSet
	openSet
	setCount

	frontendSetCount = allowedSet
)

// removalOrder takes away what draws traffic first, and the guard last.
var removalOrder = []set{entrancesSet, divertedSet, refusedSet, droppedSet, keepSourceSet, masqueradedSet, guardedSet}

var setDefinitions = [setCount]struct {
	suffix string
	holds  ipset.Type
}{
	serversSet:     {"SERVERS", ipset.Frontends},
	entrancesSet:   {"ENTRANCES", ipset.Frontends},
	guardedSet:     {"GUARDED", ipset.Frontends},
	masqueradedSet: {"MASQUERADED", ipset.Frontends},
	keepSourceSet:  {"KEEP-SOURCE", ipset.Frontends},
	divertedSet:    {"DIVERTED", ipset.Frontends},
	refusedSet:     {"REFUSED", ipset.Frontends},
	droppedSet:     {"DROPPED", ipset.Frontends},
	allowedSet:     {"ALLOWED", ipset.FrontendsAndNet},
	claimedSet:     {"CLAIMED", ipset.Addresses},
	hairpinSet:     {"HAIRPIN", ipset.FrontendsAndHost},
	openSet:        {"OPEN", ipset.Frontends},
}

func setPrefix(family model.Family) string {
	if family == model.IPv6 {
		return xtables.Prefix + "6-"
	}
	return xtables.Prefix + "4-"
}

var setNames = func() (names [2][setCount]string) {
	for _, family := range model.Families() {
		for s := range setCount {
			names[family][s] = setPrefix(family) + setDefinitions[s].suffix
		}
	}
	return names
}()

func (s set) name(family model.Family) string { return setNames[family][s] }

// setMask has a bit for each set of frontends.
type setMask uint16

func (m setMask) has(s set) bool { return m&(1<<s) != 0 }

func (m setMask) with(s set, member bool) setMask {
	if member {
		return m | 1<<s
	}
	return m &^ (1 << s)
}

// setsOf returns the sets that a frontend belongs in.
func setsOf(vs *model.VirtualServer) setMask {
	return setMask(0).with(serversSet, !vs.IsEntrance()).
		with(entrancesSet, vs.IsEntrance()).
		with(guardedSet, vs.Guarded).
		with(masqueradedSet, vs.Masquerade == model.MasqueradeEveryone).
		with(keepSourceSet, vs.Masquerade == model.MasqueradeNode).
		with(divertedSet, vs.InsideView.IsValid()).
		with(refusedSet, vs.Verdict == model.Refuse).
		with(droppedSet, vs.Verdict == model.Drop)
}

// join adds a frontend to those of the sets, in order, that it belongs in.
func (d *Dataplane) join(frontend model.Frontend, srv *server, belongs setMask, sets ...set) error {
	for _, s := range sets {
		if belongs.has(s) && !srv.member.has(s) {
			if err := d.addEntry(s, ipset.Entry{Frontend: frontend}); err != nil {
				return err
			}
			srv.member = srv.member.with(s, true)
		}
	}
	return nil
}

// leave removes a frontend from those of the sets, in order, that it does not belong in.
func (d *Dataplane) leave(frontend model.Frontend, srv *server, belongs setMask, sets ...set) error {
	for _, s := range sets {
		if !belongs.has(s) && srv.member.has(s) {
			// An entry that may be gone must not be relied on. If it is not, the next reading finds it.
			err := d.deleteEntry(s, ipset.Entry{Frontend: frontend})
			srv.member = srv.member.with(s, refusedByKernel(err))
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// disown takes a virtual server that is gone, or never was ours, off our list.
func (d *Dataplane) disown(frontend model.Frontend, srv *server) error {
	err := d.leave(frontend, srv, 0, serversSet)
	srv.ours = srv.ours && err != nil
	return err
}

// leaveAll removes every entry of a frontend that has no virtual server of ours.
func (d *Dataplane) leaveAll(frontend model.Frontend, srv *server) error {
	if err := d.disown(frontend, srv); err != nil {
		return err
	}
	if err := d.leave(frontend, srv, 0, removalOrder...); err != nil {
		return err
	}
	return d.allow(frontend, srv, nil)
}

// allow makes ranges, which are in order, the frontend's allowed sources. New ones go in first.
func (d *Dataplane) allow(frontend model.Frontend, srv *server, ranges []netip.Prefix) error {
	var err error
	known := srv.allowed
	for _, source := range ranges {
		if _, found := slices.BinarySearchFunc(known, source, netip.Prefix.Compare); !found {
			if err = d.addEntry(allowedSet, ipset.Entry{Frontend: frontend, Source: source}); err != nil {
				break
			}
			srv.allowed = append(srv.allowed, source)
		}
	}
	slices.SortFunc(srv.allowed, netip.Prefix.Compare)
	srv.allowed = slices.DeleteFunc(srv.allowed, func(source netip.Prefix) bool {
		if _, wanted := slices.BinarySearchFunc(ranges, source, netip.Prefix.Compare); wanted || err != nil {
			return false
		}
		err = d.deleteEntry(allowedSet, ipset.Entry{Frontend: frontend, Source: source})
		return !refusedByKernel(err)
	})
	return err
}

func claimedEntry(addr netip.Addr) ipset.Entry {
	return ipset.Entry{Frontend: model.Frontend{Addr: addr}}
}

// hairpinEntry matches a packet to a real server from that server's own address.
func hairpinEntry(rs model.Frontend) ipset.Entry {
	return ipset.Entry{Frontend: rs, Source: netip.PrefixFrom(rs.Addr, rs.Addr.BitLen())}
}

func openEntry(port model.Frontend) ipset.Entry { return ipset.Entry{Frontend: port} }

// ensureEntry adds a shared entry unless it is believed to be there.
func ensureEntry[Key comparable](d *Dataplane, objects *shared[Key], s set, entry func(Key) ipset.Entry, key Key) error {
	return objects.ensure(key, func(key Key) error { return d.addEntry(s, entry(key)) })
}

// removeEntry deletes a shared entry unless it is believed to be gone.
func removeEntry[Key comparable](d *Dataplane, objects *shared[Key], s set, entry func(Key) ipset.Entry, key Key) error {
	return objects.remove(key, func(key Key) error { return d.deleteEntry(s, entry(key)) })
}
