// Package conntrack deletes the entries that hold flows to a dead path.
package conntrack

import (
	"context"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
	"k8s.io/klog/v2"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/internal/bounded"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/model"
)

// Flows is the connection tracking table.
type Flows interface {
	// Clean soon deletes the entries of flows to a frontend that are not
	// answered by one of its live real servers. It does not block.
	Clean(frontend model.Frontend, live []netip.AddrPort)
	// Admit soon deletes the untranslated entries that begin at a real server that
	// has joined. If it has served before, a late reply may have made such an
	// entry, and that would keep the same client's flow from reaching it again.
	Admit(realServer model.Frontend)
	// Sever soon deletes the entries of flows to a frontend that one real server answers.
	Sever(frontend model.Frontend, realServer netip.AddrPort)
}

// pause follows each pass, which reads the whole table, so that a burst of changes shares one.
const pause = 200 * time.Millisecond

// Cleaner is the real Flows of one family. It works off the sync loop.
type Cleaner struct {
	family  model.Family
	conn    *bounded.Conn[*netlink.Handle]
	cleaned func(deleted int, took time.Duration)
	wake    chan struct{}

	mu      sync.Mutex
	pending staleFlows
}

// NewCleaner starts a cleaner that calls cleaned after each pass, until ctx ends.
func NewCleaner(ctx context.Context, family model.Family, cleaned func(deleted int, took time.Duration)) *Cleaner {
	c := &Cleaner{
		family: family, conn: bounded.Netlink(unix.NETLINK_NETFILTER), cleaned: cleaned,
		wake: make(chan struct{}, 1), pending: newStaleFlows(),
	}
	go c.run(ctx)
	return c
}

// Clean implements Flows.
func (c *Cleaner) Clean(frontend model.Frontend, live []netip.AddrPort) {
	c.ask(func() { c.pending.live[frontend] = live })
}

// Admit implements Flows.
func (c *Cleaner) Admit(realServer model.Frontend) {
	c.ask(func() { c.pending.joined[realServer] = true })
}

// Sever implements Flows.
func (c *Cleaner) Sever(frontend model.Frontend, realServer netip.AddrPort) {
	c.ask(func() { c.pending.severed[path{frontend, realServer}] = true })
}

func (c *Cleaner) ask(note func()) {
	c.mu.Lock()
	note()
	c.mu.Unlock()
	select {
	case c.wake <- struct{}{}:
	default:
	}
}

func (c *Cleaner) run(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-c.wake:
		}
		for rest := time.Second; ctx.Err() == nil; rest = min(2*rest, time.Minute) {
			err := c.pass()
			if err == nil {
				break
			}
			klog.ErrorS(err, "Could not clean conntrack entries, will try again", "family", c.family)
			time.Sleep(rest)
		}
		time.Sleep(pause)
	}
}

func (c *Cleaner) pass() error {
	c.mu.Lock()
	batch := c.pending
	c.pending = newStaleFlows()
	c.mu.Unlock()
	if len(batch.live)+len(batch.joined)+len(batch.severed) == 0 {
		return nil
	}
	family := netlink.InetFamily(bounded.AddressFamily(c.family))
	started := time.Now()
	deleted, err := bounded.Call(c.conn, func(h *netlink.Handle) (uint, error) {
		return h.ConntrackDeleteFilters(netlink.ConntrackTable, family, batch)
	})
	c.cleaned(int(deleted), time.Since(started))
	if err != nil {
		// An abandoned call may still read the batch, and later requests are fresher.
		retry := staleFlows{maps.Clone(batch.live), maps.Clone(batch.joined), maps.Clone(batch.severed)}
		c.mu.Lock()
		maps.Copy(retry.live, c.pending.live)
		maps.Copy(retry.joined, c.pending.joined)
		maps.Copy(retry.severed, c.pending.severed)
		c.pending = retry
		c.mu.Unlock()
	}
	return err
}

// staleFlows has the live real servers of each frontend to clean, the real servers to admit, and the paths to sever.
type staleFlows struct {
	live    map[model.Frontend][]netip.AddrPort
	joined  map[model.Frontend]bool
	severed map[path]bool
}

type path struct {
	frontend   model.Frontend
	realServer netip.AddrPort
}

func newStaleFlows() staleFlows {
	return staleFlows{map[model.Frontend][]netip.AddrPort{}, map[model.Frontend]bool{}, map[path]bool{}}
}

// MatchConntrackFlow goes by the original destination, so it also finds flows
// that were diverted, and those that began before their Service existed.
func (s staleFlows) MatchConntrackFlow(flow *netlink.ConntrackFlow) bool {
	client, dialled := ends(&flow.Forward)
	answering, answered := ends(&flow.Reverse)
	if live, found := s.live[dialled]; found {
		return !slices.Contains(live, answering.AddrPort())
	}
	return s.severed[path{dialled, answering.AddrPort()}] || s.joined[client] && answering == dialled && answered == client
}

func ends(tuple *netlink.IPTuple) (source, destination model.Frontend) {
	from, _ := netip.AddrFromSlice(tuple.SrcIP)
	to, _ := netip.AddrFromSlice(tuple.DstIP)
	protocol := model.Protocol(tuple.Protocol)
	return model.Frontend{Addr: from.Unmap(), Port: tuple.SrcPort, Protocol: protocol}, model.Frontend{Addr: to.Unmap(), Port: tuple.DstPort, Protocol: protocol}
}
