//go:build lab

package lab

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// Answer is what a backend says to each new connection and to each datagram.
type Answer struct {
	// Backend is the name of the host that answered.
	Backend string
	// Port is the port that it listens on.
	Port uint16
	// Source is the client's address, as the backend saw it.
	Source netip.AddrPort
}

func (a Answer) String() string {
	return fmt.Sprintf("%s on port %d saw %s", a.Backend, a.Port, a.Source)
}

func parseAnswer(line string) (Answer, error) {
	var a Answer
	var source string
	_, err := fmt.Sscanf(line, "%s on port %d saw %s", &a.Backend, &a.Port, &source)
	if err == nil {
		a.Source, err = netip.ParseAddrPort(source)
	}
	if err != nil {
		return Answer{}, fmt.Errorf("strange answer %q: %w", line, err)
	}
	return a, nil
}

// Serve runs a backend on a port until the test ends: TCP and UDP on all of
// the host's addresses, SCTP on its main ones. A connection gets an Answer as
// one line, and then an echo of all that it sends.
func (h *Host) Serve(t T, port uint16) {
	t.Helper()
	for _, family := range Families {
		must(t, h.Do(func() error { return h.serve(t, family, port) }), fmt.Sprintf("listening on %s port %d", h, port))
	}
}

func (h *Host) serve(t T, family Family, port uint16) error {
	version := strings.TrimPrefix(family.String(), "IPv")
	var config net.ListenConfig
	config.SetMultipathTCP(false)
	config.KeepAlive = -1
	tcp, err := config.Listen(context.Background(), "tcp"+version, fmt.Sprint(":", port))
	if err != nil {
		return err
	}
	t.Cleanup(func() { tcp.Close() })
	go h.answerStreams(tcp, port)

	// One address only: SCTP would announce the others, and NAT cannot rewrite that.
	sctp, err := listenSCTP(netip.AddrPortFrom(h.Addrs[family], port))
	if err != nil {
		return err
	}
	t.Cleanup(func() { sctp.Close() })
	go h.answerStreams(sctp, port)

	udp, err := net.ListenUDP("udp"+version, &net.UDPAddr{Port: int(port)})
	if err != nil {
		return err
	}
	t.Cleanup(func() { udp.Close() })
	go h.answerDatagrams(udp, port)
	return h.prepareDatagrams(udp, family)
}

func listenSCTP(on netip.AddrPort) (net.Listener, error) {
	fd, err := unix.Socket(FamilyOf(on.Addr()).domain(), unix.SOCK_STREAM|unix.SOCK_CLOEXEC, unix.IPPROTO_SCTP)
	if err != nil {
		return nil, fmt.Errorf("opening an SCTP socket: %w", err)
	}
	file := os.NewFile(uintptr(fd), "sctp")
	defer file.Close()
	if err := unix.Bind(fd, sockaddr(on)); err != nil {
		return nil, fmt.Errorf("binding an SCTP socket: %w", err)
	}
	if err := unix.Listen(fd, unix.SOMAXCONN); err != nil {
		return nil, fmt.Errorf("listening for SCTP: %w", err)
	}
	return net.FileListener(file)
}

func (h *Host) greeting(port uint16, source netip.AddrPort) []byte {
	source = netip.AddrPortFrom(source.Addr().Unmap(), source.Port())
	return fmt.Appendln(nil, Answer{h.Name, port, source})
}

func (h *Host) answerStreams(listener net.Listener, port uint16) {
	for {
		conn, err := listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			continue
		}
		go func() {
			defer conn.Close()
			if _, err := conn.Write(h.greeting(port, conn.RemoteAddr().(*net.TCPAddr).AddrPort())); err != nil {
				return
			}
			// The wrappers keep io from splicing, which costs a pipe for each connection.
			_, _ = io.CopyBuffer(struct{ io.Writer }{conn}, struct{ io.Reader }{conn}, make([]byte, 2048))
		}()
	}
}

// prepareDatagrams sets the host's options, and asks for each datagram's destination address.
func (h *Host) prepareDatagrams(conn *net.UDPConn, family Family) error {
	raw, err := conn.SyscallConn()
	if err != nil {
		return err
	}
	level, option := unix.IPPROTO_IP, unix.IP_PKTINFO
	if family == IPv6 {
		level, option = unix.IPPROTO_IPV6, unix.IPV6_RECVPKTINFO
	}
	var setErr error
	err = raw.Control(func(fd uintptr) {
		setErr = errors.Join(h.tune(int(fd), family), unix.SetsockoptInt(int(fd), level, option, 1))
	})
	return errors.Join(err, setErr)
}

func (h *Host) answerDatagrams(conn *net.UDPConn, port uint16) {
	payload, control := make([]byte, 64), make([]byte, 128)
	for {
		_, n, _, source, err := conn.ReadMsgUDPAddrPort(payload, control)
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err == nil {
			// A reply that is lost shows in the client's probe.
			_, _, _ = conn.WriteMsgUDPAddrPort(h.greeting(port, source), replyFromDestination(control[:n]), source)
		}
	}
}

// replyFromDestination turns a datagram's control message into one that makes
// the reply leave from the address that was dialled.
func replyFromDestination(control []byte) []byte {
	messages, err := unix.ParseSocketControlMessage(control)
	if err != nil || len(messages) == 0 {
		return nil
	}
	info := messages[0].Data
	if messages[0].Header.Level == unix.IPPROTO_IPV6 {
		return unix.PktInfo6(&unix.Inet6Pktinfo{Addr: [16]byte(info)})
	}
	return unix.PktInfo4(&unix.Inet4Pktinfo{Spec_dst: [4]byte(info[8:])})
}
