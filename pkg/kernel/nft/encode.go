package nft

import (
	"encoding/binary"
	"maps"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

// Rules bypass google/nftables 0.3 for two faults. It knows only the old keys for a connection's addresses,
// and the nft program crashes on listing those. It also leaves out the flag that keeps a transport checksum
// right, unless the write has a checksum of its own, which an IPv6 address and a UDP port have not.

// replaceRules replaces all the rules of a table in one transaction. Its chains and sets must exist.
func replaceRules(table *nftables.Table, chains map[string][]statement) error {
	batchMark := func(kind netlink.HeaderType) netlink.Message {
		return netlink.Message{Header: netlink.Header{Type: kind, Flags: netlink.Request}, Data: []byte{0, 0, 0, unix.NFNL_SUBSYS_NFTABLES}}
	}
	batch := []netlink.Message{batchMark(unix.NFNL_MSG_BATCH_BEGIN)}
	var failure error
	add := func(command netlink.HeaderType, flags netlink.HeaderFlags, fill func(*netlink.AttributeEncoder)) {
		attributes := netlink.NewAttributeEncoder()
		attributes.ByteOrder = binary.BigEndian
		attributes.String(unix.NFTA_RULE_TABLE, table.Name)
		fill(attributes)
		encoded, err := attributes.Encode()
		if err != nil {
			failure = err
		}
		batch = append(batch, netlink.Message{
			Header: netlink.Header{Type: unix.NFNL_SUBSYS_NFTABLES<<8 | command, Flags: netlink.Request | flags},
			Data:   append([]byte{byte(table.Family), unix.NFNETLINK_V0, 0, 0}, encoded...),
		})
	}
	add(unix.NFT_MSG_DELRULE, 0, func(*netlink.AttributeEncoder) {})
	for _, chain := range slices.Sorted(maps.Keys(chains)) {
		for _, rule := range chains[chain] {
			add(unix.NFT_MSG_NEWRULE, netlink.Create|netlink.Append, func(attributes *netlink.AttributeEncoder) {
				attributes.String(unix.NFTA_RULE_CHAIN, chain)
				attributes.Nested(unix.NFTA_RULE_EXPRESSIONS, func(list *netlink.AttributeEncoder) error {
					for _, e := range rule {
						list.Do(netlink.Nested|unix.NFTA_LIST_ELEM, func() ([]byte, error) { return encodeExpression(table.Family, e) })
					}
					return nil
				})
			})
		}
	}
	if failure != nil {
		return failure
	}
	// The first answer is then the first error, if there is one.
	batch[len(batch)-1].Header.Flags |= netlink.Acknowledge
	conn, err := netlink.Dial(unix.NETLINK_NETFILTER, nil)
	if err != nil {
		return err
	}
	defer conn.Close()
	if _, err = conn.SendMessages(append(batch, batchMark(unix.NFNL_MSG_BATCH_END))); err == nil {
		_, err = conn.Receive()
	}
	return err
}

// connectionKeys has those that take a direction, as the kernel names them in IPv4 and in IPv6.
var connectionKeys = map[expr.CtKey][2]uint32{
	expr.CtKeySRC:      {unix.NFT_CT_SRC_IP, unix.NFT_CT_SRC_IP6},
	expr.CtKeyDST:      {unix.NFT_CT_DST_IP, unix.NFT_CT_DST_IP6},
	expr.CtKeyPROTOSRC: {unix.NFT_CT_PROTO_SRC, unix.NFT_CT_PROTO_SRC},
	expr.CtKeyPROTODST: {unix.NFT_CT_PROTO_DST, unix.NFT_CT_PROTO_DST},
}

func encodeExpression(family nftables.TableFamily, e expr.Any) ([]byte, error) {
	if write, ok := e.(*expr.Payload); ok && write.OperationType == expr.PayloadWrite {
		return encodeNamed("payload", func(data *netlink.AttributeEncoder) {
			data.Uint32(unix.NFTA_PAYLOAD_SREG, write.SourceRegister)
			data.Uint32(unix.NFTA_PAYLOAD_BASE, uint32(write.Base))
			data.Uint32(unix.NFTA_PAYLOAD_OFFSET, write.Offset)
			data.Uint32(unix.NFTA_PAYLOAD_LEN, write.Len)
			data.Uint32(unix.NFTA_PAYLOAD_CSUM_TYPE, uint32(write.CsumType))
			data.Uint32(unix.NFTA_PAYLOAD_CSUM_OFFSET, write.CsumOffset)
			data.Uint32(unix.NFTA_PAYLOAD_CSUM_FLAGS, write.CsumFlags)
		})
	}
	ct, isTracked := e.(*expr.Ct)
	if !isTracked || connectionKeys[ct.Key] == [2]uint32{} {
		return expr.Marshal(byte(family), e)
	}
	key := connectionKeys[ct.Key][0]
	if family == nftables.TableFamilyIPv6 {
		key = connectionKeys[ct.Key][1]
	}
	return encodeNamed("ct", func(data *netlink.AttributeEncoder) {
		data.Uint32(unix.NFTA_CT_KEY, key)
		data.Uint32(unix.NFTA_CT_DREG, ct.Register)
		data.Uint8(unix.NFTA_CT_DIRECTION, uint8(ct.Direction))
	})
}

func encodeNamed(name string, fill func(*netlink.AttributeEncoder)) ([]byte, error) {
	attributes := netlink.NewAttributeEncoder()
	attributes.ByteOrder = binary.BigEndian
	attributes.String(unix.NFTA_EXPR_NAME, name)
	attributes.Nested(unix.NFTA_EXPR_DATA, func(data *netlink.AttributeEncoder) error {
		fill(data)
		return nil
	})
	return attributes.Encode()
}
