// Package direct sends the netlink requests that are made for every Service.
//
// moby/ipvs and vishvananda/netlink take a round trip for each request, and clear
// 64 KiB for its reply, which costs several times as much as the write itself. They
// also cut IPVS's weights and totals short. mdlayher/netlink batches, but allocates for every
// attribute and reply: in its place, "make bench" took 1.6 times as long for a cold start at
// 10,000 Services, and 2.3 times for a restart. All other calls go through the libraries.
package direct

import (
	"cmp"
	"encoding/binary"
	"errors"
	"iter"
	"os"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/internal/bounded"
)

// Socket builds requests, and reuses its buffers.
type Socket struct {
	// file keeps the descriptor from being closed under a call that was abandoned.
	file           *os.File
	conn           syscall.RawConn
	request, reply []byte
	// latest is where the latest request starts, and sequence its number. begun counts those that are not sent yet.
	latest, begun int
	sequence      uint32
}

// Conn returns a connection of the given netlink protocol. The kernel puts at most 32 KiB of a dump into one datagram.
func Conn(protocol int) *bounded.Conn[*Socket] { return open(protocol, 32<<10) }

// ConnForShortDumps makes those faster, and long ones slower. For each part of a dump the kernel
// clears as much memory as the socket has ever read into, but it also walks all earlier parts again.
func ConnForShortDumps(protocol int) *bounded.Conn[*Socket] {
	return open(protocol, min(os.Getpagesize(), 8<<10))
}

func open(protocol, replySize int) *bounded.Conn[*Socket] {
	return &bounded.Conn[*Socket]{Close: func(s *Socket) { _ = s.file.Close() }, Open: func() (*Socket, error) {
		fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC, protocol)
		if err != nil {
			return nil, err
		}
		s := &Socket{file: os.NewFile(uintptr(fd), "netlink"), reply: make([]byte, replySize)}
		s.conn, err = s.file.SyscallConn()
		return s, err
	}}
}

// Begin starts a request with its protocol's own header. For Send, the last must have a reply, NLM_F_ACK or NLM_F_DUMP.
func (s *Socket) Begin(kind, flags uint16, header ...byte) {
	s.endRequest()
	s.latest, s.sequence, s.begun = len(s.request), s.sequence+1, s.begun+1
	s.request = append(append(s.request, make([]byte, unix.SizeofNlMsghdr)...), header...)
	binary.NativeEndian.PutUint16(s.request[s.latest+4:], kind)
	binary.NativeEndian.PutUint16(s.request[s.latest+6:], flags|unix.NLM_F_REQUEST)
	binary.NativeEndian.PutUint32(s.request[s.latest+8:], s.sequence)
}

func (s *Socket) endRequest() {
	if len(s.request) > 0 {
		binary.NativeEndian.PutUint32(s.request[s.latest:], uint32(len(s.request)-s.latest))
	}
}

// Bytes adds an attribute.
func (s *Socket) Bytes(kind uint16, value ...byte) {
	s.request = binary.NativeEndian.AppendUint16(s.request, uint16(unix.SizeofNlAttr+len(value)))
	s.request = append(binary.NativeEndian.AppendUint16(s.request, kind), value...)
	for len(s.request)%4 != 0 {
		s.request = append(s.request, 0)
	}
}

// Text adds a string attribute.
func (s *Socket) Text(kind uint16, value string) { s.Bytes(kind, append([]byte(value), 0)...) }

// Uint16 adds a number in the machine's byte order.
func (s *Socket) Uint16(kind, value uint16) {
	s.Bytes(kind, binary.NativeEndian.AppendUint16(make([]byte, 0, 2), value)...)
}

