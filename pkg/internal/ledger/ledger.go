// Package ledger keeps track of kernel objects that several users can share:
// how many want each, and whether the kernel is believed to have it.
package ledger

import (
	"iter"
	"maps"
)

// Presence is what the kernel is believed to hold of an object.
type Presence uint8

// The kinds of presence.
const (
	Absent Presence = iota
	Present
	// Uncertain objects are written again if they are wanted, and deleted if they are not.
	Uncertain
)

// Ledger is empty as its zero value.
type Ledger[Key comparable] struct {
	objects map[Key]object
	// unused and aside share the objects that are in the kernel without a user.
	unused, aside map[Key]struct{}
}

type object struct {
	users    int32
	presence Presence
}

func (l *Ledger[Key]) store(key Key, o object) {
	if l.objects == nil {
		l.objects, l.unused, l.aside = map[Key]object{}, map[Key]struct{}{}, map[Key]struct{}{}
	}
	delete(l.aside, key)
	if o == (object{}) {
		delete(l.objects, key)
	} else {
		l.objects[key] = o
	}
	if o.users == 0 && o.presence != Absent {
		l.unused[key] = struct{}{}
	} else {
		delete(l.unused, key)
	}
}

// Count adds users to an object, or takes them away.
func (l *Ledger[Key]) Count(key Key, delta int32) {
	o := l.objects[key]
	o.users += delta
	l.store(key, o)
}

// Mark records what the kernel holds.
func (l *Ledger[Key]) Mark(key Key, p Presence) { l.store(key, object{l.objects[key].users, p}) }

// Presence returns what was last marked.
func (l *Ledger[Key]) Presence(key Key) Presence { return l.objects[key].presence }

// Used reports whether anyone wants an object.
func (l *Ledger[Key]) Used(key Key) bool { return l.objects[key].users > 0 }

// All yields each object that is wanted, or may be in the kernel.
func (l *Ledger[Key]) All() iter.Seq[Key] { return maps.Keys(l.objects) }

// Unused yields each object that may be in the kernel, and that nobody wants.
func (l *Ledger[Key]) Unused() iter.Seq[Key] { return maps.Keys(l.unused) }

// SetAside takes an object off the list of Unused, until it changes or is reconsidered.
func (l *Ledger[Key]) SetAside(key Key) {
	if _, unused := l.unused[key]; unused {
		delete(l.unused, key)
		l.aside[key] = struct{}{}
	}
}

// Reconsider undoes SetAside.
func (l *Ledger[Key]) Reconsider(key Key) {
	if _, aside := l.aside[key]; aside {
		l.store(key, l.objects[key])
	}
}

// ReconsiderAll undoes it for every object.
func (l *Ledger[Key]) ReconsiderAll() {
	for key := range l.aside {
		l.Reconsider(key)
	}
}

// ForgetPresence marks everything absent, ahead of a fresh reading of the kernel.
func (l *Ledger[Key]) ForgetPresence() {
	for key := range l.objects {
		l.Mark(key, Absent)
	}
}

// ForgetUsers takes every user away, ahead of a fresh count.
func (l *Ledger[Key]) ForgetUsers() {
	for key, o := range l.objects {
		l.Count(key, -o.users)
	}
}
