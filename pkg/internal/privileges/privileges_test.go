package privileges

import (
	"runtime"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

func TestCheckNamesWhatIsMissingAndTheRemedy(t *testing.T) {
	// Capabilities belong to a thread. Left locked, this one ends with the test.
	runtime.LockOSThread()
	var none [2]unix.CapUserData
	if err := unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &none[0]); err != nil {
		t.Fatal(err)
	}
	err := Check()
	for _, want := range []string{"CAP_NET_ADMIN", "CAP_NET_RAW", Remedy} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}
