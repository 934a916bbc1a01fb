//go:build lab

package lab

import (
	"os"
	"strconv"
)

// SetConntrackMax limits the table of every namespace until the test ends, so the test must not be parallel.
func SetConntrackMax(t T, entries int) {
	t.Helper()
	const path = "/proc/sys/net/netfilter/nf_conntrack_max"
	before, err := os.ReadFile(path)
	must(t, err, "reading the size of the conntrack table")
	t.Cleanup(func() { must(t, os.WriteFile(path, before, 0), "restoring the size of the conntrack table") })
	must(t, os.WriteFile(path, []byte(strconv.Itoa(entries)), 0), "sizing the conntrack table")
}
