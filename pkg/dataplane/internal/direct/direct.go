// Package direct sends the netlink requests that are made for every Service.
//
// moby/ipvs and vishvananda/netlink clear 64 KiB of stack for each reply, and
// every call here has a new goroutine whose stack must first grow to that. In
// the lab that makes a call two to three times as dear, and a set's listing 26
// times; test/kernel/cost measures it. All other calls go through the libraries.
package direct

import (
	"encoding/binary"
	"errors"
	"iter"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/dataplane/internal/bounded"
)

// Socket builds one request at a time, and reuses its buffers.
type Socket struct {
	// file keeps the descriptor from being closed under a call that was abandoned.
	file           *os.File
	conn           syscall.RawConn
	request, reply []byte
	sequence       uint32
}

// Conn returns a connection of the given netlink protocol.
func Conn(protocol int) *bounded.Conn[*Socket] {
	return &bounded.Conn[*Socket]{Close: func(s *Socket) { _ = s.file.Close() }, Open: func() (*Socket, error) {
		fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC, protocol)
		if err != nil {
			return nil, err
		}
		// The kernel puts at most 32 KiB of a dump into one datagram.
		s := &Socket{file: os.NewFile(uintptr(fd), "netlink"), reply: make([]byte, 32<<10)}
		s.conn, err = s.file.SyscallConn()
		return s, err
	}}
}

// Begin starts a request with its protocol's own header. Without NLM_F_ACK or NLM_F_DUMP, it must have a reply.
func (s *Socket) Begin(kind, flags uint16, header ...byte) {
	s.sequence++
	s.request = append(append(s.request[:0], make([]byte, unix.SizeofNlMsghdr)...), header...)
	binary.NativeEndian.PutUint16(s.request[4:], kind)
	binary.NativeEndian.PutUint16(s.request[6:], flags|unix.NLM_F_REQUEST)
	binary.NativeEndian.PutUint32(s.request[8:], s.sequence)
}

// Bytes adds an attribute.
func (s *Socket) Bytes(kind uint16, value ...byte) {
	s.request = binary.NativeEndian.AppendUint16(s.request, uint16(unix.SizeofNlAttr+len(value)))
	s.request = append(binary.NativeEndian.AppendUint16(s.request, kind), value...)
	s.request = append(s.request, make([]byte, aligned(len(value))-len(value))...)
}

// Text adds a string attribute.
func (s *Socket) Text(kind uint16, value string) { s.Bytes(kind, append([]byte(value), 0)...) }

// Uint16 adds a number in the machine's byte order.
func (s *Socket) Uint16(kind, value uint16) {
	s.Bytes(kind, binary.NativeEndian.AppendUint16(make([]byte, 0, 2), value)...)
}

// Uint32 adds a number in the machine's byte order.
func (s *Socket) Uint32(kind uint16, value uint32) {
	s.Bytes(kind, binary.NativeEndian.AppendUint32(make([]byte, 0, 4), value)...)
}

// Port adds a number in the network's byte order.
func (s *Socket) Port(kind, port uint16) { s.Bytes(kind, byte(port>>8), byte(port)) }

// Nest adds an attribute that holds those which fill adds.
func (s *Socket) Nest(kind uint16, fill func()) {
	start := len(s.request)
	s.Bytes(kind | unix.NLA_F_NESTED)
	fill()
	binary.NativeEndian.PutUint16(s.request[start:], uint16(len(s.request)-start))
}

// Send makes the request, and hands each reply to use, which must not keep it.
// Unlike the libraries, it reports an error that ends a dump.
func (s *Socket) Send(use func(reply []byte)) error {
	var failure error
	binary.NativeEndian.PutUint32(s.request, uint32(len(s.request)))
	if err := s.conn.Control(func(fd uintptr) { failure = s.exchange(int(fd), use) }); err != nil {
		return err
	}
	return failure
}

var errMalformed = errors.New("the kernel's reply is cut short")

func (s *Socket) exchange(fd int, use func([]byte)) error {
	if _, err := unix.Write(fd, s.request); err != nil {
		return err
	}
	for {
		size, err := unix.Read(fd, s.reply)
		if errors.Is(err, unix.EINTR) {
			continue
		}
		if err != nil {
			// It is not the kernel's verdict on the request, so it must not look like one.
			return errors.New("reading the kernel's reply: " + err.Error())
		}
		for rest := s.reply[:size]; len(rest) > 0; {
			length := int(binary.NativeEndian.Uint32(rest))
			if length < unix.SizeofNlMsghdr+4 || length > len(rest) {
				return errMalformed
			}
			kind, flags, payload := binary.NativeEndian.Uint16(rest[4:]), binary.NativeEndian.Uint16(rest[6:]), rest[unix.SizeofNlMsghdr:length]
			switch {
			case binary.NativeEndian.Uint32(rest[8:]) != s.sequence:
			case kind == unix.NLMSG_ERROR || kind == unix.NLMSG_DONE:
				if code := int32(binary.NativeEndian.Uint32(payload)); code < 0 {
					return syscall.Errno(-code)
				}
				return nil
			default:
				if use(payload); flags&unix.NLM_F_MULTI == 0 {
					return nil
				}
			}
			rest = rest[min(aligned(length), len(rest)):]
		}
	}
}

// Attributes yields the kind and value of each attribute.
func Attributes(data []byte) iter.Seq2[uint16, []byte] {
	return func(yield func(uint16, []byte) bool) {
		for len(data) >= unix.SizeofNlAttr {
			length := int(binary.NativeEndian.Uint16(data))
			kind := binary.NativeEndian.Uint16(data[2:]) &^ (unix.NLA_F_NESTED | unix.NLA_F_NET_BYTEORDER)
			if length < unix.SizeofNlAttr || length > len(data) || !yield(kind, data[unix.SizeofNlAttr:length]) {
				return
			}
			data = data[min(aligned(length), len(data)):]
		}
	}
}

// Attribute returns the value of one kind of attribute, or nil.
func Attribute(data []byte, want uint16) []byte {
	for kind, value := range Attributes(data) {
		if kind == want {
			return value
		}
	}
	return nil
}

func aligned(size int) int { return (size + 3) &^ 3 }