// Uint32 adds a number in the machine's byte order.
func (s *Socket) Uint32(kind uint16, value uint32) {
	s.request = binary.NativeEndian.AppendUint16(binary.NativeEndian.AppendUint16(s.request, unix.SizeofNlAttr+4), kind)
	s.request = binary.NativeEndian.AppendUint32(s.request, value)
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

// Send makes the requests, of which only the last may be a dump, and hands each reply to use, which must not keep it.
// Unlike the libraries, it reports an error that ends a dump. EINTR says that a change may have made it skip or repeat objects.
func (s *Socket) Send(use func(reply []byte)) error {
	verdicts := make([]error, s.begun)
	if err := s.exchange(verdicts, use); err != nil {
		return err
	}
	return cmp.Or(verdicts...)
}

// batchSize is as many refusals as surely fit a socket's buffer.
const batchSize = 64

// perDeadline is as many writes as surely end within the deadline of one call.
const perDeadline = 4096

// WriteAll makes the request that begin builds for each item, many to a system
// call, and returns the outcome of each. The kernel goes on past one that it refuses.
func WriteAll[Item any](conn *bounded.Conn[*Socket], items []Item, begin func(*Socket, Item)) []error {
	outcomes := make([]error, 0, len(items))
	for part := range slices.Chunk(items, perDeadline) {
		if last := len(outcomes) - 1; last >= 0 && errors.Is(outcomes[last], bounded.ErrStuck) {
			return append(outcomes, slices.Repeat(outcomes[last:], len(items)-len(outcomes))...)
		}
		outcomes = append(outcomes, writePart(conn, part, begin)...)
	}
	return outcomes
}

func writePart[Item any](conn *bounded.Conn[*Socket], items []Item, begin func(*Socket, Item)) []error {
	verdicts, err := bounded.Call(conn, func(s *Socket) ([]error, error) {
		verdicts := make([]error, 0, len(items))
		for batch := range slices.Chunk(items, batchSize) {
			for _, item := range batch {
				begin(s, item)
			}
			// The others are answered only if they are refused.
			flags := s.request[s.latest+6:]
			binary.NativeEndian.PutUint16(flags, binary.NativeEndian.Uint16(flags)|unix.NLM_F_ACK)
			verdicts = verdicts[:len(verdicts)+len(batch)]
			if err := s.exchange(verdicts[len(verdicts)-len(batch):], func([]byte) {}); err != nil {
				// Earlier batches took effect, so it must not pass for a refusal of all.
				return nil, errors.New(err.Error())
			}
		}
		return verdicts, nil
	})
	if err != nil {
		return slices.Repeat([]error{err}, len(items))
	}
	return verdicts
}

// exchange sends the requests that were begun, and reads until the last is answered.
func (s *Socket) exchange(verdicts []error, use func([]byte)) (failure error) {
	s.endRequest()
	err := s.conn.Control(func(fd uintptr) {
		if _, failure = unix.Write(int(fd), s.request); failure == nil {
			failure = s.receive(int(fd), verdicts, use)
		}
	})
	s.request, s.begun = s.request[:0], 0
	return errors.Join(err, failure)
}

func (s *Socket) receive(fd int, verdicts []error, use func([]byte)) error {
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
				return errors.New("the kernel's reply is cut short")
			}
			kind, flags, payload := binary.NativeEndian.Uint16(rest[4:]), binary.NativeEndian.Uint16(rest[6:]), rest[unix.SizeofNlMsghdr:length]
			age := s.sequence - binary.NativeEndian.Uint32(rest[8:])
			if age == 0 && flags&unix.NLM_F_DUMP_INTR != 0 {
				verdicts[len(verdicts)-1] = syscall.EINTR
			}
			switch {
			case age >= uint32(len(verdicts)):
			case kind == unix.NLMSG_ERROR || kind == unix.NLMSG_DONE:
				if code := int32(binary.NativeEndian.Uint32(payload)); code < 0 {
					verdicts[len(verdicts)-1-int(age)] = syscall.Errno(-code)
				}
				if age == 0 {
					return nil
				}
			default:
				if use(payload); age == 0 && flags&unix.NLM_F_MULTI == 0 {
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
