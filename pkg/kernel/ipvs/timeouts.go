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

// idleTCP outlasts Linux's keepalive: two hours, then nine probes 75 s apart.
const idleTCP = 2*time.Hour + 15*time.Minute

// SetTimeouts applies the configured timeouts. Other IPVS users share them,
// so without a configured TCP timeout the present one is only ever raised.
func (k *Kernel) SetTimeouts(configured Timeouts) error {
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
