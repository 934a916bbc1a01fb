package watch

import (
	"context"
	"errors"
	"fmt"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// ErrNoNode reports that the API server works, but has no Node of the name given.
var ErrNoNode = errors.New("the cluster has no such Node")

// Probe makes, once, each kind of request that the informers make.
func (c *Client) Probe(ctx context.Context, nodeName string) error {
	for _, from := range c.sources(Options{NodeName: nodeName}) {
		source := from.listWatch()
		listed, err := source.ListWithContext(ctx, metav1.ListOptions{Limit: 1})
		if err != nil {
			return fmt.Errorf("listing %s: %w", from.resource, err)
		}
		list, err := meta.ListAccessor(listed)
		if err != nil {
			return err
		}
		watcher, err := source.WatchWithContext(ctx, metav1.ListOptions{ResourceVersion: list.GetResourceVersion()})
		if err != nil {
			return fmt.Errorf("watching %s: %w", from.resource, err)
		}
		watcher.Stop()
		if from.resource == nodesResource && meta.LenList(listed) == 0 {
			return ErrNoNode
		}
	}
	return nil
}
