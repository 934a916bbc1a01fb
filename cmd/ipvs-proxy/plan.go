package main

import (
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/cluster/manifest"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/inspect"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/model"
)

func newPlan() *cobra.Command {
	cmd := &cobra.Command{
		Use: "plan -f FILE --node NAME", Args: arguments(0, 0),
		Short: "Show what a node would program for the Services and EndpointSlices in some files",
		Long: fmt.Sprintf(`Show what a node would program for the Services and EndpointSlices in some files.
It needs no cluster and no privilege, and exits with 1 if an annotation or an object is wrong.
A file is YAML or JSON, of at most %d MiB. The Node of that name is used too, and other kinds are skipped.`, manifest.MaxSize>>20),
		Example: `  # Check a chart's annotations in CI
  helm template ./chart | ipvs-proxy plan -f - --node any

  # What one node has for the whole cluster
  kubectl get services,endpointslices,nodes -A -o yaml | ipvs-proxy plan -f - --node node-1`,
	}
	o := withOutput(cmd)
	files := cmd.Flags().StringArrayP("filename", "f", nil, "File to read, or - for standard input. It may be given several times.")
	node := cmd.Flags().String("node", "", "Name of the node to plan for.")
	flags, all := proxyFlags(cmd, "config", "ipvs-scheduler", "nodeport-addresses", "service-annotations")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if len(*files) == 0 || *node == "" {
			return errors.New("both -f and --node are needed: use " + cmd.UseLine())
		}
		if err := all.Set("hostname-override", *node); err != nil {
			return err
		}
		cfg, err := flags.Load()
		if err != nil {
			return err
		}
		objects, err := readFiles(cmd, *files)
		if err != nil {
			return err
		}
		cluster, notes := objects.Cluster(cfg.NodeName)
		for _, note := range notes {
			complain(cmd, note)
		}
		for _, rejected := range objects.Rejected {
			complain(cmd, rejected.Error())
		}
		families := model.Families()
		services, err := (&inspect.Inspector{Settings: new(cfg.Plan()), Tracker: cluster, Families: families[:]}).Services(model.ServiceName{})
		if err != nil {
			return err
		}
		wrong := len(objects.Rejected) > 0 || slices.ContainsFunc(services, func(s inspect.Service) bool { return len(s.Problems) > 0 })
		return foundUnless(!wrong, o.printer().Services(services))
	}
	return cmd
}

func readFiles(cmd *cobra.Command, paths []string) (*manifest.Objects, error) {
	objects := manifest.New()
	read := func(path string) error {
		if path == "-" {
			return objects.Read("standard input", cmd.InOrStdin())
		}
		file, err := os.Open(path)
		if err != nil {
			return fmt.Errorf("%w: give -f the path of a file, or - for standard input", err)
		}
		defer file.Close()
		return objects.Read(path, file)
	}
	for _, path := range paths {
		if err := read(path); err != nil {
			return nil, err
		}
	}
	return objects, nil
}
