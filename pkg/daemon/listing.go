package daemon

import (
	"context"
	"errors"
	"syscall"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"
)

// untilWhole repeats a step of the start for as long as the kernel interrupts one of
// its listings. That happens whenever another program changes what is being listed, as
// on a node where many pods start. The sync loop has its own retries, but is not running yet.
func untilWhole(ctx context.Context, step func() error) error {
	retry := wait.Backoff{Duration: 50 * time.Millisecond, Factor: 2, Jitter: 0.5, Steps: 10, Cap: 2 * time.Second}
	return retry.DelayFunc().Until(ctx, true, true, func(context.Context) (bool, error) {
		err := step()
		// The netlink library's ErrDumpInterrupted matches EINTR.
		if errors.Is(err, syscall.EINTR) {
			klog.InfoS("A change by another program interrupted a listing, will try again", "cause", err)
			return false, nil
		}
		return true, err
	})
}
