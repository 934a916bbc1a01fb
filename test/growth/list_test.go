package growth

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path"
	"strconv"
	"strings"
	"testing"

	"github.com/prometheus/procfs"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/config"
	"github.com/ipvs-proxy/ipvs-proxy/test/bench/workload"
	"github.com/ipvs-proxy/ipvs-proxy/test/fake"
)

// listedServices is the largest size of "make bench".
const listedServices = 10_000

// listingServer has the objects of "make bench". Like the lab's API server, it cannot stream a list
// as a watch, and it answers from its cache, which ignores the limit of a page.
func listingServer(b *testing.B) string {
	services := &corev1.ServiceList{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "ServiceList"}}
	slices := &discoveryv1.EndpointSliceList{TypeMeta: metav1.TypeMeta{APIVersion: "discovery.k8s.io/v1", Kind: "EndpointSliceList"}}
	nodes := &corev1.NodeList{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "NodeList"}}
	for n := range listedServices {
		service, slice := workload.Ordinary(n).Object(), workload.Ordinary(n).ChangingSlice("")
		service.ManagedFields, slice.ManagedFields = managedFields, managedFields
		services.Items, slices.Items = append(services.Items, *service), append(slices.Items, *slice)
	}
	lists := map[string][]byte{}
	for resource, list := range map[string]runtime.Object{"services": services, "endpointslices": slices, "nodes": nodes} {
		var err error
		if lists[resource], err = runtime.Encode(protobuf.NewSerializer(nil, nil), list); err != nil {
			b.Fatal(err)
		}
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", runtime.ContentTypeProtobuf)
		switch query := r.URL.Query(); {
		case query.Has("sendInitialEvents"):
			w.WriteHeader(http.StatusUnprocessableEntity)
		case query.Has("watch"):
			<-r.Context().Done()
		default:
			_, _ = w.Write(lists[path.Base(r.URL.Path)])
		}
	}))
	b.Cleanup(server.Close)
	return server.URL
}

// These tell a child process where to list, and which types to accept.
const serverVariable, acceptVariable = "GROWTH_LIST_SERVER", "GROWTH_LIST_ACCEPT"

// BenchmarkListMemory compares the peak resident memory of a cold start, with the list parser of
// pkg/cluster/watch (84 MiB) and with client-go's decoding (166 MiB). Each start has a process of its own, since a peak never falls.
func BenchmarkListMemory(b *testing.B) {
	if server := os.Getenv(serverVariable); server != "" {
		printPeakOfColdStart(b, server)
		return
	}
	server := listingServer(b)
	peakMiB := func(accept string) float64 {
		child := exec.CommandContext(b.Context(), os.Args[0], "-test.run=^$", "-test.bench=^BenchmarkListMemory$", "-test.benchtime=1x")
		child.Env = append(os.Environ(), serverVariable+"="+server, acceptVariable+"="+accept)
		output, err := child.Output()
		_, rest, _ := strings.Cut(string(output), peakLabel)
		line, _, _ := strings.Cut(rest, "\n")
		peak, parseErr := strconv.ParseFloat(line, 64)
		if err != nil || parseErr != nil {
			b.Fatalf("the child ended with %v, and printed:\n%s", err, output)
		}
		return peak / (1 << 20)
	}
	var ours, library float64
	for b.Loop() {
		ours += peakMiB(runtime.ContentTypeProtobuf)
		// A client that prefers JSON leaves lists to the library. This server answers in protobuf all the same.
		library += peakMiB(runtime.ContentTypeJSON + "," + runtime.ContentTypeProtobuf)
	}
	b.ReportMetric(ours/float64(b.N), "MiB")
	b.ReportMetric(library/float64(b.N), "library-MiB")
	b.ReportMetric(library/ours, "times-less")
}

const peakLabel = "peak bytes: "

func printPeakOfColdStart(b *testing.B, server string) {
	kernel := fake.New()
	coldStart(b.Context(), b, config.API{Master: server, AcceptContentTypes: os.Getenv(acceptVariable)}, kernel)
	self, err := procfs.Self()
	if err != nil {
		b.Fatal(err)
	}
	status, err := self.NewStatus()
	if err != nil {
		b.Fatal(err)
	}
	verify(b, kernel, listedServices*workload.SliceSize)
	fmt.Print(peakLabel, status.VmHWM, "\n")
}
