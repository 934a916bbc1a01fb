package watch

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// list shrinks each item as it arrives. It serves where the API server cannot
// stream a list as a watch. The library would hold the whole answer twice, raw
// and decoded, which doubles the peak of the process's memory: see
// BenchmarkListMemory in test/growth.
func (s source) list(ctx context.Context, options metav1.ListOptions, decode func([]byte) (runtime.Object, error)) (runtime.Object, error) {
	s.narrow(&options)
	body, err := s.client.Get().Resource(s.resource).VersionedParams(&options, metav1.ParameterCodec).
		SetHeader("Accept", runtime.ContentTypeProtobuf).Stream(ctx)
	if err != nil {
		return nil, err
	}
	defer body.Close()
	list, err := readList(bufio.NewReaderSize(body, 64<<10), decode)
	if err != nil {
		return nil, fmt.Errorf("reading the list of %s: %w", s.resource, err)
	}
	return list, nil
}

// The API's protobuf framing: a magic number, then an envelope whose payload is the list.
const (
	magic           = "k8s\x00"
	envelopePayload = 2
	listMetadata    = 1
	listItem        = 2
	// maxItem is far above what etcd stores.
	maxItem = 64 << 20
)

// readList fails on an answer that ends early, so that a part is never taken for the whole.
func readList(in *bufio.Reader, decode func([]byte) (runtime.Object, error)) (*internalversion.List, error) {
	start := make([]byte, len(magic))
	if _, err := io.ReadFull(in, start); err != nil || string(start) != magic {
		return nil, errors.New("it is not protobuf: set clientConnection.contentType to application/json")
	}
	field, remaining, _, err := readField(in)
	for err == nil && field != envelopePayload {
		if _, err = in.Discard(remaining); err == nil {
			field, remaining, _, err = readField(in)
		}
	}
	list := &internalversion.List{}
	var value []byte
	for err == nil && remaining > 0 {
		var size, header int
		if field, size, header, err = readField(in); err != nil {
			break
		}
		remaining -= header + size
		if remaining < 0 || size > maxItem {
			return nil, errors.New("an item has an impossible size")
		}
		value = slices.Grow(value[:0], size)[:size]
		switch _, err = io.ReadFull(in, value); {
		case err == nil && field == listMetadata:
			err = list.ListMeta.Unmarshal(value)
		case err == nil && field == listItem:
			var item runtime.Object
			item, err = decode(value)
			list.Items = append(list.Items, item)
		}
	}
	return list, err
}

// readField reads the header of a length-delimited field, the only kind that these messages have.
func readField(in *bufio.Reader) (field, size, headerSize int, err error) {
	tag, err := binary.ReadUvarint(in)
	if err != nil {
		return 0, 0, 0, err
	}
	length, err := binary.ReadUvarint(in)
	if err == nil && (tag&7 != uint64(protowire.BytesType) || length > 1<<40) {
		err = errors.New("a field has an unexpected type")
	}
	return int(tag >> 3), int(length), protowire.SizeVarint(tag) + protowire.SizeVarint(length), err
}
