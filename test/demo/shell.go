//go:build lab

package main

import (
	"fmt"
	"os"

	"github.com/ipvs-proxy/ipvs-proxy/test/lab"
)

const welcome = `
You are on %[1]s. There are no controllers: Services have the EndpointSlices that you write.

    kubectl get nodes,services,endpointslices
    ipvsadm -Ln
    nc %[2]s 80 </dev/null                          from this node
    ip netns exec client-a nc %[2]s 80 </dev/null   from a pod
    ip netns                                        all hosts; pods answer on port %[3]d
    cat /proc/%[4]d/fd/2                            the proxy's log

Your files are visible, but changes to them are lost. Leave with exit.

`

// openShell gives the terminal to a shell on node A, until it ends.
func openShell(t lab.T, c *lab.Cluster, svc *lab.Service) {
	hosts := []*lab.Host{c.Router, c.Neighbour, c.Outside.Host, c.Stranger.Host}
	for _, n := range c.Nodes() {
		hosts = append(hosts, n.Host, n.Client, n.Pods[0], n.Pods[1])
	}
	for _, h := range hosts {
		if err := publish(h); err != nil {
			t.Fatalf("naming the namespace of %s: %v", h, err)
		}
	}
	fmt.Printf(welcome, c.A, svc.Spec.ClusterIP, lab.TargetPort, c.A.Proxy().PID())

	shell := c.A.Command("bash", "--rcfile", lab.WriteFile(t, "bashrc", "PS1='"+c.A.Name+"# '\n"), "-i")
	shell.Env = append(shell.Env, "KUBECONFIG="+lab.WriteKubeconfig(t, lab.APIServer, lab.AdminToken))
	shell.Stdin, shell.Stdout, shell.Stderr = os.Stdin, os.Stdout, os.Stderr
	if err := c.A.Do(shell.Start); err != nil {
		t.Fatalf("starting the shell: %v", err)
	}
	_ = shell.Wait() // The status is that of the last command typed.
}

// publish makes a host's namespace known to "ip netns".
func publish(h *lab.Host) error {
	if err := os.MkdirAll("/run/netns", 0o755); err != nil {
		return err
	}
	return os.Symlink(fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), h.Handle), "/run/netns/"+h.Name)
}
