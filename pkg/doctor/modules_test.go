package doctor

import (
	"slices"
	"strings"
	"testing"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/model"
)

func TestModulesSuitTheKernelAndTheBackend(t *testing.T) {
	for _, tc := range []struct {
		setup
		needed, needless string
	}{
		{setup{"4.18.0-553.el8_10.x86_64", "rr", true, model.Iptables, "iptables-nft"}, "ipt_MASQUERADE ip6t_MASQUERADE nft_compat ip6t_REJECT xt_sctp", "xt_MASQUERADE iptable_raw"},
		{setup{"5.2.0", "lc", false, model.Iptables, "iptables-legacy"}, "xt_MASQUERADE iptable_raw ip_vs_lc", "ipt_MASQUERADE nft_compat ip6t_REJECT ip6table_raw"},
		{setup{"6.12.0", "rr", true, model.AutoFirewall, "iptables-nft"}, "nft_masq nft_fib_ipv6", "nft_compat ip_set xt_MASQUERADE"},
	} {
		got := tc.modules()
		for _, name := range strings.Fields(tc.needed + " " + tc.needless) {
			if want := slices.Contains(strings.Fields(tc.needed), name); slices.Contains(got, name) != want {
				t.Errorf("%+v: %s is needed: got %v, want %v", tc.setup, name, !want, want)
			}
		}
	}
}
