// Command ipvs-proxy replaces kube-proxy, and balances Services with IPVS.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/config"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/daemon"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGINT)
	err := newRoot().ExecuteContext(ctx)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "ipvs-proxy:", strings.Join(strings.Fields(err.Error()), " "))
		os.Exit(1)
	}
}

func newRoot() *cobra.Command {
	root := &cobra.Command{
		Use:   "ipvs-proxy",
		Short: "A Service proxy for Kubernetes that balances with IPVS",
		Long: `ipvs-proxy replaces kube-proxy on a node, and balances Services with the kernel's IPVS.
It takes kube-proxy's flags and configuration file.`,
		Example: `  # Run with kube-proxy's configuration
  ipvs-proxy --config=/var/lib/kube-proxy/config.conf --hostname-override=node-1

  # List what a clean-up would remove from this node
  ipvs-proxy --cleanup --dry-run`,
		SilenceUsage: true, SilenceErrors: true,
	}
	flags := config.NewFlags(root.Flags())
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w: see %s --help", err, cmd.CommandPath())
	})
	root.RunE = func(cmd *cobra.Command, _ []string) error {
		cfg, err := flags.Load()
		if err != nil {
			return err
		}
		return daemon.Run(cmd.Context(), cfg, cmd.Flags(), cmd.OutOrStdout())
	}
	return root
}
