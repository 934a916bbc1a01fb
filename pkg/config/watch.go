package config

import (
	"context"
	"fmt"

	"github.com/fsnotify/fsnotify"
	"k8s.io/klog/v2"
)

// WatchFile blocks until ctx ends, and then returns nil. It returns an error
// sooner if the --config file is written in place or renamed away, so that the
// process exits and is restarted with the new settings. As in kube-proxy, a
// ConfigMap update does not count: it would restart every node's proxy at once.
func (c *Config) WatchFile(ctx context.Context) error {
	if c.file != "" {
		watcher, err := watch(c.file)
		if err == nil {
			defer watcher.Close()
			return awaitChange(ctx, watcher)
		}
		// Busy nodes run out of inotify instances, which is no reason to leave
		// them without a proxy.
		klog.ErrorS(err, "Cannot watch the configuration file; restart the proxy after changing it", "path", c.file)
	}
	<-ctx.Done()
	return nil
}

func watch(path string) (*fsnotify.Watcher, error) {
	watcher, err := fsnotify.NewWatcher()
	if err != nil {
		return nil, err
	}
	if err := watcher.Add(path); err != nil {
		_ = watcher.Close()
		return nil, err
	}
	return watcher, nil
}

func awaitChange(ctx context.Context, watcher *fsnotify.Watcher) error {
	for {
		select {
		case <-ctx.Done():
			return nil
		case err := <-watcher.Errors:
			klog.ErrorS(err, "Watching the configuration file failed")
		case event := <-watcher.Events:
			if event.Has(fsnotify.Write) || event.Has(fsnotify.Rename) {
				return fmt.Errorf("configuration file %s changed; exiting so that a restart applies it", event.Name)
			}
		}
	}
}
