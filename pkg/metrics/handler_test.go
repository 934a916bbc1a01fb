package metrics

import (
	"net/http"
	"regexp"
	"strings"
	"testing"

	"github.com/spf13/pflag"
	"k8s.io/klog/v2"
	"k8s.io/kube-proxy/config/v1alpha1"
)

func TestPages(t *testing.T) {
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags.String("ipvs-scheduler", "mh", "")
	options := Options{Config: &v1alpha1.KubeProxyConfiguration{ClusterCIDR: "10.244.0.0/16"}, Flags: flags}

	for _, tt := range []struct {
		path              string
		profiling         bool
		code              int
		contentType, body string
	}{
		{"/proxyMode", false, 200, "text/plain", `^ipvs$`},
		{"/healthz", false, 200, "text/plain", `^ok$`},
		{"/configz", false, 200, "application/json", `^\{"kubeproxy.config.k8s.io":\{.*"clusterCIDR":"10.244.0.0/16"`},
		{"/flagz", false, 200, "text/plain", `\nipvs-scheduler=mh\n`},
		{"/statusz", false, 200, "text/plain", `Started: \d{4}-.*\nUp: \w+\nGo version: go.*\nBinary version: \w+`},
		{"/metrics/slis", false, 200, "text/plain", `\nprocess_start_time_seconds \d`},
		{"/unknown", false, 404, "text/plain", ``},
		{"/debug/pprof/", false, 404, "text/plain", ``},
		{"/debug/flags/v", false, 404, "text/plain", ``},
		{"/debug/pprof/", true, 200, "text/html", `goroutine`},
		{"/debug/pprof/goroutine?debug=1", true, 200, "text/plain", `^goroutine profile`},
		{"/debug/flags/v", true, 405, "text/plain", ``},
	} {
		options.Profiling = tt.profiling
		w := call(options, http.MethodGet, tt.path, "")
		contentType := w.Header().Get("Content-Type")
		if w.Code != tt.code || !strings.HasPrefix(contentType, tt.contentType) || !regexp.MustCompile(tt.body).Match(w.Body.Bytes()) {
			t.Errorf("%s, profiling %t: got %d %s %q, want %d %s matching %s",
				tt.path, tt.profiling, w.Code, contentType, w.Body, tt.code, tt.contentType, tt.body)
		}
	}
}

func TestSetVerbosity(t *testing.T) {
	for _, tt := range []struct {
		body      string
		profiling bool
		code      int
		level     klog.Level
	}{
		{"4", false, 404, 0},
		{"4\n", true, 200, 4},
		{"loud", true, 400, 4},
		{strings.Repeat("0", 100), true, 400, 4},
		{"0", true, 200, 0},
	} {
		w := call(Options{Profiling: tt.profiling}, http.MethodPut, "/debug/flags/v", tt.body)
		if w.Code != tt.code || !klog.V(tt.level).Enabled() || klog.V(tt.level+1).Enabled() {
			t.Errorf("PUT %q: got %d %q, want %d and level %d", tt.body, w.Code, w.Body, tt.code, tt.level)
		}
	}
}
