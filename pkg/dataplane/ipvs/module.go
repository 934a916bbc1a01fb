package ipvs

import (
	"cmp"
	"errors"
	"fmt"
	"math/bits"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"syscall"
	"time"

	mobyipvs "github.com/moby/ipvs"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/dataplane/internal/bounded"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/model"
)

// Load makes sure that the kernel has IPVS. If the module is not yet loaded,
// its connection table is sized for this machine, which is possible only now.
func Load() error {
	if Present() {
		return nil
	}
	_, err := bounded.Command(nil, "modprobe", "ip_vs", "conn_tab_bits="+strconv.Itoa(SuitedTableBits()))
	// Without modprobe or /lib/modules, the kernel can still ask the host to load it.
	if _, askErr := bounded.Run(func() (*netlink.GenlFamily, error) { return netlink.GenlFamilyGet("IPVS") }); askErr != nil {
		return fmt.Errorf("this kernel has no IPVS (%w): install the ip_vs module and mount /lib/modules, or run \"modprobe ip_vs\" on the host", cmp.Or(err, askErr))
	}
	return nil
}

// Present reports whether IPVS is loaded, without causing it to be.
func Present() bool {
	return unix.Access("/proc/net/ip_vs", unix.F_OK) == nil
}

// TableSize returns the number of buckets in the connection table of the loaded module.
func TableSize() (buckets int, err error) {
	file, err := os.Open("/proc/net/ip_vs")
	if err != nil {
		return 0, err
	}
	defer file.Close()
	_, err = fmt.Fscanf(file, "IP Virtual Server version %s (size=%d)", new(string), &buckets)
	return buckets, err
}

// SuitedTableBits returns the conn_tab_bits for this machine's memory.
func SuitedTableBits() int {
	var machine unix.Sysinfo_t
	_ = unix.Sysinfo(&machine) // It fails only on a bad pointer.
	return connectionTableBits(machine.Totalram * uint64(machine.Unit))
}

// connectionTableBits gives a bucket for each 16 KiB of memory, within the
// range that every kernel accepts. The largest table takes 8 MiB.
func connectionTableBits(memory uint64) int {
	return min(max(bits.Len64(memory>>14), 12), 20)
}

// probe asks for a virtual server that the kernel must refuse. It loads the
// scheduler before it finds the netmask wrong, so the error tells what it has.
func (k *Kernel) probe(scheduler string) error {
	documentation := model.Frontend{Addr: netip.MustParseAddr("2001:db8::"), Port: 1, Protocol: model.TCP}
	return k.Create(documentation, Options{Scheduler: scheduler})
}

// HasIPv6 reports whether IPVS was built with IPv6.
func (k *Kernel) HasIPv6() bool {
	return !errors.Is(k.probe("rr"), syscall.EAFNOSUPPORT)
}

// HasScheduler reports whether the kernel has a scheduler or can load it. It writes nothing.
func (k *Kernel) HasScheduler(name string) (bool, error) {
	switch err := k.probe(name); {
	case errors.Is(err, syscall.EINVAL):
		return name != "none", nil // the kernel's word for a server that never schedules
	case errors.Is(err, syscall.ENOENT):
		return false, nil
	case errors.Is(err, syscall.EAFNOSUPPORT):
		return slices.Contains(model.Schedulers(), name), nil
	default:
		return false, err
	}
}

// Timeouts say how long IPVS remembers an idle flow. Zero means not configured.
type Timeouts struct {
	TCP, TCPFin, UDP time.Duration
}

// idleTCP outlasts Linux's keepalive: two hours, then nine probes 75 s apart.
const idleTCP = 2*time.Hour + 15*time.Minute

// Timeouts returns the timeouts in force.
func (k *Kernel) Timeouts() (Timeouts, error) {
	config, err := bounded.Call(k.conn, (*mobyipvs.Handle).GetConfig)
	if err != nil {
		return Timeouts{}, err
	}
	return Timeouts{TCP: config.TimeoutTCP, TCPFin: config.TimeoutTCPFin, UDP: config.TimeoutUDP}, nil
}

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
