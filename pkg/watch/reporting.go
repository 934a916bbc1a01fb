package watch

import (
	"context"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	apiwatch "k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
)

// reporting logs when the API server goes away and comes back. Informers retry
// a refused connection in silence, which would leave a starting proxy mute.
func reporting(resource string, source *cache.ListWatch) *cache.ListWatch {
	var (
		mu   sync.Mutex
		away bool
	)
	start := source.WatchFuncWithContext
	source.WatchFuncWithContext = func(ctx context.Context, options metav1.ListOptions) (apiwatch.Interface, error) {
		watcher, err := start(ctx, options)
		mu.Lock()
		defer mu.Unlock()
		switch {
		case utilnet.IsConnectionRefused(err) && !away:
			away = true
			klog.ErrorS(err, "Cannot reach the API server, will keep trying", "resource", resource)
		case err == nil && away:
			away = false
			klog.InfoS("Reached the API server", "resource", resource)
		}
		return watcher, err
	}
	return source
}
