// Package instance keeps two copies of the proxy from writing to one node.
//
// The lock is two sockets. Like the kernel state that they protect, they belong
// to the network namespace, so they need no shared mount, and the kernel releases
// them when their holder dies. One needs privilege, but also a kernel module.
// The other is an abstract Unix socket, which every kernel and every release has.
package instance

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
	"k8s.io/klog/v2"
)

const socketName = "@ipvs-proxy.lock"

// ErrHeld reports that another copy has the lock.
var ErrHeld = errors.New("another ipvs-proxy is running on this node")

const pollInterval = 100 * time.Millisecond

// TryLock takes the lock or returns ErrHeld. Keep the result for as long as the lock is needed.
func TryLock() (io.Closer, error) {
	group, err := bindLogGroup()
	if err != nil {
		return nil, err
	}
	socket, err := takeName(socketName)
	if err != nil {
		_ = group.Close()
		return nil, err
	}
	return lock{socket, group}, nil
}

type lock struct{ socket, group io.Closer }

func (l lock) Close() error { return errors.Join(l.socket.Close(), l.group.Close()) }

func takeName(name string) (io.Closer, error) {
	// A holder that does not answer is just starting or ending, or is not one of us.
	for range 10 {
		listener, err := net.Listen("unix", name)
		if err == nil {
			go hangUpOnCallers(listener)
			return listener, nil
		}
		if !errors.Is(err, syscall.EADDRINUSE) {
			return nil, fmt.Errorf("taking the lock %s: %w", name, err)
		}
		if uid, err := holder(name); err == nil && (uid == 0 || uid == os.Geteuid()) {
			return nil, ErrHeld
		}
		time.Sleep(pollInterval)
	}
	// Any process can take an abstract name. That must not keep the node from being served.
	klog.ErrorS(nil, "An unprivileged process holds the name of our lock; going on without that part", "socket", name)
	return io.NopCloser(nil), nil
}

// Lock waits for the lock until ctx ends.
func Lock(ctx context.Context) (io.Closer, error) {
	for first := true; ; first = false {
		held, err := TryLock()
		if !errors.Is(err, ErrHeld) {
			return held, err
		}
		if first {
			klog.InfoS("Another ipvs-proxy is running on this node; waiting for it to exit")
		}
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-time.After(pollInterval):
		}
	}
}

func hangUpOnCallers(listener net.Listener) {
	for {
		conn, err := listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			time.Sleep(pollInterval)
			continue
		}
		_ = conn.Close()
	}
}

// holder returns the user that listens on a name.
func holder(name string) (uid int, err error) {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return 0, err
	}
	defer func() { _ = unix.Close(fd) }()
	if err := unix.Connect(fd, &unix.SockaddrUnix{Name: name}); err != nil {
		return 0, err
	}
	credentials, err := unix.GetsockoptUcred(fd, unix.SOL_SOCKET, unix.SO_PEERCRED)
	if err != nil {
		return 0, err
	}
	return int(credentials.Uid), nil
}
