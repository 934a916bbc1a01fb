// Package watch feeds the tracker from informers on Services, EndpointSlices
// and the own Node. Each object is shrunk before it is cached.
package watch

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/cache"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/metrics"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/model"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/tracker"
)

// Options say what to watch, and whom to tell.
type Options struct {
	NodeName string
	Resync   time.Duration
	Tracker  *tracker.Tracker
	// NodeEligible hears whether load balancers should use this node.
	NodeEligible func(bool)
	// Changed is called after the tracker has been told of a Service or a slice.
	Changed func()
}

// Start runs the informers until ctx ends. They retry for as long as the API
// server is away. The channel is closed once the tracker has all three first lists.
func (c *Client) Start(ctx context.Context, o Options) <-chan struct{} {
	list := func(client cache.Getter, resource string, narrow func(*metav1.ListOptions)) cache.ListerWatcher {
		return reporting(resource, cache.NewFilteredListWatchFromClient(client, resource, metav1.NamespaceAll, narrow))
	}
	informers := []cache.Controller{
		inform(list(c.core, "services", func(*metav1.ListOptions) {}), &corev1.Service{}, o.Resync, tracker.ServiceFrom,
			func(name model.ServiceName, next *tracker.Service) {
				metrics.ServiceChanged()
				o.Tracker.SetService(name, next)
				o.Changed()
			}),
		inform(list(c.discovery, "endpointslices", func(options *metav1.ListOptions) {
			options.LabelSelector = discoveryv1.LabelServiceName + ",!" + corev1.IsHeadlessService
		}), &discoveryv1.EndpointSlice{}, o.Resync, tracker.SliceFrom,
			func(name model.ServiceName, next *tracker.Slice) {
				metrics.EndpointsChanged()
				o.Tracker.SetSlice(name, next)
				o.Changed()
			}),
		inform(list(c.core, "nodes", func(options *metav1.ListOptions) {
			options.FieldSelector = fields.OneTermEqualSelector("metadata.name", o.NodeName).String()
		}), &corev1.Node{}, o.Resync, nodeFrom,
			func(_ model.ServiceName, next *node) {
				// A deleted Node's last facts go on serving its pods.
				if o.NodeEligible(next != nil && next.eligible); next != nil {
					o.Tracker.SetNode(next.Node)
				}
			}),
	}
	listed := make(chan struct{})
	for _, informer := range informers {
		go informer.RunWithContext(ctx)
	}
	go func() {
		for _, informer := range informers {
			select {
			case <-ctx.Done():
				return
			case <-informer.HasSyncedChecker().Done():
			}
		}
		close(listed)
	}()
	return listed
}

type node struct {
	tracker.Node
	eligible bool
}

func nodeFrom(in *corev1.Node) *node { return &node{tracker.NodeFrom(in), tracker.Eligible(in)} }

// cached is what an informer keeps of an object.
type cached[Small any] struct {
	name            model.ServiceName
	resourceVersion string
	// small is nil for an object that the proxy skips.
	small *Small
}

// GetObjectMeta gives the informer its key. Made on demand, it takes no memory in between.
func (c *cached[Small]) GetObjectMeta() metav1.Object {
	return &metav1.ObjectMeta{Namespace: c.name.Namespace, Name: c.name.Name, ResourceVersion: c.resourceVersion}
}

type object interface {
	runtime.Object
	metav1.Object
}

// inform returns an informer that calls changed with an object's small form, or with nil once it is gone or skipped.
func inform[Full object, Small any](source cache.ListerWatcher, example Full, resync time.Duration,
	shrink func(Full) *Small, changed func(name model.ServiceName, next *Small),
) cache.Controller {
	_, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: source, ObjectType: example, ResyncPeriod: resync,
		// The informer passes some objects through twice.
		Transform: func(in any) (any, error) {
			if full, ok := in.(Full); ok {
				return &cached[Small]{model.ServiceName{Namespace: full.GetNamespace(), Name: full.GetName()}, full.GetResourceVersion(), shrink(full)}, nil
			}
			return in, nil
		},
		Handler: &handler[Small]{changed: changed},
	})
	return informer
}

type handler[Small any] struct {
	changed func(name model.ServiceName, next *Small)
}

func (h *handler[Small]) OnAdd(added any, _ bool) { h.OnUpdate(&cached[Small]{}, added) }

func (h *handler[Small]) OnUpdate(from, to any) {
	previous, wasCached := from.(*cached[Small])
	if next, isCached := to.(*cached[Small]); wasCached && isCached && previous.small != next.small {
		h.changed(next.name, next.small)
	}
}

func (h *handler[Small]) OnDelete(deleted any) {
	if missed, ok := deleted.(cache.DeletedFinalStateUnknown); ok {
		deleted = missed.Obj
	}
	if previous, ok := deleted.(*cached[Small]); ok {
		h.changed(previous.name, nil)
	}
}
