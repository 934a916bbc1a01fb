package fake

import (
	"maps"
	"slices"
	"syscall"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/kernel/nft"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/model"
)

// nftables is our table in one family. Its elements are nil unless it exists.
type nftables struct {
	elements map[nft.Element]bool
}

type nftTable struct {
	*Kernel
	*nftables
}

// DeleteNftTable does what "nft flush ruleset" would.
func (k *Kernel) DeleteNftTable(family model.Family) { k.nftables[family].elements = nil }

func (t nftTable) Reader() nft.Table     { return t }
func (t nftTable) Lost() bool            { return t.elements == nil }
func (nftTable) Disturbed() bool         { return true }
func (t nftTable) Intact() (bool, error) { return t.elements != nil, t.read("nft list rules") }

func (t nftTable) Received() (map[nft.Destination]nft.Count, error) {
	return map[nft.Destination]nft.Count{}, t.read("nft list counters")
}

func (t nftTable) WriteRules() error {
	return t.write("nft write rules", func() error {
		if t.elements == nil {
			t.elements = map[nft.Element]bool{}
		}
		return nil
	})
}

func (t nftTable) List() ([]nft.Element, error) {
	if t.elements == nil {
		return nil, syscall.ENOENT
	}
	return slices.Collect(maps.Keys(t.elements)), t.read("nft list elements")
}

func (t nftTable) Change(deleted, added []nft.Element) error {
	return t.write("nft change", func() error {
		if t.elements == nil || slices.ContainsFunc(deleted, func(e nft.Element) bool { return !t.elements[e] }) {
			return syscall.ENOENT
		}
		for _, e := range deleted {
			delete(t.elements, e)
		}
		for _, e := range added {
			t.elements[e] = true
		}
		return nil
	})
}
