//go:build lab

// Package host is the part of the benchmark that runs beside the API server, at
// native speed. It writes the objects, which would keep the emulated guest's
// cores busy, and keeps the files, which the guest cannot.
package host

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"net/rpc"
	"os"
	"path/filepath"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/ipvs-proxy/ipvs-proxy/test/bench/workload"
	"github.com/ipvs-proxy/ipvs-proxy/test/lab"
)

// Address is where the host listens, inside the network namespace of the run.
var Address = netip.AddrPortFrom(lab.APIServer.Addr(), 7000).String()

// The methods of Host, as net/rpc names them.
const (
	Begin      = "Host.Begin"
	Create     = "Host.Create"
	Update     = "Host.Update"
	Delete     = "Host.Delete"
	Save       = "Host.Save"
	SaveBinary = "Host.SaveBinary"
)

const writers = 24

// None is an argument or a reply that says nothing.
type None struct{}

// File is a file for the host to keep.
type File struct {
	Path    string
	Content []byte
}

// Host serves the harness.
type Host struct {
	// run is the folder of the lab's run.
	run    string
	client kubernetes.Interface

	mu   sync.Mutex
	uids map[int]types.UID
}

// Serve answers the harness until the lab ends.
func Serve(run string) error {
	if err := rpc.Register(&Host{run: run, uids: map[int]types.UID{}}); err != nil {
		return err
	}
	listener, err := net.Listen("tcp", Address)
	if err != nil {
		return err
	}
	rpc.Accept(listener)
	return nil
}

// Begin creates the namespaces, and returns the host's environment. The API server must be up.
func (h *Host) Begin(_ None, environment *[]string) (err error) {
	*environment = os.Environ()
	h.client, err = kubernetes.NewForConfig(&rest.Config{
		Host: "https://" + lab.APIServer.String(), BearerToken: lab.AdminToken,
		TLSClientConfig: rest.TLSClientConfig{CAFile: filepath.Join(h.run, "share/pki/apiserver.crt")},
		ContentConfig:   rest.ContentConfig{ContentType: runtime.ContentTypeProtobuf},
		QPS:             -1, Timeout: time.Minute, WarningHandler: rest.NoWarnings{},
	})
	for n := 0; n < workload.Namespaces && err == nil; n++ {
		namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: workload.Namespace(n)}}
		_, err = h.client.CoreV1().Namespaces().Create(context.Background(), namespace, metav1.CreateOptions{})
	}
	return err
}

// Create writes each Service, and then its slices.
func (h *Host) Create(services []workload.Service, _ *None) error {
	return each(services, func(ctx context.Context, s workload.Service) error {
		api := h.client.CoreV1().Services(workload.Namespace(s.ID))
		created, err := api.Create(ctx, s.Object(), metav1.CreateOptions{FieldManager: "helm"})
		if err != nil {
			return err
		}
		h.mu.Lock()
		h.uids[s.ID] = created.UID
		h.mu.Unlock()
		if ip := s.LoadBalancerIP(); ip != 0 {
			created.Status.LoadBalancer.Ingress = []corev1.LoadBalancerIngress{{IP: ip.String()}}
			if _, err := api.UpdateStatus(ctx, created, metav1.UpdateOptions{FieldManager: "cloud-controller-manager"}); err != nil {
				return err
			}
		}
		for _, slice := range s.Slices(created.UID) {
			if _, err := h.client.DiscoveryV1().EndpointSlices(slice.Namespace).Create(ctx, slice, metav1.CreateOptions{FieldManager: sliceManager}); err != nil {
				return err
			}
		}
		return nil
	})
}

const sliceManager = "kube-controller-manager"

// Update writes the changing slice of each Service.
func (h *Host) Update(services []workload.Service, _ *None) error {
	return each(services, func(ctx context.Context, s workload.Service) error {
		h.mu.Lock()
		owner := h.uids[s.ID]
		h.mu.Unlock()
		slice := s.ChangingSlice(owner)
		_, err := h.client.DiscoveryV1().EndpointSlices(slice.Namespace).Update(ctx, slice, metav1.UpdateOptions{FieldManager: sliceManager})
		return err
	})
}

// Delete undoes Create.
func (h *Host) Delete(services []workload.Service, _ *None) error {
	return each(services, func(ctx context.Context, s workload.Service) error {
		for _, slice := range s.Slices("") {
			if err := h.client.DiscoveryV1().EndpointSlices(slice.Namespace).Delete(ctx, slice.Name, metav1.DeleteOptions{}); err != nil {
				return err
			}
		}
		return h.client.CoreV1().Services(workload.Namespace(s.ID)).Delete(ctx, s.Name(), metav1.DeleteOptions{})
	})
}

func each(services []workload.Service, write func(context.Context, workload.Service) error) error {
	group, ctx := errgroup.WithContext(context.Background())
	group.SetLimit(writers)
	for _, s := range services {
		group.Go(func() error {
			if err := write(ctx, s); err != nil {
				return fmt.Errorf("%s: %w", s.Name(), err)
			}
			return nil
		})
	}
	return group.Wait()
}

// Save replaces a file in one step, so that a run that is cut off leaves it whole.
func (*Host) Save(file File, _ *None) error {
	if err := os.MkdirAll(filepath.Dir(file.Path), 0o755); err != nil {
		return err
	}
	if err := os.WriteFile(file.Path+".new", file.Content, 0o644); err != nil {
		return err
	}
	return os.Rename(file.Path+".new", file.Path)
}

// SaveBinary keeps a copy of the daemon, which its profiles refer to.
func (h *Host) SaveBinary(path string, _ *None) error {
	content, err := os.ReadFile(filepath.Join(h.run, "bin/ipvs-proxy"))
	if err != nil {
		return err
	}
	return h.Save(File{path, content}, nil)
}
