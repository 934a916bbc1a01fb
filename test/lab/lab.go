//go:build lab

// Package lab builds small Kubernetes clusters out of network namespaces, runs
// proxies on their nodes and sends real packets through them. It works only in
// the guest that hack/lab.sh boots, which also provides the API server.
//
// A test reads like its story:
//
//	c := lab.Shared(t)
//	svc := lab.CreateService(t, lab.Ready(c.A.Pods[0], c.B.Pods[0]))
//	lab.Expect(t, lab.From(c.A.Client).To(svc.ClusterIP()).
//		Reaches(c.A.Pods[0], c.B.Pods[0]).Showing(c.A.Client))
//
// All clusters share the one API server, so every proxy sees every Service.
package lab

import (
	"fmt"
	"os"
	"runtime"
	"slices"
	"sync"
	"testing"
	"time"
)

// Patience bounds every wait for something that must happen. Only a failing
// test waits this long.
const Patience = 45 * time.Second

// T is the part of testing.T that the lab uses, so that programs can use the
// lab too: see Run.
type T interface {
	Helper()
	Name() string
	Logf(format string, args ...any)
	Errorf(format string, args ...any)
	Fatalf(format string, args ...any)
	Failed() bool
	Cleanup(func())
}

// Main is the TestMain of a package that uses the lab.
func Main(m *testing.M) {
	Run(func(t T) {
		if m.Run() != 0 {
			t.Errorf("lab: tests failed")
		}
	})
}

// Run waits for the API server, calls main, cleans up and exits, with status 1
// if anything failed.
func Run(main func(t T)) {
	if os.Getenv("LAB_SHARE") == "" {
		fmt.Fprintln(os.Stderr, "this must run in the lab's guest; start it with hack/lab.sh")
		os.Exit(1)
	}
	t := &program{name: "main"}
	t.run(func() {
		connectAPI(t)
		main(t)
	})
	t.cleanUp()
	endShared()
	if t.Failed() {
		os.Exit(1)
	}
	os.Exit(0)
}

// Eventually calls check until it returns nil, and ends the test with the last
// error when Patience runs out.
func Eventually(t T, check func() error) {
	t.Helper()
	if err := poll(Patience, check); err != nil {
		t.Fatalf("still after %v: %v", Patience, err)
	}
}

func poll(limit time.Duration, check func() error) error {
	deadline := time.Now().Add(limit)
	for pause := 20 * time.Millisecond; ; pause = min(2*pause, 400*time.Millisecond) {
		err := check()
		if err == nil || time.Now().After(deadline) {
			return err
		}
		time.Sleep(pause)
	}
}

func must(t T, err error, doing string) {
	t.Helper()
	if err != nil {
		t.Fatalf("%s: %v", doing, err)
	}
}

// WriteFile writes a file into a folder of its own, and returns its path. It
// lasts as long as the guest.
func WriteFile(t T, name, content string) string {
	t.Helper()
	dir, err := os.MkdirTemp("/run", "lab-")
	must(t, err, "making a folder")
	path := dir + "/" + name
	must(t, os.WriteFile(path, []byte(content), 0o600), "writing a file")
	return path
}

// program is a T for code that runs outside any test.
type program struct {
	name string

	mu       sync.Mutex
	failed   bool
	cleanups []func()
}

func (p *program) Helper()      {}
func (p *program) Name() string { return p.name }

func (p *program) Logf(format string, args ...any) {
	fmt.Printf(format+"\n", args...)
}

func (p *program) Errorf(format string, args ...any) {
	p.Logf(format, args...)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.failed = true
}

func (p *program) Fatalf(format string, args ...any) {
	p.Errorf(format, args...)
	runtime.Goexit()
}

func (p *program) Failed() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.failed
}

func (p *program) Cleanup(f func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.cleanups = append(p.cleanups, f)
}

// run gives f a goroutine of its own, for Fatalf to end.
func (p *program) run(f func()) {
	var wg sync.WaitGroup
	wg.Go(f)
	wg.Wait()
}

func (p *program) cleanUp() {
	for _, f := range slices.Backward(p.cleanups) {
		p.run(f)
	}
}
