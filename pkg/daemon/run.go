package daemon

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/spf13/pflag"
	"k8s.io/klog/v2"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/config"
)

// Run does what the configuration asks. The proxy itself runs until ctx ends,
// and then returns at once: every write leaves the kernel fit to be adopted.
func Run(ctx context.Context, cfg *config.Config, flags *pflag.FlagSet, out io.Writer) error {
	if cfg.PrintVersion != "" {
		_, err := fmt.Fprintln(out, cfg.PrintVersion)
		return err
	}
	if err := cfg.StartLogging(); err != nil {
		return err
	}
	defer klog.Flush()
	switch {
	case cfg.WriteConfigTo != "":
		return cfg.WriteFile(cfg.WriteConfigTo)
	case cfg.Cleanup:
		return interruptible(ctx, func() error { return cleanUp(ctx, cfg, out) })
	case cfg.InitOnly:
		return interruptible(ctx, func() error { return initOnly(cfg) })
	}
	running, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	d := &daemon{cfg: cfg, flags: flags, fail: fail, started: time.Now()}
	d.spawn(func() error { return d.run(running) })
	<-running.Done()
	if ctx.Err() != nil {
		klog.InfoS("Exiting; traffic goes on flowing")
		return nil
	}
	return context.Cause(running)
}

func interruptible(ctx context.Context, work func() error) error {
	done := make(chan error, 1)
	go func() { done <- work() }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return errors.New("interrupted before the end: run it again")
	}
}
