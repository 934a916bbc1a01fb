//go:build lab

package deploy

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ipvs-proxy/ipvs-proxy/test/lab"
)

const (
	runtimeSocket = "/run/containerd/containerd.sock"
	podLogs       = "/run/pod-logs"
	// patience is generous, as a pod takes dozens of processes to start.
	patience = 2 * time.Minute
)

// The guest has no AppArmor and no network plugin; all pods use the host's network.
const containerdConfig = `version = 2
root = "/run/containerd-root"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/lab/sandbox:1"
disable_apparmor = true
`

// Without accounting and eviction the kubelet leaves the emulated CPUs to the pods.
const kubeletConfig = `apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix://` + runtimeSocket + `
podLogsDir: ` + podLogs + `
authentication: {webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
enableServer: false
cgroupsPerQOS: false
enforceNodeAllocatable: []
localStorageCapacityIsolation: false
evictionHard: {memory.available: 1Mi}
imageGCHighThresholdPercent: 100
failSwapOn: false
resolvConf: ""
`

// site is a cluster whose node A has a kubelet. Node B only holds an endpoint.
type site struct {
	*lab.Cluster
	service    *lab.Service
	kubeconfig string
	daemons    map[string]*lab.Process
	// untouched is node A's state before any proxy ran.
	untouched []string
}

func newSite(t *testing.T) *site {
	s := &site{
		Cluster:    lab.NewCluster(t, lab.ClusterOptions{}),
		kubeconfig: lab.WriteKubeconfig(t, lab.APIServer, lab.AdminToken),
		daemons:    map[string]*lab.Process{},
	}
	t.Cleanup(func() {
		for name, daemon := range s.daemons {
			check(t, os.WriteFile(lab.SharePath(name+".log"), []byte(daemon.Log()), 0o600))
		}
	})
	defer s.reportFailure(t)
	s.service = lab.CreateService(t, lab.Ready(s.A.Pods[0], s.B.Pods[0]), lab.EveryFrontend)
	check(t, unix.Mount("cgroup2", "/sys/fs/cgroup", "cgroup2", 0, ""))
	// The guest has no udev to make this link, which the guide's commands use.
	check(t, os.Symlink("/proc/self/fd/0", "/dev/stdin"))

	s.start(t, "containerd", "--config", lab.WriteFile(t, "config.toml", containerdConfig)).ExpectLog(t, "successfully booted")
	s.start(t, "kubelet", "--config", lab.WriteFile(t, "kubelet.yaml", kubeletConfig), "--kubeconfig", s.kubeconfig,
		"--root-dir", "/run/kubelet", "--cert-dir", "/run/kubelet/pki",
		"--hostname-override", s.A.Name, "--node-ip", strings.Join(s.A.Addrs.Strings(), ","))
	for _, archive := range filepath.SplitList(os.Getenv("LAB_IMAGE_ARCHIVES")) {
		s.A.Run(t, "ctr", "--address", runtimeSocket, "--namespace", "k8s.io", "images", "import", archive)
	}
	await(t, "the kubelet to register and write its chains", func() error {
		node, err := lab.API().CoreV1().Nodes().Get(context.Background(), s.A.Name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		if node.Labels[corev1.LabelHostname] == "" || !strings.Contains(s.A.Rules(t, lab.IPv6), "KUBE-KUBELET-CANARY") {
			return fmt.Errorf("the Node's labels are %v", node.Labels)
		}
		return nil
	})
	s.untouched = s.state(t)
	return s
}

// state leaves out the kubelet's KUBE-FIREWALL. kube-proxy's iptables mode adds
// an IPv6 copy of it, which no cleanup may remove.
func (s *site) state(t *testing.T) []string {
	return slices.DeleteFunc(s.A.State(t), func(line string) bool { return strings.Contains(line, "KUBE-FIREWALL") })
}

// start runs a program on node A. The pods inherit its network namespace.
func (s *site) start(t *testing.T, program string, args ...string) *lab.Process {
	s.daemons[program] = s.A.Start(t, s.A.Command(program, args...))
	return s.daemons[program]
}

// shell runs a command as an operator would, at the top of the checkout.
func (s *site) shell(t *testing.T, command string) string {
	t.Helper()
	cmd := s.A.Command("bash", "-eo", "pipefail", "-c", command)
	cmd.Dir = os.Getenv("LAB_REPO")
	cmd.Env = append(cmd.Env, "KUBECONFIG="+s.kubeconfig, "HOME=/run/operator", "GOGC=400",
		"IMAGE="+ourImage, "KUBE_PROXY_IMAGE="+peerImage, "NODE="+s.A.Name,
		"API_SERVER=https://"+lab.APIServer.String(), "POD_RANGE="+lab.PodRange.String())
	output, status := s.A.Exec(t, cmd)
	if status != 0 {
		t.Fatalf("%s: status %d\n%s", command, status, output)
	}
	return output
}

// reportFailure prints what explains a pod that does not run.
func (s *site) reportFailure(t *testing.T) {
	if !t.Failed() {
		return
	}
	for name, daemon := range s.daemons {
		t.Logf("--- %s\n%s", name, lastLines(daemon.Log(), 8))
	}
	logs, _ := filepath.Glob(podLogs + "/*/*/*.log")
	for _, path := range logs {
		content, _ := os.ReadFile(path)
		t.Logf("--- %s\n%s", path, lastLines(string(content), 20))
	}
	if events, err := lab.API().CoreV1().Events(namespace).List(context.Background(), metav1.ListOptions{FieldSelector: "type=Warning"}); err == nil {
		for _, event := range events.Items {
			t.Logf("%s: %s: %s", event.InvolvedObject.Name, event.Reason, event.Message)
		}
	}
}

func lastLines(text string, count int) string {
	lines := strings.SplitAfter(text, "\n")
	return strings.Join(lines[max(0, len(lines)-count):], "")
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func await(t *testing.T, what string, condition func() error) {
	t.Helper()
	start := time.Now()
	for err := condition(); err != nil; err = condition() {
		if time.Since(start) > patience {
			t.Fatalf("waited %v for %s: %v", patience, what, err)
		}
		time.Sleep(500 * time.Millisecond)
	}
	if waited := time.Since(start); waited > time.Second {
		t.Logf("waited %.0fs for %s", waited.Seconds(), what)
	}
}
