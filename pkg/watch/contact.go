package watch

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	apiwatch "k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
)

// contact remembers, for each resource, why its latest request failed.
type contact struct {
	mu       sync.Mutex
	failures map[string]error
}

// follow has the outcome of each of a source's requests noted.
func (c *contact) follow(resource string, source *cache.ListWatch) {
	list, start := source.ListWithContextFunc, source.WatchFuncWithContext
	source.ListWithContextFunc = func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		listed, err := list(ctx, options)
		c.note(resource, err)
		return listed, err
	}
	source.WatchFuncWithContext = func(ctx context.Context, options metav1.ListOptions) (apiwatch.Interface, error) {
		watcher, err := start(ctx, options)
		// A server that cannot stream a list says so, and is then asked for a plain one.
		if options.SendInitialEvents == nil || !apierrors.IsInvalid(err) {
			c.note(resource, err)
		}
		return watcher, err
	}
}

// note logs when the API server goes away and comes back. Informers retry a
// refused connection in silence, which would leave a starting proxy mute.
func (c *contact) note(resource string, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch previous := c.failures[resource]; {
	case utilnet.IsConnectionRefused(err) && !utilnet.IsConnectionRefused(previous):
		klog.ErrorS(err, "Cannot reach the API server, will keep trying", "resource", resource)
	case err == nil && previous != nil:
		klog.InfoS("Reached the API server", "resource", resource)
	}
	c.failures[resource] = err
}

// Trouble returns why an informer is not following the API server, or nil.
func (c *Client) Trouble() error {
	c.contact.mu.Lock()
	defer c.contact.mu.Unlock()
	for _, resource := range slices.Sorted(maps.Keys(c.contact.failures)) {
		if err := c.contact.failures[resource]; err != nil {
			return fmt.Errorf("watching %s: %w", resource, err)
		}
	}
	return nil
}
