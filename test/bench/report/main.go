// Command report is the part of the benchmark that needs no lab. It reads the
// BENCH_ variables, and prints one of:
//
//	timeout   the seconds that the lab must allow
//	table     the results as Markdown
package main

import (
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/test/bench/results"
	"github.com/ipvs-proxy/ipvs-proxy/test/bench/settings"
)

// margin lets the guest boot, and clean up after the run's own time is over.
const margin = 2 * time.Minute

var errUsage = errors.New("usage: report timeout|table")

func main() {
	text, err := report(os.Args[1:])
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
	fmt.Print(text)
}

func report(args []string) (string, error) {
	if len(args) != 1 {
		return "", errUsage
	}
	s, err := settings.Parse(os.Environ())
	if err != nil {
		return "", err
	}
	switch args[0] {
	case "timeout":
		return fmt.Sprintln(int((s.Total + margin).Seconds())), nil
	case "table":
		r, err := results.Load(s.Results)
		if err != nil {
			return "", err
		}
		return r.Table(), nil
	}
	return "", errUsage
}
