// Package endpoints keeps what this node has learned of each Service's endpoints, which the
// API does not say. Package plan takes it as input, and so needs no memory of its own.
package endpoints

import (
	"net/netip"
	"sync"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/model"
)

// Key tells a new pod from the one that had its address before.
type Key struct {
	Addr netip.Addr
	Pod  string
}

// State is what is known of one endpoint.
type State struct {
	// RampStart is when its slow start began. It is zero once the endpoint has its full weight.
	RampStart time.Time
	// Share is what its weight is multiplied by.
	Share uint32
}

// Known is the state of one Service's endpoints. Nobody changes it once it is stored.
type Known struct {
	States map[Key]State
	// Due is when a state next changes by itself, and the Service must be planned again. It is zero if none will.
	Due time.Time
}

// Store has the Services of one IP family. Any goroutine may call Of, and one at a time the other methods.
type Store struct {
	mu    sync.Mutex
	known map[model.ServiceName]*Known

	changing map[model.ServiceName]time.Time
	due      time.Time
}

// NewStore returns an empty one.
func NewStore() *Store {
	return &Store{known: map[model.ServiceName]*Known{}, changing: map[model.ServiceName]time.Time{}}
}

// Of returns what is known of a Service's endpoints, or nil.
func (s *Store) Of(name model.ServiceName) *Known {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.known[name]
}

// Set replaces it; nil forgets the Service.
func (s *Store) Set(name model.ServiceName, known *Known) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.changing, name)
	if known == nil {
		delete(s.known, name)
		return
	}
	s.known[name] = known
	if !known.Due.IsZero() {
		s.changing[name], s.due = known.Due, model.Earliest(s.due, known.Due)
	}
}

// Due returns when TakeDue may next find a Service, or the zero time.
func (s *Store) Due() time.Time { return s.due }

// TakeDue returns, once, the Services whose states have changed by now.
func (s *Store) TakeDue(now time.Time) (names []model.ServiceName) {
	if s.due.IsZero() || s.due.After(now) {
		return nil
	}
	s.due = time.Time{}
	for name, due := range s.changing {
		if due.After(now) {
			s.due = model.Earliest(s.due, due)
		} else {
			delete(s.changing, name)
			names = append(names, name)
		}
	}
	return names
}
