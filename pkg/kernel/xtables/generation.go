package xtables

import (
	"encoding/binary"
	"hash/fnv"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/internal/bounded"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/internal/commits"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/model"
)

// generation changes whenever any rule does. Reading it starts no process.
type generation uint64

// unknownGeneration makes the caller look at the rules themselves.
const unknownGeneration generation = 0

func (b backend) generation() generation {
	read := nftGeneration
	switch b.mode {
	case modeUnknown:
		return unknownGeneration
	case modeLegacy:
		read = b.legacyGeneration
	}
	g, err := bounded.Run(read)
	if err != nil {
		return unknownGeneration
	}
	return g
}

// nftGeneration overlooks the commits to our own nftables table.
func nftGeneration() (generation, error) {
	count, err := commits.Foreign()
	return generation(count) + 1, err
}

// The socket options and layouts of linux/netfilter_ipv4/ip_tables.h and its IPv6 twin, on 64-bit machines.
const (
	optionGetInfo    = 64
	optionGetEntries = 65
	tableNameSize    = 32
	infoSize         = 84 // the table's size in bytes is its last field
	entriesOffset    = 40
	countersSize     = 16
	// Where next_offset and counters are in struct ipt_entry, and in ip6t_entry.
	nextOffset4, countersOffset4 = 90, 96
	nextOffset6, countersOffset6 = 142, 152
)

// legacyGeneration hashes the tables without their packet counters, as the legacy backend counts nothing.
func (b backend) legacyGeneration() (generation, error) {
	domain, level, nextOffset, countersOffset := unix.AF_INET, unix.SOL_IP, nextOffset4, countersOffset4
	if b.family == model.IPv6 {
		domain, level, nextOffset, countersOffset = unix.AF_INET6, unix.SOL_IPV6, nextOffset6, countersOffset6
	}
	fd, err := unix.Socket(domain, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return unknownGeneration, err
	}
	defer func() { _ = unix.Close(fd) }()
	hash := fnv.New64a()
	for _, table := range b.legacyTables() {
		info := make([]byte, infoSize)
		copy(info, table)
		if err := getsockopt(fd, level, optionGetInfo, info); err != nil {
			return unknownGeneration, err
		}
		size := binary.NativeEndian.Uint32(info[infoSize-4:])
		reply := make([]byte, entriesOffset+size)
		copy(reply, table)
		binary.NativeEndian.PutUint32(reply[tableNameSize:], size)
		if err := getsockopt(fd, level, optionGetEntries, reply); err != nil {
			return unknownGeneration, err
		}
		for entry := reply[entriesOffset:]; len(entry) > 0; {
			clear(entry[countersOffset : countersOffset+countersSize])
			entry = entry[max(int(binary.NativeEndian.Uint16(entry[nextOffset:])), countersOffset):]
		}
		_, _ = hash.Write(reply)
	}
	return generation(hash.Sum64()), nil
}

// getsockopt passes the buffer in as well as out, which package unix cannot.
func getsockopt(fd, level, option int, buffer []byte) error {
	size := uint32(len(buffer))
	_, _, errno := unix.Syscall6(unix.SYS_GETSOCKOPT, uintptr(fd), uintptr(level), uintptr(option),
		uintptr(unsafe.Pointer(&buffer[0])), uintptr(unsafe.Pointer(&size)), 0)
	if errno != 0 {
		return errno
	}
	return nil
}
