package watch

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	apiwatch "k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/metrics"
)

// contact remembers why each resource that is not being followed is not.
type contact struct {
	mu       sync.Mutex
	failures map[string]error
}

// follow has the outcome of each of a source's requests noted. Only the transport
// notes a success, because client-go turns a timeout into an empty watch without an error.
func (c *contact) follow(resource string, source *cache.ListWatch) {
	report := func(err error) { c.note(resource, err) }
	list, start := source.ListWithContextFunc, source.WatchFuncWithContext
	source.ListWithContextFunc = func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		listed, err := list(withReporter(ctx, report), options)
		if err != nil && !isSilence(err) {
			report(err)
		}
		return listed, err
	}
	source.WatchFuncWithContext = func(ctx context.Context, options metav1.ListOptions) (apiwatch.Interface, error) {
		watcher, err := start(withReporter(ctx, report), options)
		// A server that cannot stream a list says so, and is then asked for a plain one.
		cannotStream := options.SendInitialEvents != nil && apierrors.IsInvalid(err)
		if err != nil && !isSilence(err) && !cannotStream {
			report(err)
		}
		return watcher, err
	}
}

// note logs when the API server goes away and comes back. Informers retry a
// failed connection without a word, which would leave a starting proxy mute.
func (c *contact) note(resource string, err error) {
	if errors.Is(err, context.Canceled) {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	switch previous := c.failures[resource]; {
	case isUnreachable(err) && !isUnreachable(previous):
		klog.ErrorS(err, "Cannot reach the API server, will keep trying", "resource", resource)
	case err == nil && previous != nil:
		klog.InfoS("Reached the API server", "resource", resource)
	}
	if err == nil {
		delete(c.failures, resource)
	} else {
		c.failures[resource] = err
	}
	silent := 0
	for _, failure := range c.failures {
		if errors.Is(failure, errSilent) {
			silent++
		}
	}
	metrics.SetFailingWatches(silent, len(c.failures)-silent)
}

// isUnreachable leaves out the server's own refusals, which the informers log.
func isUnreachable(err error) bool {
	_, answered := errors.AsType[*apierrors.StatusError](err)
	return err != nil && !answered
}

// Trouble returns why an informer is not following the API server, or nil.
func (c *Client) Trouble() error {
	c.contact.mu.Lock()
	defer c.contact.mu.Unlock()
	if len(c.contact.failures) == 0 {
		return nil
	}
	resource := slices.Min(slices.Collect(maps.Keys(c.contact.failures)))
	return fmt.Errorf("watching %s: %w", resource, c.contact.failures[resource])
}
