package instance

import (
	"errors"
	"fmt"
	"io"
	"syscall"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
	"k8s.io/klog/v2"
)

// logGroup is a group of the kernel's packet log, to which no rule sends anything. The number spells "IP".
const logGroup = 0x4950

// bindLogGroup takes the lock that only a privileged process can hold. A group
// has one listener in each network namespace, and binding it takes NET_ADMIN.
func bindLogGroup() (io.Closer, error) {
	// From linux/netfilter/nfnetlink_log.h.
	const configure, attributeCommand, bind = 1, 1, 1
	conn, err := netlink.Dial(unix.NETLINK_NETFILTER, nil)
	if err != nil {
		return nil, fmt.Errorf("taking the lock: %w", err)
	}
	command, _ := netlink.MarshalAttributes([]netlink.Attribute{{Type: attributeCommand, Data: []byte{bind}}}) // One byte always fits.
	_, err = conn.Execute(netlink.Message{
		Header: netlink.Header{Type: unix.NFNL_SUBSYS_ULOG<<8 | configure, Flags: netlink.Request | netlink.Acknowledge},
		Data:   append([]byte{unix.AF_UNSPEC, unix.NFNETLINK_V0, logGroup >> 8, logGroup & 0xff}, command...),
	})
	if err == nil {
		return conn, nil
	}
	_ = conn.Close()
	switch {
	case errors.Is(err, syscall.EPERM), errors.Is(err, syscall.EBUSY):
		return nil, ErrHeld
	case errors.Is(err, syscall.EINVAL):
		klog.V(2).InfoS("This kernel has no module nfnetlink_log, so an unprivileged process could keep us from locking the node")
		return io.NopCloser(nil), nil
	}
	return nil, fmt.Errorf("taking the lock: %w", err)
}
