package httpserve

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"
)

var hello = http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "hello") })

const request = "GET / HTTP/1.0\r\n\r\n"

// pipeListener is a network in memory, so that timeouts run on a fake clock.
type pipeListener struct {
	conns  chan net.Conn
	closed chan struct{}
	once   sync.Once
}

func newPipeListener() *pipeListener {
	return &pipeListener{conns: make(chan net.Conn), closed: make(chan struct{})}
}

func (l *pipeListener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *pipeListener) Close() error   { l.once.Do(func() { close(l.closed) }); return nil }
func (l *pipeListener) Addr() net.Addr { return &net.TCPAddr{} }

// exchange sends text and returns all that arrives until the server hangs up.
func (l *pipeListener) exchange(text string) string {
	client, server := net.Pipe()
	defer client.Close()
	l.conns <- server
	go func() { _, _ = io.WriteString(client, text) }()
	answer, _ := io.ReadAll(client)
	return string(answer)
}

func TestLimits(t *testing.T) {
	for _, tt := range []struct {
		name, send, want string
		hangUpAfter      time.Duration
	}{
		{"plain request", request, "200 OK", 0},
		{"headers never end", "GET / HTTP/1.1\r\nHost: node\r\n", "", 10 * time.Second},
		{"body never comes", "PUT / HTTP/1.1\r\nHost: node\r\nContent-Length: 9\r\n\r\n", "", 30 * time.Second},
		{"idle after an answer", "GET / HTTP/1.1\r\nHost: node\r\n\r\n", "200 OK", 90 * time.Second},
		{"huge header", "GET / HTTP/1.0\r\nX: " + strings.Repeat("x", 64<<10) + "\r\n\r\n", "431", 500 * time.Millisecond},
	} {
		t.Run(tt.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				listener := newPipeListener()
				defer Start(listener, hello)()
				start := time.Now()
				answer := listener.exchange(tt.send)
				if took := time.Since(start); !strings.Contains(answer, tt.want) || took != tt.hangUpAfter {
					t.Errorf("got %q and a hang-up after %s, want %q and %s", answer, took, tt.want, tt.hangUpAfter)
				}
			})
		})
	}
}

func TestBindIsRetried(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		listener, attempts := newPipeListener(), 0
		listen := func() (net.Listener, error) {
			if attempts++; attempts <= 3 {
				return nil, syscall.EADDRINUSE
			}
			return listener, nil
		}
		ctx, cancel := context.WithCancel(t.Context())
		result, start := make(chan error), time.Now()
		go func() { result <- serve(ctx, listen, hello, false) }()

		if answer := listener.exchange(request); !strings.HasSuffix(answer, "hello") {
			t.Errorf("got %q", answer)
		}
		if took := time.Since(start); took != 15*time.Second {
			t.Errorf("the fourth attempt came after %s, want 15s", took)
		}
		cancel()
		if err := <-result; err != nil {
			t.Errorf("got %v after the context ended", err)
		}
		<-listener.closed
	})
}

func TestContextEndsTheWait(t *testing.T) {
	busy := func() (net.Listener, error) { return nil, syscall.EADDRINUSE }
	for name, run := range map[string]func(context.Context) error{
		"retrying": func(ctx context.Context) error { return serve(ctx, busy, hello, false) },
		"disabled": func(ctx context.Context) error { return Serve(ctx, netip.AddrPort{}, hello, true) },
	} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), 7*time.Second)
			defer cancel()
			start := time.Now()
			if err := run(ctx); err != nil || time.Since(start) != 7*time.Second {
				t.Errorf("%s: got %v after %s, want nil after 7s", name, err, time.Since(start))
			}
		})
	}
}

func TestHardFailReturnsTheBindError(t *testing.T) {
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer taken.Close()
	err = Serve(t.Context(), netip.MustParseAddrPort(taken.Addr().String()), hello, true)
	if !errors.Is(err, syscall.EADDRINUSE) || !strings.Contains(err.Error(), taken.Addr().String()) {
		t.Errorf("got %v, want EADDRINUSE with the address", err)
	}
}

func TestStopFreesThePortAtOnce(t *testing.T) {
	address := "127.0.0.1:0"
	for range 50 {
		listener, err := net.Listen("tcp", address)
		if err != nil {
			t.Fatal(err)
		}
		address = listener.Addr().String()
		Start(listener, hello)()
	}
}
