package nft

import (
	"encoding/binary"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

// Some expressions bypass google/nftables 0.3 for its faults. It knows only the old keys for a connection's addresses,
// and the nft program crashes on listing those. It leaves out the flag that keeps a transport checksum right, unless
// the write has a checksum of its own, which an IPv6 address and a UDP port have not. And it drops the flags of a masquerade to given ports.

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
	if masquerade, ok := e.(*expr.Masq); ok && masquerade.ToPorts {
		return encodeNamed("masq", func(data *netlink.AttributeEncoder) {
			data.Uint32(unix.NFTA_MASQ_FLAGS, unix.NF_NAT_RANGE_PROTO_SPECIFIED|unix.NF_NAT_RANGE_PROTO_RANDOM_FULLY)
			data.Uint32(unix.NFTA_MASQ_REG_PROTO_MIN, masquerade.RegProtoMin)
			data.Uint32(unix.NFTA_MASQ_REG_PROTO_MAX, masquerade.RegProtoMax)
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
