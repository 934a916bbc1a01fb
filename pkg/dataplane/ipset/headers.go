package ipset

import (
	"encoding/binary"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/dataplane/internal/bounded"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/model"
)

// flagListHeader is IPSET_FLAG_LIST_HEADER, from linux/netfilter/ipset/ip_set.h.
const flagListHeader = 1 << 2

// Headers implements Sets. It builds its own request, because the library can
// list a set only with all its entries, which is too dear for every audit.
func (*Kernel) Headers() (map[string]Header, error) {
	return bounded.Run(func() (map[string]Header, error) {
		request := nl.NewNetlinkRequest(nl.IPSET_CMD_LIST|unix.NFNL_SUBSYS_IPSET<<8, unix.NLM_F_DUMP)
		request.AddData(&nl.Nfgenmsg{NfgenFamily: unix.AF_INET, Version: nl.NFNETLINK_V0})
		request.AddData(nl.NewRtAttr(nl.IPSET_ATTR_PROTOCOL, nl.Uint8Attr(nl.IPSET_PROTOCOL)))
		request.AddData(&nl.Uint32Attribute{Type: nl.IPSET_ATTR_FLAGS | nl.NLA_F_NET_BYTEORDER, Value: flagListHeader})
		messages, err := request.Execute(unix.NETLINK_NETFILTER, 0)
		if err != nil {
			return nil, err
		}
		headers := make(map[string]Header, len(messages))
		for _, message := range messages {
			name, header, err := parseHeader(message[nl.SizeofNfgenmsg:])
			if err != nil {
				return nil, err
			}
			headers[name] = header
		}
		return headers, nil
	})
}

func parseHeader(message []byte) (name string, header Header, err error) {
	attributes, err := nl.ParseRouteAttr(message)
	for _, attribute := range attributes {
		switch attribute.Attr.Type & nl.NLA_TYPE_MASK {
		case nl.IPSET_ATTR_SETNAME:
			name = nl.BytesToString(attribute.Value)
		case nl.IPSET_ATTR_TYPENAME:
			header.Type = Type(nl.BytesToString(attribute.Value))
		case nl.IPSET_ATTR_FAMILY:
			if attribute.Value[0] == unix.AF_INET6 {
				header.Family = model.IPv6
			}
		case nl.IPSET_ATTR_DATA:
			data, err := nl.ParseRouteAttr(attribute.Value)
			if err != nil {
				return "", Header{}, err
			}
			for _, field := range data {
				if field.Attr.Type&nl.NLA_TYPE_MASK == nl.IPSET_ATTR_ELEMENTS {
					header.Entries = int(binary.BigEndian.Uint32(field.Value))
				}
			}
		}
	}
	return name, header, err
}
