package dataplane

import (
	"iter"
	"net/netip"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/kernel/vip"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/model"
)

// presence is what the kernel is believed to hold of an object.
type presence uint8

const (
	absent presence = iota
	present
	// uncertain must be written again if it is wanted, and deleted if not.
	uncertain
)

// shared counts the users of kernel objects. The zero value is empty.
type shared[Key comparable] struct {
	objects map[Key]sharedObject
	// unused has the objects that are in the kernel without a user.
	unused map[Key]struct{}
}

type sharedObject struct {
	users    int32
	presence presence
}

func (s *shared[Key]) store(key Key, object sharedObject) {
	if s.objects == nil {
		s.objects, s.unused = map[Key]sharedObject{}, map[Key]struct{}{}
	}
	if object == (sharedObject{}) {
		delete(s.objects, key)
	} else {
		s.objects[key] = object
	}
	if object.users == 0 && object.presence != absent {
		s.unused[key] = struct{}{}
	} else {
		delete(s.unused, key)
	}
}

func (s *shared[Key]) count(key Key, delta int32) {
	object := s.objects[key]
	object.users += delta
	s.store(key, object)
}

func (s *shared[Key]) mark(key Key, p presence) {
	s.store(key, sharedObject{s.objects[key].users, p})
}

func (s *shared[Key]) presence(key Key) presence { return s.objects[key].presence }

func (s *shared[Key]) used(key Key) bool { return s.objects[key].users > 0 }

// forget marks everything absent, ahead of a fresh reading.
func (s *shared[Key]) forget() {
	for key := range s.objects {
		s.mark(key, absent)
	}
}

// ensure adds an object unless it is believed to be there.
func (s *shared[Key]) ensure(key Key, add func(Key) error) error {
	if s.presence(key) == present {
		return nil
	}
	return s.record(key, present, add(key))
}

// remove deletes an object unless it is believed to be gone.
func (s *shared[Key]) remove(key Key, del func(Key) error) error {
	if s.presence(key) == absent {
		return nil
	}
	return s.record(key, absent, del(key))
}

func (s *shared[Key]) record(key Key, onSuccess presence, err error) error {
	if err == nil {
		s.mark(key, onSuccess)
	} else if !refusedByKernel(err) {
		s.mark(key, uncertain)
	}
	return err
}

// claimsOf yields the frontend's address, if it is made local as a whole.
func claimsOf(vs *model.VirtualServer) iter.Seq[netip.Addr] {
	return func(yield func(netip.Addr) bool) {
		if vs.Claim != model.Unclaimed {
			yield(vs.Addr)
		}
	}
}

// localsOf yields the addresses and routes that bring a frontend's packets to IPVS.
func localsOf(vs *model.VirtualServer) iter.Seq[vip.Local] {
	return func(yield func(vip.Local) bool) {
		switch vs.Claim {
		case model.Bound:
			yield(vip.Local{Kind: vip.Bound, Addr: vs.Addr})
		case model.Routed:
			if vs.Addr.Is6() || yield(vip.Anchor) {
				yield(vip.Local{Kind: vip.Routed, Addr: vs.Addr})
			}
		}
	}
}

// hairpinsOf yields the real servers that could be sent their own connections.
func hairpinsOf(vs *model.VirtualServer) iter.Seq[model.Frontend] {
	return func(yield func(model.Frontend) bool) {
		for _, rs := range vs.RealServers {
			if rs.Hairpin && !yield(model.FrontendAt(rs.Addr, vs.Protocol)) {
				return
			}
		}
	}
}
