//go:build lab

package lab

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"time"

	"github.com/vishvananda/netns"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
)

// APIServer is the address of the API server, which runs on the host.
var APIServer = netip.MustParseAddrPort("172.31.0.1:6443")

// The bearer tokens that hack/lab/host.sh gives the API server.
const (
	// AdminToken may do anything.
	AdminToken = "lab-admin"
	// ProxyToken is the user system:kube-proxy.
	ProxyToken = "lab-proxy"
)

var (
	client          kubernetes.Interface
	proxyKubeconfig string
)

// API returns a client that may do anything.
func API() kubernetes.Interface { return client }

// ProxyKubeconfig returns the path of the kubeconfig that proxies use.
func ProxyKubeconfig() string { return proxyKubeconfig }

// SharePath returns a path in the folder that the host sees too, and keeps
// after a failed run.
func SharePath(name string) string { return filepath.Join(os.Getenv("LAB_SHARE"), name) }

// CAFile returns the path of the certificate that vouches for the API server.
func CAFile() string { return SharePath("pki/apiserver.crt") }

// WriteKubeconfig writes a kubeconfig, and returns its path.
func WriteKubeconfig(t T, server netip.AddrPort, token string) string {
	t.Helper()
	return WriteFile(t, "kubeconfig", fmt.Sprintf(`apiVersion: v1
kind: Config
current-context: lab
contexts: [{name: lab, context: {cluster: lab, user: lab}}]
clusters: [{name: lab, cluster: {server: "https://%s", certificate-authority: %q}}]
users: [{name: lab, user: {token: %q}}]
`, server, CAFile(), token))
}

func connectAPI(t T) {
	handle, err := netns.Get()
	must(t, err, "opening the first namespace")
	firstNamespace = openNamespace(t, handle)
	proxyKubeconfig = WriteKubeconfig(t, APIServer, ProxyToken)

	// The server writes its key after its certificate.
	awaitFile(t, SharePath("pki/apiserver.key"), true)
	client, err = kubernetes.NewForConfig(&rest.Config{
		Host:            "https://" + APIServer.String(),
		BearerToken:     AdminToken,
		TLSClientConfig: rest.TLSClientConfig{CAFile: CAFile()},
		ContentConfig:   rest.ContentConfig{ContentType: runtime.ContentTypeProtobuf},
		QPS:             -1,
		WarningHandler:  rest.NoWarnings{},
	})
	must(t, err, "making an API client")
	awaitAPI(t)
}

func awaitAPI(t T) {
	t.Helper()
	must(t, poll(3*Patience, func() error {
		return client.CoreV1().RESTClient().Get().AbsPath("/readyz").Timeout(retryWait).Do(context.Background()).Error()
	}), "waiting for the API server (see kube-apiserver.log)")
}

func awaitFile(t T, path string, present bool) {
	t.Helper()
	must(t, poll(3*Patience, func() error {
		if _, err := os.Stat(path); (err == nil) != present {
			return fmt.Errorf("want %s present: %v", path, present)
		}
		return nil
	}), "waiting for the control plane (see control-plane.log)")
}

// StopAPIServer kills the API server, until StartAPIServer or the end of the
// test. All clusters lose it, so the test must not be parallel.
func StopAPIServer(t T) {
	t.Helper()
	must(t, os.WriteFile(SharePath("apiserver.stop"), nil, 0o600), "asking the API server to stop")
	cleanup(t, func() { StartAPIServer(t) })
	awaitFile(t, SharePath("apiserver.stopped"), true)
}

// StartAPIServer starts the API server if it is stopped, and waits until it is ready.
func StartAPIServer(t T) {
	t.Helper()
	if err := os.Remove(SharePath("apiserver.stop")); !errors.Is(err, fs.ErrNotExist) {
		must(t, err, "asking the API server to start")
	}
	awaitFile(t, SharePath("apiserver.stopped"), false)
	awaitAPI(t)
}

// RestartAPIServer is StopAPIServer and StartAPIServer.
func RestartAPIServer(t T) {
	t.Helper()
	StopAPIServer(t)
	StartAPIServer(t)
}

// ExpireWatches discards etcd's history. Called while the API server is
// stopped, it leaves no watch able to resume, so that clients must list again.
func ExpireWatches(t T) {
	t.Helper()
	// The write moves etcd past every revision that a client has seen.
	revision := callEtcd(t, "put", map[string][]byte{"key": []byte("/lab/expire")})
	callEtcd(t, "compaction", map[string]string{"revision": revision})
}

// callEtcd calls etcd's JSON gateway, and returns the store's revision.
func callEtcd(t T, method string, request any) string {
	t.Helper()
	body, err := json.Marshal(request)
	must(t, err, "encoding a request to etcd")
	etcd := http.Client{Timeout: time.Minute, Transport: &http.Transport{DisableKeepAlives: true}}
	response, err := etcd.Post(fmt.Sprintf("http://%s:2379/v3/kv/%s", APIServer.Addr(), method), "application/json", bytes.NewReader(body))
	must(t, err, "calling etcd")
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		t.Fatalf("etcd answers %s with %s", method, response.Status)
	}
	var reply struct{ Header struct{ Revision string } }
	must(t, json.NewDecoder(response.Body).Decode(&reply), "reading etcd's answer")
	return reply.Header.Revision
}

// deleteObject deletes an object that may be gone already.
func deleteObject(t T, remove func(context.Context, string, metav1.DeleteOptions) error, name string) {
	t.Helper()
	if err := remove(context.Background(), name, metav1.DeleteOptions{}); !apierrors.IsNotFound(err) {
		must(t, err, "deleting "+name)
	}
}
