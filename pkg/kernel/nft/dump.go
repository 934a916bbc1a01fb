package nft

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/fnv"
	"slices"
	"syscall"

	"github.com/google/nftables"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/internal/bounded"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/internal/direct"
)

// This file reads a table. The library cannot parse a rule that names a conntrack direction, and
// reads elements in parts so small that the kernel spends most of its time in finding its place again.

func (t *table) beginDump(s *direct.Socket, command uint16) {
	s.Begin(unix.NFNL_SUBSYS_NFTABLES<<8|command, unix.NLM_F_DUMP, byte(t.named.Family), nl.NFNETLINK_V0, 0, 0)
	s.Text(unix.NFTA_RULE_TABLE, t.named.Name)
}

// dump returns the raw attributes of the table's objects of one kind. A commit to any table can spoil it, so it has several tries.
func (t *table) dump(command uint16) (objects [][]byte, err error) {
	for range 5 {
		objects, err = bounded.Call(t.direct, func(s *direct.Socket) (objects [][]byte, err error) {
			t.beginDump(s, command)
			err = s.Send(func(reply []byte) {
				if tableOf(reply) == t.named.Name {
					objects = append(objects, bytes.Clone(reply[nl.SizeofNfgenmsg:]))
				}
			})
			return objects, err
		})
		if !errors.Is(err, syscall.EINTR) {
			break
		}
	}
	return objects, err
}

func (t *table) hashRules() (uint64, error) {
	hash := fnv.New64a()
	for _, command := range []uint16{unix.NFT_MSG_GETTABLE, unix.NFT_MSG_GETCHAIN, unix.NFT_MSG_GETRULE} {
		objects, err := t.dump(command)
		if err != nil {
			return 0, err
		}
		_, _ = hash.Write(slices.Concat(objects...))
	}
	return hash.Sum64(), nil
}

func (t *table) chainNames() (names []string, err error) {
	chains, err := t.dump(unix.NFT_MSG_GETCHAIN)
	for _, attributes := range chains {
		names = append(names, unix.ByteSliceToString(direct.Attribute(attributes, unix.NFTA_CHAIN_NAME)))
	}
	return names, err
}

// filledSets returns the sets that we fill, as far as they exist in their right shape.
func (t *table) filledSets() (present []Set, err error) {
	sets, err := t.dump(unix.NFT_MSG_GETSET)
	if errors.Is(err, syscall.ENOENT) {
		return nil, nil
	}
	for _, attributes := range sets {
		size := func(kind uint16) uint32 {
			return binary.BigEndian.Uint32(append(slices.Clip(direct.Attribute(attributes, kind)), 0, 0, 0, 0))
		}
		name := Set(unix.ByteSliceToString(direct.Attribute(attributes, unix.NFTA_SET_NAME)))
		if set := t.sets[name]; set != nil && !set.Dynamic && size(unix.NFTA_SET_KEY_LEN) == set.KeyType.Bytes && size(unix.NFTA_SET_DATA_LEN) == set.DataType.Bytes {
			present = append(present, name)
		}
	}
	return present, err
}

// List implements Contents.
func (t *table) List() ([]Element, error) {
	present, err := t.filledSets()
	if err != nil {
		return nil, err
	}
	return bounded.Call(t.direct, func(s *direct.Socket) ([]Element, error) {
		var parts [][]Element
		for _, name := range present {
			t.beginDump(s, unix.NFT_MSG_GETSETELEM)
			s.Text(unix.NFTA_SET_ELEM_LIST_SET, string(name))
			err := s.Send(func(reply []byte) { parts = append(parts, t.elementsIn(name, reply[nl.SizeofNfgenmsg:])) })
			// Only a commit to this table can spoil this dump, and Disturbed then reports it.
			if err != nil && !errors.Is(err, syscall.EINTR) {
				return nil, fmt.Errorf("set %s: %w", name, err)
			}
		}
		return slices.Concat(parts...), nil
	})
}

func (t *table) elementsIn(set Set, attributes []byte) (elements []Element) {
	shape := t.sets[set]
	for _, element := range direct.Attributes(direct.Attribute(attributes, unix.NFTA_SET_ELEM_LIST_ELEMENTS)) {
		encoded := nftables.SetElement{
			Key: direct.Attribute(direct.Attribute(element, unix.NFTA_SET_ELEM_KEY), unix.NFTA_DATA_VALUE),
			Val: direct.Attribute(direct.Attribute(element, unix.NFTA_SET_ELEM_DATA), unix.NFTA_DATA_VALUE),
		}
		if len(encoded.Key) != int(shape.KeyType.Bytes) || len(encoded.Val) != int(shape.DataType.Bytes) {
			continue
		}
		if e, ours := decode(set, encoded); ours {
			elements = append(elements, e)
		}
	}
	return elements
}
