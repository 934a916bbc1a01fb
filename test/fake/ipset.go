package fake

import (
	"errors"
	"maps"
	"slices"
	"syscall"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/kernel/ipset"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/model"
)

type set struct {
	shape   ipset.Shape
	entries map[ipset.Entry]struct{}
}

type sets struct{ *Kernel }

// Contains reports whether a set has an entry, without counting as a call.
func (k *Kernel) Contains(name string, entry ipset.Entry) bool {
	if k.sets[name] == nil {
		return false
	}
	_, found := k.sets[name].entries[entry]
	return found
}

// Entries returns the frontends in some sets, without counting as a call.
func (k *Kernel) Entries(names ...string) (frontends []model.Frontend) {
	for _, name := range names {
		if s := k.sets[name]; s != nil {
			for entry := range s.entries {
				frontends = append(frontends, entry.Frontend)
			}
		}
	}
	return frontends
}

func (k sets) Headers() (map[string]ipset.Header, error) {
	if err := k.read("ipset headers"); err != nil {
		return nil, err
	}
	headers := map[string]ipset.Header{}
	for name, s := range k.sets {
		headers[name] = ipset.Header{Shape: s.shape, Entries: len(s.entries)}
	}
	return headers, nil
}

func (k sets) Create(name string, shape ipset.Shape) error {
	return k.write("ipset create", func() error {
		switch {
		case len(name) > 31:
			return syscall.EINVAL
		case k.sets[name] != nil:
			return syscall.EEXIST
		}
		k.sets[name] = &set{shape, map[ipset.Entry]struct{}{}}
		return nil
	})
}

func (k sets) Destroy(name string) error {
	return k.write("ipset destroy", func() error {
		if k.tables[model.IPv4].refersTo(name) || k.tables[model.IPv6].refersTo(name) {
			return errors.New("the set is in use")
		}
		delete(k.sets, name)
		return nil
	})
}

func (k sets) List(name string) ([]ipset.Entry, error) {
	if err := k.read("ipset list"); err != nil {
		return nil, err
	}
	if k.sets[name] == nil {
		return nil, syscall.ENOENT
	}
	return slices.Collect(maps.Keys(k.sets[name].entries)), nil
}

// fit checks that a set exists, and can hold the entry.
func (k sets) fit(name string, entry ipset.Entry) error {
	s := k.sets[name]
	if s == nil {
		return syscall.ENOENT
	}
	hasSource := s.shape.Type == ipset.FrontendsAndHost || s.shape.Type == ipset.FrontendsAndNet
	if model.FamilyOf(entry.Addr) != s.shape.Family || s.shape.Type != ipset.Addresses && entry.Protocol == 0 ||
		hasSource && (!entry.Source.IsValid() || model.FamilyOf(entry.Source.Addr()) != s.shape.Family) {
		return errors.New("the entry does not fit the set")
	}
	return nil
}

func (k sets) Has(name string, entry ipset.Entry) (bool, error) {
	if err := errors.Join(k.read("ipset test"), k.fit(name, entry)); err != nil {
		return false, err
	}
	return k.Contains(name, entry), nil
}

func (k sets) Add(name string, entries ...ipset.Entry) []error {
	return each(entries, func(entry ipset.Entry) error {
		return k.write("ipset add", func() error {
			err := k.fit(name, entry)
			if err == nil {
				k.sets[name].entries[entry] = struct{}{}
			}
			return err
		})
	})
}

func (k sets) Delete(name string, entries ...ipset.Entry) []error {
	return each(entries, func(entry ipset.Entry) error {
		return k.write("ipset delete", func() error {
			err := k.fit(name, entry)
			if err == nil {
				delete(k.sets[name].entries, entry)
			}
			return err
		})
	})
}
