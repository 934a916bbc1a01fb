// Package kernel gathers the facilities of Linux that the proxy uses. Each has
// a package of its own below this one, which knows nothing of Services.
package kernel

import (
	"errors"
	"syscall"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/kernel/conntrack"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/kernel/ipset"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/kernel/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/kernel/nft"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/kernel/vip"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/kernel/xtables"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/model"
)

// Handles are the facilities of one IP family. They serve one goroutine at a time.
type Handles struct {
	Family    model.Family
	IPVS      ipvs.Table
	Addresses vip.Addresses
	Flows     conntrack.Flows
	// Sets is nil on a kernel without ipsets, and Rules where iptables does not work.
	Sets  ipset.Sets
	Rules xtables.Rules
	// Table and Firewall are nil on a kernel without nf_tables.
	Table    nft.Table
	Firewall nft.Firewall
}

// Refused reports whether a failed call is known to have changed nothing.
// After any other failure, such as a lost answer, the write may have happened.
func Refused(err error) bool {
	errno, ok := errors.AsType[syscall.Errno](err)
	return ok && errno != syscall.ENOBUFS || errors.Is(err, ipset.ErrFull)
}
