package tracker

import (
	"iter"
	"slices"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/model"
)

// Claims finds the oldest Service that asks for a frontend in each role. Which role wins is for plan to say.
type Claims struct {
	// Most claims have one claimant, which is kept apart so that it needs no list.
	oldest map[claim]*Service
	// younger has the other claimants, in order of age.
	younger map[claim][]*Service
}

func newClaims() Claims {
	return Claims{oldest: map[claim]*Service{}, younger: map[claim][]*Service{}}
}

// Oldest returns the oldest Service that asks for a frontend in a role, or nil.
func (c *Claims) Oldest(f model.Frontend, role Role) *Service {
	key := claimOn(f, role)
	oldest := c.oldest[key]
	if !key.isExternal() {
		return oldest
	}
	for wide := range c.claimants(claim{addr: f.Addr, role: role}) {
		if oldest != nil && oldest.CompareAge(wide) < 0 {
			break
		}
		if wide.HasPort(f.Port, f.Protocol) {
			return wide
		}
	}
	return oldest
}

// claimants yields the oldest first.
func (c *Claims) claimants(key claim) iter.Seq[*Service] {
	return func(yield func(*Service) bool) {
		if oldest := c.oldest[key]; oldest == nil || !yield(oldest) {
			return
		}
		for _, s := range c.younger[key] {
			if !yield(s) {
				return
			}
		}
	}
}

// add does nothing if the Service has the claim already.
func (c *Claims) add(key claim, s *Service) {
	oldest := c.oldest[key]
	if oldest == nil || s.CompareAge(oldest) <= 0 {
		c.oldest[key] = s
		if oldest == nil || oldest == s {
			return
		}
		s = oldest
	}
	if at, found := slices.BinarySearchFunc(c.younger[key], s, (*Service).CompareAge); !found {
		c.younger[key] = slices.Insert(c.younger[key], at, s)
	}
}

// remove does nothing if the Service lacks the claim.
func (c *Claims) remove(key claim, s *Service) {
	younger := c.younger[key]
	if c.oldest[key] == s {
		if len(younger) == 0 {
			delete(c.oldest, key)
			return
		}
		s = younger[0]
		c.oldest[key] = s
	}
	switch at, found := slices.BinarySearchFunc(younger, s, (*Service).CompareAge); {
	case !found:
	case len(younger) == 1:
		delete(c.younger, key)
	default:
		c.younger[key] = slices.Delete(younger, at, at+1)
	}
}
