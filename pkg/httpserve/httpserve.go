// Package httpserve runs the proxy's HTTP listeners. They are open to the
// network without authentication, so each has limits on time, size and connections.
package httpserve

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"time"

	"k8s.io/klog/v2"
)

const (
	bindRetry      = 5 * time.Second
	headerTimeout  = 10 * time.Second
	requestTimeout = 30 * time.Second
	// Longer than a usual scrape interval, so that scrapers keep their connection.
	idleTimeout    = 90 * time.Second
	maxHeaderBytes = 32 << 10

	// maxConnections is for each listener of Serve, and maxSharedConnections for all those of Start together.
	maxConnections       = 256
	maxSharedConnections = 1024
)

// shared is one for the process, because tenants decide how many health-check ports there are.
var shared = newConnections(maxSharedConnections)

// Serve serves h on addr until ctx ends, and then returns nil. It retries a
// failed bind every 5 seconds, or with hardFail returns the error. A wildcard
// address listens in both IP families. The zero addr serves nothing.
func Serve(ctx context.Context, addr netip.AddrPort, h http.Handler, hardFail bool) error {
	if !addr.IsValid() {
		<-ctx.Done()
		return nil
	}
	listen := func() (net.Listener, error) { return net.Listen("tcp", addr.String()) }
	return serve(ctx, listen, h, hardFail)
}

func serve(ctx context.Context, listen func() (net.Listener, error), h http.Handler, hardFail bool) error {
	var reported string
	for {
		listener, err := listen()
		if err == nil {
			reported = ""
			err = serveUntilDone(ctx, listener, h)
		}
		if ctx.Err() != nil {
			return nil
		}
		if hardFail {
			return fmt.Errorf("%w; free the port or choose another bind address", err)
		}
		if err.Error() != reported {
			reported = err.Error()
			klog.ErrorS(err, "Cannot serve HTTP, will keep trying", "interval", bindRetry)
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(bindRetry):
		}
	}
}

func serveUntilDone(ctx context.Context, listener net.Listener, h http.Handler) error {
	server := newServer(h, newConnections(maxConnections))
	defer server.Close()
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	return server.Serve(listener)
}

// Start serves h on listener in the background. When stop returns, the port
// is free and its connections are closed. All such listeners share one cap on connections.
func Start(listener net.Listener, h http.Handler) (stop func()) {
	server := newServer(h, shared)
	done := make(chan struct{})
	go func() {
		defer close(done)
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			klog.ErrorS(err, "Stopped serving HTTP", "address", listener.Addr())
		}
	}()
	return func() {
		_ = server.Close()
		<-done
	}
}

func newServer(h http.Handler, open *connections) *http.Server {
	return &http.Server{
		Handler:           h,
		ConnState:         open.track,
		ReadHeaderTimeout: headerTimeout,
		ReadTimeout:       requestTimeout,
		// The profiling handlers extend this by the length of the profile.
		WriteTimeout:   requestTimeout,
		IdleTimeout:    idleTimeout,
		MaxHeaderBytes: maxHeaderBytes,
	}
}
