package watch

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"path"
	"sync"
	"sync/atomic"
	"testing"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/cluster/tracker"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/config"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/model"
)

type dialFunc func(ctx context.Context, network, address string) (net.Conn, error)

// apiServer streams an empty cluster, in which nothing happens but what is sent to nodeEvents.
type apiServer struct {
	requests atomic.Int32
	// hasNode puts the Node into the first list.
	hasNode    bool
	nodeEvents chan string
	// stalled, unless nil, holds every answer back until it is closed.
	stalled chan struct{}
}

func (s *apiServer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.requests.Add(1)
	if s.stalled != nil {
		<-s.stalled
	}
	resource := path.Base(r.URL.Path)
	kind := map[string][2]string{
		"services": {"v1", "Service"}, "endpointslices": {"discovery.k8s.io/v1", "EndpointSlice"}, nodesResource: {"v1", "Node"},
	}[resource]
	w.Header().Set("Content-Type", runtime.ContentTypeJSON)
	send := func(event string) {
		metadata := map[string]any{"name": "node-1", "resourceVersion": "1", "annotations": map[string]string{"k8s.io/initial-events-end": "true"}}
		_ = json.NewEncoder(w).Encode(map[string]any{"type": event, "object": map[string]any{"apiVersion": kind[0], "kind": kind[1], "metadata": metadata}})
		w.(http.Flusher).Flush()
	}
	var events chan string
	if resource == nodesResource {
		if events = s.nodeEvents; s.hasNode {
			send("ADDED")
		}
	}
	send("BOOKMARK")
	for {
		select {
		case event := <-events:
			send(event)
		case <-r.Context().Done():
			return
		}
	}
}

// serve speaks HTTP/2 over TLS, as the real server does.
func (s *apiServer) serve(t *testing.T, listener net.Listener) {
	server := &httptest.Server{Listener: listener, Config: &http.Server{Handler: s, ErrorLog: log.New(io.Discard, "", 0)}, EnableHTTP2: true, TLS: &tls.Config{}}
	server.StartTLS()
	t.Cleanup(server.Close)
}

// relay passes bytes between clients and a server. While it is silent, it drops them, and closes nothing.
type relay struct {
	silent atomic.Bool
}

func (r *relay) serve(t *testing.T, listener net.Listener, dialServer func() (net.Conn, error)) {
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			server, err := dialServer()
			if err != nil {
				_ = client.Close()
				continue
			}
			// The test's context ends before its clean-up, so the server does not wait for these.
			context.AfterFunc(t.Context(), func() { _, _ = client.Close(), server.Close() })
			go r.pass(server, client)
			go r.pass(client, server)
		}
	}()
}

func (r *relay) pass(to io.WriteCloser, from io.Reader) {
	buffer := make([]byte, 32<<10)
	for {
		size, err := from.Read(buffer)
		switch {
		case !r.silent.Load() && err != nil:
			_ = to.Close()
		case !r.silent.Load():
			_, _ = to.Write(buffer[:size])
		}
		if err != nil {
			return
		}
	}
}

// pipes is a listener in memory. Unlike a socket, it lets the fake clock of synctest run.
type pipes struct {
	accepted chan net.Conn
	closed   chan struct{}
	closing  sync.Once
}

func newPipes() *pipes { return &pipes{accepted: make(chan net.Conn), closed: make(chan struct{})} }

func (p *pipes) dial() (net.Conn, error) {
	client, server := net.Pipe()
	select {
	case p.accepted <- server:
		return client, nil
	case <-p.closed:
		return nil, net.ErrClosed
	}
}

func (p *pipes) Accept() (net.Conn, error) {
	select {
	case conn := <-p.accepted:
		return conn, nil
	case <-p.closed:
		return nil, net.ErrClosed
	}
}

func (p *pipes) Close() error {
	p.closing.Do(func() { close(p.closed) })
	return nil
}

func (*pipes) Addr() net.Addr { return &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)} }

// informers follow a server until the test ends.
type informers struct {
	*Client
	listed      <-chan struct{}
	nodeMissing atomic.Bool
}

func startInformers(t *testing.T, address net.Addr, dial dialFunc) *informers {
	t.Helper()
	base := &rest.Config{Host: "https://" + address.String(), TLSClientConfig: rest.TLSClientConfig{Insecure: true}, Dial: dial}
	client, err := newClient(base, config.API{ContentType: runtime.ContentTypeJSON, QPS: 100, Burst: 100})
	if err != nil {
		t.Fatal(err)
	}
	in := &informers{Client: client}
	in.listed = client.Start(t.Context(), Options{
		NodeName: "node-1", Tracker: tracker.New([]model.Family{model.IPv4}, func(model.Family) {}),
		NodeEligible: func(bool) {}, NodeMissing: in.nodeMissing.Store, Changed: func() {},
	})
	return in
}

// startInMemory joins informers to a server through a relay.
func startInMemory(t *testing.T, server *apiServer, path *relay) *informers {
	t.Helper()
	front, back := newPipes(), newPipes()
	server.serve(t, back)
	path.serve(t, front, back.dial)
	return startInformers(t, front.Addr(), func(context.Context, string, string) (net.Conn, error) { return front.dial() })
}
