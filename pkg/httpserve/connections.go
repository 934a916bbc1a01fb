package httpserve

import (
	"container/list"
	"net"
	"net/http"
	"sync"
)

// connections caps how many are open. A new one is never turned away, since it
// may be a probe: it takes the place of an old one.
type connections struct {
	limit int

	mu sync.Mutex
	// idle have not yet sent the headers of their next request, and busy have. Both lists have the oldest first.
	idle, busy list.List
	places     map[net.Conn]place
}

// place is where a connection stands in one of the lists.
type place struct {
	list    *list.List
	element *list.Element
}

func newConnections(limit int) *connections {
	return &connections{limit: limit, places: map[net.Conn]place{}}
}

// track is a server's ConnState hook.
func (c *connections) track(conn net.Conn, state http.ConnState) {
	if evicted := c.move(conn, state); evicted != nil {
		_ = evicted.Close()
	}
}

// move records a connection's state, and returns the one that has to make room for it, or nil.
func (c *connections) move(conn net.Conn, state http.ConnState) (evicted net.Conn) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.forget(conn) && state != http.StateNew {
		// It has been evicted, and its goroutine is yet to notice.
		return nil
	}
	if len(c.places) == c.limit {
		evicted = c.nextToEvict()
		c.forget(evicted)
	}
	switch state {
	case http.StateNew, http.StateIdle:
		c.places[conn] = place{&c.idle, c.idle.PushBack(conn)}
	case http.StateActive:
		c.places[conn] = place{&c.busy, c.busy.PushBack(conn)}
	}
	return evicted
}

// nextToEvict spares busy connections only while they are the fewer. Otherwise clients that stall
// in a request could fill every place but one, and each new probe would evict the one before.
func (c *connections) nextToEvict() net.Conn {
	if c.busy.Len() > c.idle.Len() {
		return c.busy.Front().Value.(net.Conn)
	}
	return c.idle.Front().Value.(net.Conn)
}

func (c *connections) forget(conn net.Conn) (known bool) {
	at, known := c.places[conn]
	if known {
		at.list.Remove(at.element)
		delete(c.places, conn)
	}
	return known
}
