// Package commits tells other programs' changes to nftables from those that we make to our own table.
package commits

import (
	"encoding/binary"
	"errors"
	"sync"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/internal/direct"
)

var (
	// mu keeps a reader from seeing a commit of ours that is not counted yet.
	mu  sync.Mutex
	own uint32
)

// Own makes a commit that changes our table, and counts it if it succeeds.
func Own(commit func() error) error {
	mu.Lock()
	defer mu.Unlock()
	err := commit()
	if err == nil {
		own++
	}
	return err
}

// Foreign returns a number that moves with every other commit, those of iptables-nft included.
func Foreign() (uint32, error) {
	mu.Lock()
	defer mu.Unlock()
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
	return binary.BigEndian.Uint32(id) - own, nil
}
