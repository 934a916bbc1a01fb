//go:build lab

package main

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/test/bench/results"
	"github.com/ipvs-proxy/ipvs-proxy/test/lab"
)

var metricsAddress = netip.MustParseAddrPort("127.0.0.1:10249")

// fetch reads a page of the proxy's metrics server.
func (tr *trial) fetch(path string) (body string) {
	lab.Eventually(tr.t, func() error {
		response, err := tr.node.GetLocal(metricsAddress.Port(), path)
		if body = response.Body; err == nil && response.Status != http.StatusOK {
			return fmt.Errorf("%s answers with status %d", path, response.Status)
		}
		return err
	})
	return body
}

// checkPeriods makes sure that no default slows a peer down.
func (tr *trial) checkPeriods() {
	if !tr.proxy.IsPeer() {
		return
	}
	if config := tr.fetch("/configz"); !strings.Contains(strings.ToLower(config), `"minsyncperiod":"0s"`) {
		tr.t.Fatalf("%s did not take a minSyncPeriod of 0: %s", tr.name(), config)
	}
}

// awaitFirstSync reports whether a peer ended it within the budget. IPVS mode's goes on
// for minutes after every Service answers, and a change must not be charged with that.
func (tr *trial) awaitFirstSync() bool {
	for tr.proxy.IsPeer() && !firstSyncDone.MatchString(tr.fetch("/metrics")) {
		if tr.mustRun(); time.Now().After(tr.deadline) {
			tr.logf("%s has not ended its first sync", tr.name())
			return false
		}
		time.Sleep(2 * time.Second)
	}
	return true
}

var firstSyncDone = regexp.MustCompile(`(?m)^kubeproxy_sync_proxy_rules_duration_seconds_count\{ip_family="IPv4"\} [1-9]`)

// kernelWrites sums the daemon's count of writes over all kinds.
func (tr *trial) kernelWrites() (total int) {
	const series = "ipvsproxy_kernel_writes_total"
	for line := range strings.Lines(tr.fetch("/metrics")) {
		if strings.HasPrefix(line, series+"{") {
			fields := strings.Fields(line)
			value, err := strconv.ParseFloat(fields[len(fields)-1], 64)
			check(tr.t, err, "reading "+series)
			total += int(value)
		}
	}
	if total == 0 {
		tr.t.Fatalf("%s counts nothing", series)
	}
	return total
}

func (tr *trial) profiled() bool { return tr.Profile && tr.proxy == results.Ours }

func (tr *trial) profileHeap() {
	if tr.profiled() {
		tr.keep("heap.pprof", []byte(tr.fetch("/debug/pprof/heap?gc=1")))
	}
}

// profile starts a CPU profile as soon as the daemon listens, and returns the
// function that ends and saves it.
func (tr *trial) profile(phase results.Row) (end func()) {
	if !tr.profiled() {
		return func() {}
	}
	ended, saved := make(chan struct{}), make(chan error, 1)
	var content []byte
	go func() {
		var err error
		content, err = tr.readProfile(ended)
		saved <- err
	}()
	return func() {
		close(ended)
		if err := <-saved; err != nil {
			tr.logf("%s: no profile of %s: %v", tr.name(), phase, err)
			return
		}
		tr.keep(string(phase)+".pprof", content)
	}
}

func (tr *trial) readProfile(ended <-chan struct{}) ([]byte, error) {
	conn, err := tr.node.DialTCP(metricsAddress, answerWait)
	for ; err != nil; conn, err = tr.node.DialTCP(metricsAddress, answerWait) {
		select {
		case <-ended:
			return nil, err
		case <-time.After(5 * tick):
		}
	}
	defer conn.Close()
	if _, err := io.WriteString(conn, "GET /debug/pprof/profile?seconds=3600 HTTP/1.1\r\nHost: localhost\r\n\r\n"); err != nil {
		return nil, err
	}
	<-ended
	// The server takes a half-close as a cancellation, and sends the profile so far.
	if err := conn.(*net.TCPConn).CloseWrite(); err != nil {
		return nil, err
	}
	if err := conn.SetDeadline(time.Now().Add(lab.Patience)); err != nil {
		return nil, err
	}
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("the daemon answers with %s", response.Status)
	}
	return io.ReadAll(response.Body)
}
