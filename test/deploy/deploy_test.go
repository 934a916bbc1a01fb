//go:build lab

package deploy

import (
	"fmt"
	"os"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ipvs-proxy/ipvs-proxy/test/lab"
)

var (
	ourImage  = os.Getenv("LAB_IMAGE")
	peerImage = "localhost/lab/kube-proxy:" + os.Getenv("LAB_KUBERNETES_VERSION")
)

func TestMain(m *testing.M) { lab.Main(m) }

// TestDeploy runs the commands of docs/migrating.md. The cases share a kubelet,
// which is slow to start, and each begins on a node without a proxy.
func TestDeploy(t *testing.T) {
	s := newSite(t)
	for _, c := range []struct {
		name string
		run  func(*testing.T)
	}{
		{"ImageSwap", s.imageSwap},
		{"Canary", s.canary},
		{"KustomizeAndCleanupJob", s.kustomizeAndCleanupJob},
		{"Chart", s.chart},
		{"NetAdmin", s.netAdmin},
	} {
		t.Run(c.name, func(t *testing.T) {
			defer s.reset(t)
			defer s.reportFailure(t)
			c.run(t)
		})
	}
}

// reset removes all pods and what they wrote to the kernel.
func (s *site) reset(t *testing.T) {
	all, background := metav1.ListOptions{}, metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationBackground)}
	check(t, lab.API().BatchV1().Jobs(namespace).DeleteCollection(t.Context(), background, all))
	check(t, lab.API().AppsV1().DaemonSets(namespace).DeleteCollection(t.Context(), background, all))
	for _, app := range []string{"kube-proxy", "ipvs-proxy", "ipvs-proxy-canary", "ipvs-proxy-cleanup"} {
		awaitNoPods(t, app)
	}
	s.A.Run(t, "ipvs-proxy", "--cleanup")
	s.expectUntouched(t)
}

// The size of the conntrack table is writable only in the first namespace.
const kubeadmConfig = `apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
localAPIEndpoint: {advertiseAddress: %s}
nodeRegistration: {name: control-plane, criSocket: "unix://%s"}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: %s
imageRepository: localhost/lab
networking: {podSubnet: "10.244.0.0/16,fd00:244::/48"}
---
apiVersion: kubeproxy.config.k8s.io/v1alpha1
kind: KubeProxyConfiguration
mode: %q
conntrack: {maxPerCore: 0}
`

// startKubeProxy has kubeadm write its own DaemonSet, with the real kube-proxy.
func (s *site) startKubeProxy(t *testing.T, mode string) {
	config := fmt.Sprintf(kubeadmConfig, lab.APIServer.Addr(), runtimeSocket, os.Getenv("LAB_KUBERNETES_VERSION"), mode)
	s.shell(t, `kubeadm init phase addon kube-proxy --kubeconfig "$KUBECONFIG" --config `+lab.WriteFile(t, "kubeadm.yaml", config))
	awaitRollout(t, "kube-proxy", peerImage)
	s.expectServing(t)
}

// expectTakenOver waits for kube-proxy's rules to go, so that they carry no test's packets.
func (s *site) expectTakenOver(t *testing.T) {
	t.Helper()
	s.expectServing(t)
	await(t, "kube-proxy's rules to go", func() error {
		for _, family := range lab.Families {
			if strings.Contains(s.A.Rules(t, family), "-j KUBE-SERVICES") {
				return fmt.Errorf("%s still has a jump to KUBE-SERVICES", family)
			}
		}
		return nil
	})
	s.expectServing(t)
}

func (s *site) imageSwap(t *testing.T) {
	s.startKubeProxy(t, "ipvs")
	s.withoutLoss(t, func() {
		s.shell(t, `kubectl -n kube-system set image daemonset/kube-proxy kube-proxy="$IMAGE"`)
		awaitRollout(t, "kube-proxy", ourImage)
		s.expectTakenOver(t)
	})
	s.expectCommands(t, "kube-proxy")
	s.withoutLoss(t, func() {
		s.shell(t, `kubectl -n kube-system set image daemonset/kube-proxy kube-proxy="$KUBE_PROXY_IMAGE"`)
		awaitRollout(t, "kube-proxy", peerImage)
		s.expectServing(t)
	})
	// Each way back must give kube-proxy a readiness probe that it can answer.
	s.swapWithProbes(t)
	s.withoutLoss(t, func() {
		s.shell(t, `sed "s|KUBE_PROXY_IMAGE|$KUBE_PROXY_IMAGE|" deploy/kubeadm/swap-back.yaml |
			kubectl -n kube-system patch daemonset kube-proxy --patch-file /dev/stdin`)
		awaitRollout(t, "kube-proxy", peerImage)
		s.expectServing(t)
	})
	s.swapWithProbes(t)

	s.shell(t, `sed "s|localhost/ipvs-proxy:dev|$IMAGE|; s|KUBE_PROXY_IMAGE|$KUBE_PROXY_IMAGE|" deploy/kubeadm/rollback.yaml |
		kubectl -n kube-system patch daemonset kube-proxy --patch-file /dev/stdin`)
	awaitRollout(t, "kube-proxy", peerImage)
	s.expectServing(t)
	s.shell(t, `kubectl -n kube-system patch daemonset kube-proxy --patch '{"spec":{"template":{"spec":{"initContainers":null}}}}'`)
	awaitRollout(t, "kube-proxy", peerImage)
	s.expectServing(t)
}

