package config

import (
	"context"
	"os"
	"testing"
	"testing/synctest"
	"time"
)

func TestWhichChangesEndTheWatch(t *testing.T) {
	write := func(t *testing.T, path string) { must(t, os.WriteFile(path, []byte(header), 0o600)) }
	for _, tt := range []struct {
		name   string
		change func(*testing.T)
		want   string
	}{
		{"written in place", func(t *testing.T) { write(t, "config") }, "config"},
		{"renamed away", func(t *testing.T) { must(t, os.Rename("old/config", "old/saved")) }, "config"},
		{"permissions changed", func(t *testing.T) { must(t, os.Chmod("config", 0o400)) }, "sentinel"},
		{"ConfigMap update", func(t *testing.T) {
			must(t, os.Mkdir("new", 0o700))
			write(t, "new/config")
			must(t, os.Symlink("new", "..data_tmp"))
			must(t, os.Rename("..data_tmp", "..data"))
			must(t, os.RemoveAll("old"))
		}, "sentinel"},
	} {
		t.Run(tt.name, func(t *testing.T) {
			// The kubelet's layout of a ConfigMap volume.
			t.Chdir(t.TempDir())
			must(t, os.Mkdir("old", 0o700))
			write(t, "old/config")
			must(t, os.Symlink("old", "..data"))
			must(t, os.Symlink("..data/config", "config"))
			watcher, err := watch("config")
			must(t, err)
			defer watcher.Close()

			// Events come in order, so hearing of the sentinel proves that the
			// change before it was passed over.
			write(t, "sentinel")
			must(t, watcher.Add("sentinel"))
			tt.change(t)
			write(t, "sentinel")
			expectError(t, awaitChange(t.Context(), watcher), "configuration file "+tt.want+" changed")
		})
	}
}

func TestWatchEndsWithItsContext(t *testing.T) {
	config, err := load(t, "", "mode: ipvs")
	must(t, err)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	must(t, config.WatchFile(ctx))

	must(t, os.Remove("c.yaml"))
	must(t, config.WatchFile(ctx))
}

func TestWatchWithoutAFileBlocks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		must(t, new(Config).WatchFile(ctx))
		if ctx.Err() == nil {
			t.Error("WatchFile returned before its context ended")
		}
	})
}
