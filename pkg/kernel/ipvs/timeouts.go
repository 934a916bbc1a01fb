package ipvs

import (
	"time"

	mobyipvs "github.com/moby/ipvs"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/internal/bounded"
)

// Timeouts say how long IPVS remembers an idle flow. Zero means not configured.
type Timeouts struct {
	TCP, TCPFin, UDP time.Duration
}

// Timeouts returns the timeouts in force.
func (k *Kernel) Timeouts() (Timeouts, error) {
	config, err := bounded.Call(k.conn, (*mobyipvs.Handle).GetConfig)
	if err != nil {
		return Timeouts{}, err
	}
	return Timeouts{TCP: config.TimeoutTCP, TCPFin: config.TimeoutTCPFin, UDP: config.TimeoutUDP}, nil
}

const (
	// leastIdleTCP outlasts Linux's keepalive: two hours, then nine probes 75 s apart.
	leastIdleTCP = 2*time.Hour + 15*time.Minute
	// mostIdleTCP is what a kernel with 1,000 ticks a second accepts.
	mostIdleTCP = 24 * 24 * time.Hour
)

// SetTimeouts applies the configured timeouts. Without one for TCP, IPVS remembers a connection for as
// long as conntrack does. Other IPVS users share the timeouts, so that one is then only ever raised.
func (k *Kernel) SetTimeouts(configured Timeouts, conntrackTCP time.Duration) error {
	idleTCP := min(max(conntrackTCP, leastIdleTCP), mostIdleTCP)
	present, err := k.Timeouts()
	if err != nil {
		return err
	}
	if configured.TCP == 0 && present.TCP < idleTCP {
		configured.TCP = idleTCP
	}
	return k.conn.Do(func(h *mobyipvs.Handle) error {
		return h.SetConfig(&mobyipvs.Config{TimeoutTCP: configured.TCP, TimeoutTCPFin: configured.TCPFin, TimeoutUDP: configured.UDP})
	})
}

// SetUDPTimeout applies to each flow from its next packet on.
func (k *Kernel) SetUDPTimeout(timeout time.Duration) error {
	return k.conn.Do(func(h *mobyipvs.Handle) error { return h.SetConfig(&mobyipvs.Config{TimeoutUDP: timeout}) })
}