func (s *site) swapWithProbes(t *testing.T) {
	s.withoutLoss(t, func() {
		s.shell(t, `sed "s|localhost/ipvs-proxy:dev|$IMAGE|" deploy/kubeadm/patch.yaml |
			kubectl -n kube-system patch daemonset kube-proxy --patch-file /dev/stdin`)
		awaitRollout(t, "kube-proxy", ourImage)
		s.expectTakenOver(t)
	})
}

// canary starts from kubeadm's default, an empty mode, in which kube-proxy uses iptables.
func (s *site) canary(t *testing.T) {
	s.startKubeProxy(t, "")
	s.withoutLoss(t, func() {
		// In the wrong order, the canary must wait and not run beside kube-proxy.
		s.shell(t, `sed "s|localhost/ipvs-proxy:dev|$IMAGE|" deploy/canary/daemonset.yaml | kubectl apply -f -
			kubectl label node "$NODE" ipvs-proxy/canary=true`)
		expectUnschedulable(t, "ipvs-proxy-canary")
		s.shell(t, `kubectl -n kube-system patch daemonset kube-proxy --patch-file deploy/canary/kube-proxy-patch.yaml`)
		awaitRollout(t, "ipvs-proxy-canary", ourImage)
		awaitNoPods(t, "kube-proxy")
		s.expectTakenOver(t)
	})

	s.shell(t, `kubectl label node "$NODE" --overwrite ipvs-proxy/canary=leaving`)
	s.startCleanupJob(t)
	s.awaitCleanupJob(t)
	s.shell(t, `kubectl label node "$NODE" ipvs-proxy/canary-`)
	awaitRollout(t, "kube-proxy", peerImage)
	s.expectServing(t)

	// A second try, which ends in the main DaemonSet.
	s.withoutLoss(t, func() {
		s.shell(t, `kubectl label node "$NODE" ipvs-proxy/canary=true`)
		awaitRollout(t, "ipvs-proxy-canary", ourImage)
		s.shell(t, `kubectl -n kube-system set image daemonset/kube-proxy kube-proxy="$IMAGE"
			kubectl -n kube-system delete daemonset ipvs-proxy-canary --cascade=foreground
			kubectl label node "$NODE" ipvs-proxy/canary-`)
		awaitRollout(t, "kube-proxy", ourImage)
		s.expectTakenOver(t)
	})
}

// applyExample edits a copy of deploy/example as its comments say, and applies it.
func (s *site) applyExample(t *testing.T, furtherEdit string) {
	s.shell(t, `cp -R deploy `+t.TempDir()+`/deploy && cd "$_"
		sed -i "s|newName: .*|newName: ${IMAGE%:*}|; s|newTag: .*|newTag: ${IMAGE##*:}|; s|apiServer=.*|apiServer=$API_SERVER|
			`+furtherEdit+`" example/kustomization.yaml
		sed -i "s|^clusterCIDR: .*|clusterCIDR: $POD_RANGE|" example/config.conf
		kubectl apply -k example`)
	awaitRollout(t, "ipvs-proxy", ourImage)
}

func (s *site) startCleanupJob(t *testing.T) {
	s.shell(t, `sed "s|localhost/ipvs-proxy:dev|$IMAGE|; s|NODE_NAME|$NODE|" deploy/cleanup/job.yaml | kubectl create -f -`)
}

func (s *site) awaitCleanupJob(t *testing.T) {
	t.Helper()
	await(t, "the cleanup Job", func() error {
		found, err := pods("ipvs-proxy-cleanup")
		check(t, err)
		if len(found) != 1 || found[0].Status.Phase != corev1.PodSucceeded {
			return fmt.Errorf("want one pod, which has succeeded; there are %d", len(found))
		}
		return nil
	})
	s.expectUntouched(t)
}

func (s *site) kustomizeAndCleanupJob(t *testing.T) {
	s.applyExample(t, "")
	expectNarrowRole(t)
	s.startCleanupJob(t)
	expectUnschedulable(t, "ipvs-proxy-cleanup")
	s.expectServing(t)

	s.shell(t, `kubectl delete -k deploy/example --ignore-not-found`)
	s.awaitCleanupJob(t)
}

func (s *site) chart(t *testing.T) {
	// Helm does not adopt another installation's objects.
	s.shell(t, `kubectl delete -k deploy/base --ignore-not-found
		helm install ipvs-proxy deploy/chart --namespace kube-system \
			--set "image.repository=${IMAGE%:*},image.tag=${IMAGE##*:},apiServer=$API_SERVER" \
			--set-literal "config.clusterCIDR=$POD_RANGE"`)
	awaitRollout(t, "ipvs-proxy", ourImage)
	expectNarrowRole(t)
	s.expectServing(t)

	// The pod turns ready only if the probes follow the listener.
	s.withoutLoss(t, func() {
		s.shell(t, `helm upgrade ipvs-proxy deploy/chart --namespace kube-system --reuse-values \
			--set privileged=false,config.healthzBindAddress=127.0.0.1:10300`)
		awaitRollout(t, "ipvs-proxy", ourImage)
		s.expectServing(t)
	})
	expectLeastCapabilities(t)
	s.expectCommands(t, "ipvs-proxy")
	s.shell(t, `helm uninstall ipvs-proxy --namespace kube-system`)
}

func (s *site) netAdmin(t *testing.T) {
	// Masquerade needs this setting, and only the init container can write it.
	s.A.Run(t, "modprobe", "ip_vs")
	s.A.SetSysctl(t, "net.ipv4.vs.conntrack", "0")
	s.applyExample(t, "s|^#components|components|")
	s.expectServing(t)
	expectLeastCapabilities(t)
	s.expectCommands(t, "ipvs-proxy")
}
