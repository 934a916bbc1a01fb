package watch

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"time"

	utilnet "k8s.io/apimachinery/pkg/util/net"
)

// A watch of a quiet cluster carries no events, so their absence proves nothing.
// The connection is probed instead, which costs the API server no request:
// client-go pings an HTTP/2 connection after 30 s without a frame, and closes it
// 15 s later. It then hides the failure and tries again, so this file observes
// each request from below the library.

// silenceLimit is how long those pings take to find a dead connection. The other checks allow as long.
const silenceLimit = 45 * time.Second

// errSilent marks a failure in which the API server has neither answered nor refused.
var errSilent = errors.New("the API server is silent")

// dial has TCP's keep-alive do for HTTP/1 what the pings do for HTTP/2. Its defaults would take minutes.
func dial(ctx context.Context, network, address string) (net.Conn, error) {
	const idle, probes = 30 * time.Second, 3
	dialer := net.Dialer{
		Timeout:         idle,
		KeepAliveConfig: net.KeepAliveConfig{Enable: true, Idle: idle, Interval: (silenceLimit - idle) / probes, Count: probes},
	}
	return dialer.DialContext(ctx, network, address)
}

// reporter hears why a request has failed, or nil once it has been accepted.
type reporter func(error)

type reporterKey struct{}

// withReporter asks the transport to report on the requests that are made with the context.
func withReporter(ctx context.Context, report reporter) context.Context {
	return context.WithValue(ctx, reporterKey{}, report)
}

type reportingTransport struct {
	next http.RoundTripper
}

func newReportingTransport(next http.RoundTripper) http.RoundTripper { return reportingTransport{next} }

// WrappedRoundTripper lets client-go reach the transport below.
func (t reportingTransport) WrappedRoundTripper() http.RoundTripper { return t.next }

// RoundTrip implements http.RoundTripper. It leaves an error status to the caller, which can decode the reason.
func (t reportingTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	report, wanted := request.Context().Value(reporterKey{}).(reporter)
	if !wanted {
		return t.next.RoundTrip(request)
	}
	response, err := t.awaitAnswer(request, report)
	switch {
	case isSilence(err):
		report(fmt.Errorf("%w: %w", errSilent, err))
	case err != nil:
		report(err)
	case response.StatusCode == http.StatusOK:
		report(nil)
		response.Body = reportingBody{response.Body, report}
	}
	return response, err
}

// awaitAnswer reports an answer that is overdue, and goes on waiting. Giving up
// would only add another large list to the load of a server that is slow.
func (t reportingTransport) awaitAnswer(request *http.Request, report reporter) (*http.Response, error) {
	reported := make(chan struct{})
	overdue := time.AfterFunc(silenceLimit, func() {
		defer close(reported)
		report(fmt.Errorf("%w: a request has had no answer for %v", errSilent, silenceLimit))
	})
	response, err := t.next.RoundTrip(request)
	if !overdue.Stop() {
		// The report of the outcome must be the later one.
		<-reported
	}
	return response, err
}

// reportingBody reports a stream that dies in silence. After any other end,
// the informer's next request shows whether the server is still there.
type reportingBody struct {
	io.ReadCloser
	report reporter
}

func (b reportingBody) Read(buffer []byte) (int, error) {
	size, err := b.ReadCloser.Read(buffer)
	if isSilence(err) {
		b.report(fmt.Errorf("%w: %w", errSilent, err))
	}
	return size, err
}

func isSilence(err error) bool {
	return err != nil && (utilnet.IsTimeout(err) || utilnet.IsHTTP2ConnectionLost(err))
}
