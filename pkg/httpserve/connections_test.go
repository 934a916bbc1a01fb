package httpserve

import (
	"io"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
)

// client is a connection that reads all that the server sends.
type client struct {
	net.Conn
	answer strings.Builder
	closed atomic.Bool
}

// connect sends text, and returns once the server has done all that it will without waiting.
func (l *pipeListener) connect(t *testing.T, text string) *client {
	near, far := net.Pipe()
	t.Cleanup(func() { _ = near.Close() })
	c := &client{Conn: near}
	l.conns <- far
	go func() {
		_, _ = io.Copy(&c.answer, near)
		c.closed.Store(true)
	}()
	c.send(text)
	return c
}

func (c *client) send(text string) {
	if text != "" {
		_, _ = io.WriteString(c, text)
	}
	synctest.Wait()
}

func (c *client) wantHello(t *testing.T) {
	t.Helper()
	if !strings.HasSuffix(c.answer.String(), "hello") {
		t.Errorf("got the answer %q", c.answer.String())
	}
}

func wantOnlyTheNewestOpen(t *testing.T, clients []*client, count int) {
	t.Helper()
	for i, c := range clients {
		if want := i < len(clients)-count; c.closed.Load() != want {
			t.Fatalf("connection %d of %d: got closed = %v, want the last %d open", i+1, len(clients), !want, count)
		}
	}
}

func serveOnPipe(t *testing.T, h http.Handler) *pipeListener {
	listener := newPipeListener()
	go func() { _ = serveUntilDone(t.Context(), listener, h) }()
	return listener
}

func TestAProbeGetsThroughAFlood(t *testing.T) {
	for name, text := range map[string]string{
		"silent":               "",
		"headers never end":    "GET / HTTP/1.1\r\nHost: node\r\n",
		"body never comes":     "PUT / HTTP/1.1\r\nHost: node\r\nContent-Length: 9\r\n\r\n",
		"idle after an answer": "GET / HTTP/1.1\r\nHost: node\r\n\r\n",
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				listener := serveOnPipe(t, hello)
				var flood []*client
				for range 2000 {
					flood = append(flood, listener.connect(t, text))
				}
				wantOnlyTheNewestOpen(t, flood, maxConnections)

				// The flood goes on between the probe's handshake and its request.
				probe := listener.connect(t, "")
				for range maxConnections / 2 {
					listener.connect(t, text)
				}
				probe.send(request)
				probe.wantHello(t)
			})
		})
	}
}

func TestASlowAnswerOutlastsIdleConnections(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ready := make(chan struct{})
		listener := serveOnPipe(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			<-ready
			hello(w, r)
		}))
		scrape := listener.connect(t, request)
		for range 2 * maxConnections {
			listener.connect(t, "")
		}
		close(ready)
		synctest.Wait()
		scrape.wantHello(t)
	})
}

func TestClosedConnectionsFreeTheirPlaces(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		listener := serveOnPipe(t, hello)
		patient := listener.connect(t, "")
		for range 2 * maxConnections {
			listener.connect(t, request)
		}
		patient.send(request)
		patient.wantHello(t)
	})
}

func TestStartedListenersShareOneCap(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var listeners [10]*pipeListener
		for i := range listeners {
			listeners[i] = newPipeListener()
			defer Start(listeners[i], hello)()
		}
		var flood []*client
		for i := range 3000 {
			flood = append(flood, listeners[i%len(listeners)].connect(t, ""))
		}
		wantOnlyTheNewestOpen(t, flood, maxSharedConnections)
		listeners[0].connect(t, request).wantHello(t)
	})
}
