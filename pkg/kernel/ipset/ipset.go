// Package ipset reads and writes the kernel's hash sets over netlink.
package ipset

import (
	"errors"
	"fmt"
	"net/netip"
	"syscall"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/internal/bounded"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/internal/direct"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/model"
)

// Sets is all the sets of a network namespace. Calls on the entries of a missing set fail with ENOENT.
type Sets interface {
	// Headers describes every set, by name, without reading its entries.
	Headers() (map[string]Header, error)
	Create(name string, shape Shape) error
	// Destroy fails while a rule refers to the set, and succeeds if there is none.
	Destroy(name string) error
	List(name string) ([]Entry, error)
	Has(name string, entry Entry) (bool, error)
	// Add and Delete return an outcome for each entry, and succeed if there is nothing to do.
	Add(name string, entries ...Entry) []error
	Delete(name string, entries ...Entry) []error
}

// Type is the kernel's name for what a set holds.
type Type string

// The types in use.
const (
	Addresses        Type = "hash:ip"
	Frontends        Type = "hash:ip,port"
	FrontendsAndHost Type = "hash:ip,port,ip"
	FrontendsAndNet  Type = "hash:ip,port,net"
)

// Shape is what is fixed when a set is created.
type Shape struct {
	Type   Type
	Family model.Family
}

// Header is a set's shape and its number of entries.
type Header struct {
	Shape
	Entries int
}

// Entry is an element of any type of set. Fields that the type lacks are zero.
type Entry struct {
	model.Frontend
	Source netip.Prefix
}

// String formats the fields that are set.
func (e Entry) String() string {
	switch {
	case e.Protocol == 0:
		return e.Addr.String()
	case e.Source.IsValid():
		return e.Frontend.String() + " from " + e.Source.String()
	}
	return e.Frontend.String()
}

// maxEntries is the capacity of each set. A set's memory grows with its use, not with this.
const maxEntries = 1 << 24

// ErrFull reports a set that holds maxEntries.
var ErrFull = fmt.Errorf("the set is at its limit of %d entries", maxEntries)

// revision is the oldest that knows SCTP. An older ipset binary, such as a
// CNI plugin's, fails on the whole listing if one set is newer than it knows.
const revision = 1

// Kernel is the real Sets.
type Kernel struct {
	conn   *bounded.Conn[*netlink.Handle]
	direct *bounded.Conn[*direct.Socket]
}

// New returns the sets of this network namespace.
func New() *Kernel {
	return &Kernel{conn: bounded.Netlink(unix.NETLINK_NETFILTER), direct: direct.Conn(unix.NETLINK_NETFILTER)}
}

// Create implements Sets.
func (k *Kernel) Create(name string, shape Shape) error {
	options := netlink.IpsetCreateOptions{Family: uint8(bounded.AddressFamily(shape.Family)), Revision: revision, MaxElements: maxEntries}
	return k.conn.Do(func(h *netlink.Handle) error { return h.IpsetCreate(name, string(shape.Type), options) })
}

// Destroy implements Sets.
func (k *Kernel) Destroy(name string) error {
	// Kernels differ on whether a missing set is an error.
	if err := k.conn.Do(func(h *netlink.Handle) error { return h.IpsetDestroy(name) }); !IsMissing(err) {
		return err
	}
	return nil
}

// IsMissing reports whether a call failed because its set does not exist.
func IsMissing(err error) bool { return errors.Is(err, syscall.ENOENT) }

// IsInTheWay reports whether Create failed because a set of that name exists.
func IsInTheWay(err error) bool { return errors.Is(err, syscall.EEXIST) }

// Available reports whether the kernel has ipsets. Asking loads the module.
func Available() bool {
	sets := New()
	defer sets.direct.Reset()
	_, err := sets.Headers()
	return !errors.Is(err, syscall.EINVAL)
}
