//go:build lab

// Package neighbours runs the proxy beside real network agents. Run it with
// make test-neighbours.
package neighbours

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/ipvs-proxy/ipvs-proxy/test/lab"
)

var felixBinary = os.Getenv("LAB_FELIX")

func TestMain(m *testing.M) {
	if _, err := exec.LookPath(felixBinary); err != nil || !filepath.IsAbs(felixBinary) {
		fmt.Fprintf(os.Stderr, "LAB_FELIX is %q; set it to the absolute path of Calico's calico-felix binary\n", felixBinary)
		os.Exit(1)
	}
	lab.Main(m)
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
