//go:build lab

package lab

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"time"
)

// Listener is a TCP server that says nothing by itself, and hands its connections to the test.
type Listener struct {
	// mu makes dialling and accepting one step, so that the two ends belong together.
	mu       sync.Mutex
	listener *net.TCPListener
}

// Listen starts a Listener on all of the host's addresses, until the test ends.
func (h *Host) Listen(t T, port uint16) *Listener {
	t.Helper()
	config := net.ListenConfig{KeepAlive: -1}
	config.SetMultipathTCP(false)
	var listener net.Listener
	must(t, h.Do(func() (err error) {
		listener, err = config.Listen(context.Background(), "tcp", fmt.Sprint("[::]:", port))
		return err
	}), fmt.Sprintf("listening on %s port %d", h, port))
	t.Cleanup(func() { listener.Close() })
	return &Listener{listener: listener.(*net.TCPListener)}
}

// Ends are the two ends of a TCP connection.
type Ends struct {
	Path
	ClientEnd, ServerEnd *net.TCPConn
}

// Accept connects along a path that leads to the listener. No byte is sent. A localPort of zero takes a new one.
func (l *Listener) Accept(t T, path Path, localPort uint16) Ends {
	t.Helper()
	l.mu.Lock()
	defer l.mu.Unlock()
	deadline := time.Now().Add(answerWait)
	conn, err := path.Client.Open(path.To, localPort)
	must(t, err, "dialling from "+path.String())
	defer conn.Close()
	must(t, conn.awaitHandshake(deadline), "connecting from "+path.String())
	client, err := net.FileConn(conn.socket)
	must(t, err, "connecting from "+path.String())
	t.Cleanup(func() { client.Close() })
	ends := Ends{Path: path, ClientEnd: client.(*net.TCPConn)}
	must(t, ends.ClientEnd.SetKeepAlive(false), "turning off keepalive")

	must(t, l.listener.SetDeadline(deadline), "setting a deadline")
	ends.ServerEnd, err = l.listener.AcceptTCP()
	must(t, err, "accepting from "+path.String())
	t.Cleanup(func() { ends.ServerEnd.Close() })
	return ends
}

// LocalPort returns the client's port.
func (e Ends) LocalPort() uint16 {
	return netip.MustParseAddrPort(e.ClientEnd.LocalAddr().String()).Port()
}

// Pass sends a byte from one end to the other.
func Pass(from, to *net.TCPConn) error {
	if _, err := from.Write([]byte{1}); err != nil {
		return err
	}
	return Await(to)
}

// Await reads a byte, and so returns io.EOF after the other end's FIN.
func Await(conn *net.TCPConn) error {
	if err := conn.SetReadDeadline(time.Now().Add(answerWait)); err != nil {
		return err
	}
	_, err := conn.Read(make([]byte, 1))
	return err
}

// Reset closes one end with a reset.
func Reset(conn *net.TCPConn) error {
	if err := conn.SetLinger(0); err != nil {
		return err
	}
	return conn.Close()
}
