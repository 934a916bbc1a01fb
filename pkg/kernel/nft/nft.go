// Package nft keeps our nftables table, which corrects IPVS from conntrack
// where IPVS's own table of connections is wrong. It is written over netlink.
package nft

import (
	"errors"
	"fmt"
	"hash/fnv"
	"maps"
	"slices"
	"sync/atomic"
	"syscall"

	"github.com/google/nftables"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
	"k8s.io/klog/v2"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/internal/bounded"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/internal/commits"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/internal/direct"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/model"
)

// TableName is our table's, in each family.
const TableName = "ipvs-proxy"

// ErrUnsupported is the error of WriteRules on a kernel that can never have the table.
var ErrUnsupported = errors.New("the kernel has no nf_tables")

// Table is our table in one family.
type Table interface {
	// Disturbed reports whether another program may have changed it since the last call of Intact.
	Disturbed() bool
	// Lost reports whether it is known not to exist.
	Lost() bool
	// Intact reports whether it has the rules that WriteRules left.
	Intact() (bool, error)
	// WriteRules makes the table and its sets, or keeps the elements that they have.
	WriteRules() error
	List() ([]Element, error)
	// Change deletes, and then adds. It fails on deleting what is not there, and may have done a part.
	Change(deleted, added []Element) error
	// Received returns what has been counted of diverted clients' packets.
	Received() (map[Destination]Count, error)
	// Reader returns another handle, for a goroutine that only reads.
	Reader() Table
}

// Kernel is the real Table.
type Kernel struct {
	family        model.Family
	countReceived bool
	table         *nftables.Table
	sets          map[Set]*nftables.Set
	conn          *bounded.Conn[*nftables.Conn]
	direct        *bounded.Conn[*direct.Socket]

	// written is a hash of how the kernel listed our rules when they were new.
	written *atomic.Uint64
	// foreignCommits is as of the last call of Intact.
	foreignCommits uint32
}

// New returns the table of this network namespace. Only with countReceived does Received find anything.
func New(family model.Family, countReceived bool) *Kernel {
	table := tableNamed(family, TableName)
	return &Kernel{
		family: family, countReceived: countReceived, table: table, sets: declareSets(table, fieldsOf(family)), written: new(atomic.Uint64),
		direct: direct.Conn(unix.NETLINK_NETFILTER),
		conn: &bounded.Conn[*nftables.Conn]{
			Open:  func() (*nftables.Conn, error) { return nftables.New(nftables.AsLasting()) },
			Close: func(c *nftables.Conn) { _ = c.CloseLasting() },
		},
	}
}

// Reader implements Table.
func (k *Kernel) Reader() Table {
	reader := New(k.family, k.countReceived)
	reader.written = k.written
	return reader
}

// Disturbed implements Table.
func (k *Kernel) Disturbed() bool {
	now, err := bounded.Run(commits.Foreign)
	return err != nil || now != k.foreignCommits
}

// Lost implements Table.
func (k *Kernel) Lost() bool {
	return errors.Is(k.direct.Do(func(s *direct.Socket) error {
		s.Begin(unix.NFNL_SUBSYS_NFTABLES<<8|unix.NFT_MSG_GETTABLE, 0, byte(k.table.Family), nl.NFNETLINK_V0, 0, 0)
		s.Text(unix.NFTA_TABLE_NAME, TableName)
		return s.Send(func([]byte) {})
	}), syscall.ENOENT)
}

// Intact implements Table.
func (k *Kernel) Intact() (intact bool, err error) {
	if k.foreignCommits, err = bounded.Run(commits.Foreign); err != nil {
		return false, err
	}
	present, err := k.hashRules()
	return present == k.written.Load(), err
}

// hashRules reads the raw messages, as the library cannot parse a rule that names a conntrack direction.
func (k *Kernel) hashRules() (uint64, error) {
	return bounded.Call(k.direct, func(s *direct.Socket) (uint64, error) {
		hash := fnv.New64a()
		for _, command := range []uint16{unix.NFT_MSG_GETTABLE, unix.NFT_MSG_GETCHAIN, unix.NFT_MSG_GETRULE} {
			// All three kinds of message name the table in this attribute.
			const tableName = unix.NFTA_RULE_TABLE
			s.Begin(unix.NFNL_SUBSYS_NFTABLES<<8|command, unix.NLM_F_DUMP, byte(k.table.Family), nl.NFNETLINK_V0, 0, 0)
			s.Text(tableName, TableName)
			err := s.Send(func(reply []byte) {
				if attributes := reply[nl.SizeofNfgenmsg:]; unix.ByteSliceToString(direct.Attribute(attributes, tableName)) == TableName {
					_, _ = hash.Write(attributes)
				}
			})
			if err != nil {
				return 0, err
			}
		}
		return hash.Sum64(), nil
	})
}

