// Package commits tells other programs' changes to nftables from those that we make to our own table.
package commits

import (
	"encoding/binary"
	"errors"
	"sync/atomic"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/internal/direct"
)

var own atomic.Uint32

// Own records a commit that changed our table.
func Own() { own.Add(1) }

// Foreign returns a number that moves with every other commit, those of iptables-nft included.
func Foreign() (uint32, error) {
	request := nl.NewNetlinkRequest(unix.NFNL_SUBSYS_NFTABLES<<8|unix.NFT_MSG_GETGEN, 0)
	request.AddData(&nl.Nfgenmsg{Version: nl.NFNETLINK_V0})
	messages, err := request.Execute(unix.NETLINK_NETFILTER, 0)
	if err != nil {
		return 0, err
	}
	id := direct.Attribute(messages[0][nl.SizeofNfgenmsg:], unix.NFTA_GEN_ID)
	if id == nil {
		return 0, errors.New("the kernel gave no nftables generation")
	}
	return binary.BigEndian.Uint32(id) - own.Load(), nil
}
