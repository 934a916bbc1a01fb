package watch

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/metrics"
)

// wantSilentWatches checks both what "status" is told and the metric.
func wantSilentWatches(t *testing.T, in *informers, want int) {
	t.Helper()
	synctest.Wait()
	if err := in.Trouble(); want == 0 && err != nil || want > 0 && !errors.Is(err, errSilent) {
		t.Fatalf("got the trouble %v, want %d silent watches", err, want)
	}
	page := httptest.NewRecorder()
	metrics.Handler(metrics.Options{}).ServeHTTP(page, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	if line := fmt.Sprintf("\nipvsproxy_failing_watches{cause=\"silence\"} %d\n", want); !strings.Contains(page.Body.String(), line) {
		t.Fatalf("the metrics lack %q", line)
	}
}

func TestAnIdleClusterIsNotSilentAndCostsNoRequests(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := &apiServer{}
		in := startInMemory(t, server, &relay{})
		<-in.listed
		for range 30 {
			time.Sleep(20 * time.Second)
			wantSilentWatches(t, in, 0)
		}
		if got := server.requests.Load(); got != 3 {
			t.Errorf("the server got %d requests, want one for each watch", got)
		}
	})
}

func TestSilenceIsReportedInTimeAndForAsLongAsItLasts(t *testing.T) {
	for _, name := range []string{"from the start", "later"} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var path relay
				path.silent.Store(name == "from the start")
				in := startInMemory(t, &apiServer{}, &path)
				synctest.Wait()
				path.silent.Store(true)
				time.Sleep(silenceLimit)
				// This outlasts the retries after which client-go makes up an empty watch.
				for range 60 {
					wantSilentWatches(t, in, 3)
					time.Sleep(7 * time.Second)
				}
				path.silent.Store(false)
				time.Sleep(2 * time.Minute)
				wantSilentWatches(t, in, 0)
			})
		})
	}
}

func TestAServerThatAnswersOnlyPingsIsSilent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := &apiServer{stalled: make(chan struct{})}
		in := startInMemory(t, server, &relay{})
		time.Sleep(silenceLimit)
		wantSilentWatches(t, in, 3)
		close(server.stalled)
		<-in.listed
		wantSilentWatches(t, in, 0)
	})
}

func listenOnLoopback(t *testing.T) net.Listener {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	return listener
}

// The tests above measure the times. This one shows the same over real sockets, with quicker pings.
func TestSilenceOnASocketIsReported(t *testing.T) {
	t.Setenv("HTTP2_READ_IDLE_TIMEOUT_SECONDS", "1")
	t.Setenv("HTTP2_PING_TIMEOUT_SECONDS", "1")
	front, back := listenOnLoopback(t), listenOnLoopback(t)
	var path relay
	(&apiServer{}).serve(t, back)
	path.serve(t, front, func() (net.Conn, error) { return net.Dial("tcp", back.Addr().String()) })
	in := startInformers(t, front.Addr(), dial)
	<-in.listed

	path.silent.Store(true)
	for giveUp := time.Now().Add(2 * time.Minute); !errors.Is(in.Trouble(), errSilent); time.Sleep(50 * time.Millisecond) {
		if time.Now().After(giveUp) {
			t.Fatalf("the trouble is still %v", in.Trouble())
		}
	}
}

func TestKeepAliveGivesUpWithinTheLimit(t *testing.T) {
	conn, err := dial(t.Context(), "tcp", listenOnLoopback(t).Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	file, err := conn.(*net.TCPConn).File()
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	option := func(level, name int) int {
		value, err := unix.GetsockoptInt(int(file.Fd()), level, name)
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
	seconds := option(unix.SOL_TCP, unix.TCP_KEEPIDLE) + option(unix.SOL_TCP, unix.TCP_KEEPCNT)*option(unix.SOL_TCP, unix.TCP_KEEPINTVL)
	if on := option(unix.SOL_SOCKET, unix.SO_KEEPALIVE); on == 0 || time.Duration(seconds)*time.Second > silenceLimit {
		t.Errorf("keep-alive is %d, and gives up after %d s", on, seconds)
	}
}
