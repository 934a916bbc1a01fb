package daemon

import (
	"context"
	"errors"
	"fmt"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/vishvananda/netlink"
)

func TestOnlyAnInterruptedListingIsRepeated(t *testing.T) {
	interrupted := fmt.Errorf("listing addresses: %w", netlink.ErrDumpInterrupted)
	for _, tt := range []struct {
		name          string
		interruptions int
		then, want    error
	}{
		{"it is whole at last", 20, nil, nil},
		{"another error ends the start", 1, syscall.EPERM, syscall.EPERM},
		{"the process is stopped meanwhile", 1000, nil, context.DeadlineExceeded},
	} {
		t.Run(tt.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
				defer cancel()
				attempts := 0
				err := untilWhole(ctx, func() error {
					if attempts++; attempts <= tt.interruptions {
						return interrupted
					}
					return tt.then
				})
				if !errors.Is(err, tt.want) {
					t.Errorf("got %v after %d attempts, want %v", err, attempts, tt.want)
				}
			})
		})
	}
}