// WriteRules implements Table. It leaves out, and logs, the features that this kernel cannot run.
func (k *Kernel) WriteRules() error {
	err := k.writeFeatures(Features())
	if unsupported(err) {
		err = k.writeSupported()
	}
	if err != nil {
		return err
	}
	written, err := k.hashRules()
	k.written.Store(written)
	return err
}

func (k *Kernel) writeSupported() error {
	var supported []Feature
	if err := k.writeFeatures(nil); errors.Is(err, syscall.EOPNOTSUPP) {
		return fmt.Errorf("%w for %v: %w", ErrUnsupported, k.family, err)
	} else if err != nil {
		return err
	}
	for _, feature := range Features() {
		more := append(slices.Clip(supported), feature)
		switch err := k.writeFeatures(more); {
		case err == nil:
			supported = more
		case unsupported(err):
			klog.InfoS("This kernel's nf_tables cannot run some of our rules", "family", k.family, "consequence", feature.Loss, "modules", feature.Modules(k.family))
		default:
			return err
		}
	}
	return nil
}

func unsupported(err error) bool {
	return errors.Is(err, syscall.ENOENT) || errors.Is(err, syscall.EOPNOTSUPP) || errors.Is(err, syscall.EINVAL)
}

func (k *Kernel) writeFeatures(features []Feature) error {
	rules := newRuleset(k.family, k.countReceived, features)
	err := k.commit(func(c *nftables.Conn) error { return k.declare(c, rules) })
	if err != nil && !errors.Is(err, bounded.ErrStuck) {
		// A set or a chain of another shape may be in the way.
		err = k.commit(func(c *nftables.Conn) error {
			c.AddTable(k.table)
			c.DelTable(k.table)
			return k.declare(c, rules)
		})
	}
	if err != nil {
		return err
	}
	if _, err = bounded.Run(func() (struct{}, error) { return struct{}{}, replaceRules(k.table, rules.chains) }); err == nil {
		commits.Own()
	}
	return err
}

// declare makes the table, its sets and its chains, unless they exist.
func (k *Kernel) declare(c *nftables.Conn, rules *ruleset) error {
	c.AddTable(k.table)
	for _, name := range slices.Sorted(maps.Keys(k.sets)) {
		if err := c.AddSet(k.sets[name], nil); err != nil {
			return err
		}
	}
	for _, name := range slices.Sorted(maps.Keys(rules.chains)) {
		chain := &nftables.Chain{Table: k.table, Name: name}
		if h, isHooked := hooks[name]; isHooked {
			chain.Type, chain.Hooknum, chain.Priority, chain.Policy = h.kind, h.at, &h.priority, new(nftables.ChainPolicyAccept)
		}
		c.AddChain(chain)
	}
	return nil
}

// commit makes one transaction. After a failure it opens the socket anew, as answers may be left unread.
func (k *Kernel) commit(fill func(*nftables.Conn) error) error {
	err := k.conn.Do(func(c *nftables.Conn) error {
		if err := fill(c); err != nil {
			return err
		}
		return c.Flush()
	})
	if err != nil {
		k.conn.Reset()
		return err
	}
	commits.Own()
	return nil
}

// List implements Table.
func (k *Kernel) List() ([]Element, error) {
	return bounded.Call(k.conn, func(c *nftables.Conn) (all []Element, err error) {
		for _, set := range filledByUs() {
			elements, err := c.GetSetElements(k.sets[set])
			if err != nil {
				return nil, fmt.Errorf("set %s: %w", set, err)
			}
			for _, e := range elements {
				all = append(all, decode(set, e))
			}
		}
		return all, nil
	})
}

// perCommit keeps a list of elements within a netlink attribute's 64 KiB.
const perCommit = 1000

// Change implements Table.
func (k *Kernel) Change(deleted, added []Element) error {
	for len(deleted)+len(added) > 0 {
		deleting := min(len(deleted), perCommit)
		adding := min(len(added), perCommit-deleting)
		batchOut, batchIn := deleted[:deleting], added[:adding]
		err := k.commit(func(c *nftables.Conn) error {
			return errors.Join(k.bySet(batchOut, c.SetDeleteElements), k.bySet(batchIn, c.SetAddElements))
		})
		if err != nil {
			return err
		}
		deleted, added = deleted[deleting:], added[adding:]
	}
	return nil
}

func (k *Kernel) bySet(elements []Element, write func(*nftables.Set, []nftables.SetElement) error) (err error) {
	encoded := map[Set][]nftables.SetElement{}
	for _, e := range elements {
		encoded[e.Set] = append(encoded[e.Set], e.encode())
	}
	for set, list := range encoded {
		err = errors.Join(err, write(k.sets[set], list))
	}
	return err
}
