package doctor

import (
	"context"
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/cluster/watch"
)

const apiLimit = 15 * time.Second

func (x *examination) api(ctx context.Context) string {
	client, err := watch.NewClient(x.cfg.API)
	if err != nil {
		x.fail(err.Error(), "give this command the proxy's --config, or --kubeconfig")
		return ""
	}
	ctx, cancel := context.WithTimeout(ctx, apiLimit)
	defer cancel()
	switch err := client.Probe(ctx, x.cfg.NodeName); {
	case errors.Is(err, watch.ErrNoNode):
		x.fail(fmt.Sprintf("the cluster has no Node %q", x.cfg.NodeName), "set --hostname-override to this machine's name in \"kubectl get nodes\"")
	case apierrors.IsForbidden(err):
		x.fail(err.Error(), "bind the proxy's account to the ClusterRole system:node-proxier")
	case apierrors.IsUnauthorized(err):
		x.fail(err.Error(), "renew the credentials in the kubeconfig")
	case err != nil:
		x.fail(err.Error(), "check the server's address in the kubeconfig or --master; a ClusterIP works only once a proxy runs")
	}
	return fmt.Sprintf("%s lets the proxy follow Services, EndpointSlices and the Node %s", client.Host, x.cfg.NodeName)
}
