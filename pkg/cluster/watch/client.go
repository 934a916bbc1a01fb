package watch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	eventsv1 "k8s.io/api/events/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/config"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/version"
)

// Client talks to the three API groups that a proxy uses. A full clientset
// would link every other group too, and each would cost memory on every node.
type Client struct {
	core, discovery, events *rest.RESTClient
	protobuf                bool
	contact                 contact
	// Host is the API server's address.
	Host string
}

// NewClient reads the credentials. It does not contact the server.
func NewClient(api config.API) (*Client, error) {
	base, err := restConfig(api)
	if err != nil {
		return nil, err
	}
	base.Dial = dial
	return newClient(base, api)
}

func newClient(base *rest.Config, api config.API) (*Client, error) {
	base.Wrap(newReportingTransport)
	scheme := runtime.NewScheme()
	if err := errors.Join(corev1.AddToScheme(scheme), discoveryv1.AddToScheme(scheme), eventsv1.AddToScheme(scheme)); err != nil {
		return nil, err
	}
	base.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
	base.ContentType, base.AcceptContentTypes = api.ContentType, api.AcceptContentTypes
	base.QPS, base.Burst, base.UserAgent = api.QPS, api.Burst, "ipvs-proxy/"+version.String()
	transport, err := rest.HTTPClientFor(base)
	if err != nil {
		return nil, fmt.Errorf("the API credentials cannot be used (%w): check the kubeconfig", err)
	}
	var failure error
	group := func(path string, version schema.GroupVersion) *rest.RESTClient {
		base.APIPath, base.GroupVersion = path, &version
		client, err := rest.RESTClientForConfigAndClient(base, transport)
		if err != nil {
			failure = fmt.Errorf("the API server's address cannot be used (%w): check --master and the kubeconfig", err)
		}
		return client
	}
	client := &Client{
		core: group("/api", corev1.SchemeGroupVersion), discovery: group("/apis", discoveryv1.SchemeGroupVersion),
		events: group("/apis", eventsv1.SchemeGroupVersion), Host: base.Host, contact: contact{failures: map[string]error{}},
		protobuf: api.ContentType == runtime.ContentTypeProtobuf && !strings.HasPrefix(api.AcceptContentTypes, runtime.ContentTypeJSON),
	}
	return client, failure
}

func restConfig(api config.API) (*rest.Config, error) {
	if api.Kubeconfig != "" {
		loaded, err := clientcmd.BuildConfigFromFlags(api.Master, api.Kubeconfig)
		if err != nil {
			return nil, fmt.Errorf("cannot use the kubeconfig %s (%w): correct --kubeconfig or clientConnection.kubeconfig", api.Kubeconfig, err)
		}
		return loaded, nil
	}
	inCluster, err := rest.InClusterConfig()
	switch {
	case err == nil:
		// The server's own ClusterIP does not work until we do.
		inCluster.Host = cmp.Or(api.Master, inCluster.Host)
		return inCluster, nil
	case api.Master != "":
		return &rest.Config{Host: api.Master}, nil
	}
	return nil, fmt.Errorf("no way to reach the API server (%w): give --kubeconfig or clientConnection.kubeconfig, or run in a pod with a service account", err)
}

// CreateEvent stores an Event.
func (c *Client) CreateEvent(ctx context.Context, event *eventsv1.Event) error {
	return c.events.Post().Namespace(event.Namespace).Resource("events").Body(event).Do(ctx).Error()
}
