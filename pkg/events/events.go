// Package events sends the proxy's Events to the API server, off the sync loop.
package events

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	eventsv1 "k8s.io/api/events/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/model"
)

// Warning is a problem with a Service.
type Warning struct {
	Service         model.ServiceName
	UID             types.UID
	Reason, Message string
	// OnEveryNode says that all nodes find the same. They then name the Event
	// alike, so that the cluster stores one, however many nodes it has.
	OnEveryNode bool
}

const (
	// controller is kube-proxy's name, which users' filters match.
	controller = "kube-proxy"
	queueSize  = 1000
	attempts   = 6
	// The API's limits on a note and on a reporting instance.
	maxNote, maxInstance = 1024, 128
)

// Recorder is safe for concurrent use, and never blocks.
type Recorder struct {
	node   string
	queue  chan *eventsv1.Event
	shared sharedQueue
}

// Start returns a recorder that calls create for each Event, until ctx ends.
// The function countNodes estimates the size of the cluster.
func Start(ctx context.Context, node string, countNodes func() int, create func(context.Context, *eventsv1.Event) error) *Recorder {
	r := &Recorder{node: node, queue: make(chan *eventsv1.Event, queueSize), shared: sharedQueue{added: make(chan struct{}, 1)}}
	go r.shared.run(ctx, countNodes, func(event *eventsv1.Event) { send(ctx, event, create) })
	go func() {
		for {
			select {
			case <-ctx.Done():
				return
			case event := <-r.queue:
				send(ctx, event, create)
			}
		}
	}()
	return r
}

func send(ctx context.Context, event *eventsv1.Event, create func(context.Context, *eventsv1.Event) error) {
	var err error
	backOff := wait.Backoff{Duration: time.Second, Factor: 2, Jitter: 1, Steps: attempts}
	_ = wait.ExponentialBackoffWithContext(ctx, backOff, func(ctx context.Context) (bool, error) {
		ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
		defer cancel()
		if err = create(ctx, event); apierrors.IsAlreadyExists(err) {
			err = nil
		}
		return err == nil || apierrors.IsForbidden(err) || apierrors.IsInvalid(err) || apierrors.IsNotFound(err), nil
	})
	if err != nil && ctx.Err() == nil {
		klog.ErrorS(err, "Could not send an Event", "reason", event.Reason, "about", event.Regarding.Name)
	}
}

// Starting tells the Node that its proxy has started.
func (r *Recorder) Starting() {
	// kubectl describe finds a Node's Events by a UID that equals its name.
	node := corev1.ObjectReference{Kind: "Node", Name: r.node, UID: types.UID(r.node)}
	r.enqueue(metav1.NamespaceDefault, node, "", eventsv1.Event{Type: corev1.EventTypeNormal, Reason: "Starting", Action: "StartKubeProxy"})
}

// Warn raises a warning on a Service.
func (r *Recorder) Warn(w Warning) {
	var identity string
	if w.OnEveryNode {
		identity = strings.Join([]string{string(w.UID), w.Reason, w.Message}, "\n")
	}
	service := corev1.ObjectReference{APIVersion: "v1", Kind: "Service", Namespace: w.Service.Namespace, Name: w.Service.Name, UID: w.UID}
	r.enqueue(w.Service.Namespace, service, identity, eventsv1.Event{Type: corev1.EventTypeWarning, Reason: w.Reason, Action: "Sync", Note: cut(w.Message, maxNote)})
}

// enqueue takes an identity that all nodes agree on, or none for an Event of this node's own.
func (r *Recorder) enqueue(namespace string, about corev1.ObjectReference, identity string, event eventsv1.Event) {
	event.Namespace = namespace
	event.Name = fmt.Sprintf("%s.%.8x", strings.TrimRight(cut(about.Name, 200), ".-"), sha256.Sum256([]byte(cmp.Or(identity, rand.Text()))))
	event.Regarding, event.EventTime = about, metav1.NowMicro()
	event.ReportingController, event.ReportingInstance = controller, cut(controller+"-"+r.node, maxInstance)
	add := r.shared.add
	if identity == "" {
		add = r.addOwn
	}
	if !add(&event) {
		klog.ErrorS(nil, "Dropped an Event, as too many are waiting", "reason", event.Reason, "about", about.Name)
	}
}

func (r *Recorder) addOwn(event *eventsv1.Event) (fits bool) {
	select {
	case r.queue <- event:
		return true
	default:
		return false
	}
}

func cut(text string, size int) string { return strings.ToValidUTF8(text[:min(len(text), size)], "") }
