// Package privileges checks that this process may configure the network.
package privileges

import (
	"fmt"
	"strings"

	"golang.org/x/sys/unix"
)

// Remedy says what to do about a lack.
const Remedy = "run it as root, in a container that is privileged or has that capability"

// Check returns a lack together with its remedy.
func Check() error {
	if err := Lack(); err != nil {
		return fmt.Errorf("%w: %s", err, Remedy)
	}
	return nil
}

// Lack names the capabilities that are missing. It also wants NET_RAW, as iptables opens a raw socket to look up a set.
func Lack() error {
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	var data [2]unix.CapUserData
	if err := unix.Capget(&header, &data[0]); err != nil {
		return fmt.Errorf("reading this process's capabilities: %w", err)
	}
	var missing []string
	if data[0].Effective&(1<<unix.CAP_NET_ADMIN) == 0 {
		missing = append(missing, "CAP_NET_ADMIN")
	}
	if data[0].Effective&(1<<unix.CAP_NET_RAW) == 0 {
		missing = append(missing, "CAP_NET_RAW")
	}
	if len(missing) > 0 {
		return fmt.Errorf("this process lacks %s", strings.Join(missing, " and "))
	}
	return nil
}
