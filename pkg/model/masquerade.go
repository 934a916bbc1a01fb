package model

// PortRange includes both of its ends.
type PortRange struct {
	First, Last uint16
	// Chance is that a flow which took no earlier range takes this one. It keeps them equally full.
	Chance float64
}

// MasqueradePorts leave out the usual NodePort range, so that a reply is not taken for a request. The
// kernel picks a port by 16 random bits, and so fills a range evenly only if its size divides 65,536 closely.
var MasqueradePorts = []PortRange{{1602, 8154, 6553.0 / 61166}, {8155, 29999, 21845.0 / 54613}, {32768, 65535, 1}}
