//go:build lab

package main

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/netip"
	"sync"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/test/bench/results"
	"github.com/ipvs-proxy/ipvs-proxy/test/lab"
)

// Each pod works on one request at a time. An equal share keeps the slow one 90% busy.
const (
	pods               = 5
	fastWork, slowWork = 10 * time.Millisecond, 45 * time.Millisecond
	meanGap            = 10 * time.Millisecond
	workPort           = 9002
)

// runSlowPod sends the same random arrivals, one connection each, to a Service
// that asks for least-connection. kube-proxy ignores that wish.
func (tr *trial) runSlowPod(t lab.T) {
	tr.t = t
	c := lab.NewCluster(t, lab.ClusterOptions{})
	tr.node, tr.lastNode = c.A, new(c.A.Witness(t))
	tr.releaseQuickly()
	defer tr.end()
	var endpoints []lab.Party
	for i := range pods {
		pod, work := c.B.AddPod(t, fmt.Sprint("worker-", i)), fastWork
		if i == 0 {
			work = slowWork
		}
		serveWork(t, pod, work)
		endpoints = append(endpoints, pod)
	}
	to := lab.CreateService(t, lab.Ready(endpoints...), lab.SingleStack(lab.IPv4), lab.Annotated("scheduler=lc"),
		lab.Ports(lab.Port(lab.TCP, lab.ServicePort, workPort))).ClusterIP()[0].Addr
	tr.start()
	lab.Eventually(t, func() error {
		tr.mustRun()
		return request(c.A.Client, to)
	})
	tr.deadline = time.Now().Add(lab.Patience)
	tr.settle()

	times, failures := make([]float64, tr.Window/meanGap), make([]error, tr.Window/meanGap)
	var requests sync.WaitGroup
	gaps, due := rand.New(rand.NewPCG(1, 1)), time.Now()
	for i := range times {
		due = due.Add(time.Duration(gaps.ExpFloat64() * float64(meanGap)))
		time.Sleep(time.Until(due))
		// A request is timed from when it was due, so that a late start counts too.
		began := due
		requests.Go(func() {
			failures[i] = request(c.A.Client, to)
			times[i] = time.Since(began).Seconds()
		})
	}
	requests.Wait()
	check(t, errors.Join(failures...), "sending requests")
	tr.record(results.RequestMedian, results.Figure{Value: results.Quantile(times, 0.5), Samples: len(times)})
	tr.record(results.RequestTail, results.Figure{Value: results.Quantile(times, 0.99), Samples: len(times)})
}

func serveWork(t lab.T, pod *lab.Host, work time.Duration) {
	var listener net.Listener
	check(t, pod.Do(func() (err error) {
		listener, err = net.Listen("tcp4", fmt.Sprint(":", workPort))
		return err
	}), "listening")
	t.Cleanup(func() { listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			time.Sleep(work)
			_, _ = conn.Write([]byte{1}) // The client reports a lost answer.
			conn.Close()
		}
	}()
}

func request(client *lab.Host, to netip.AddrPort) error {
	conn, err := client.DialTCP(to, answerWait)
	if err != nil {
		return err
	}
	defer conn.Close()
	if err = conn.SetDeadline(time.Now().Add(lab.Patience)); err == nil {
		_, err = io.ReadFull(conn, make([]byte, 1))
	}
	return err
}
