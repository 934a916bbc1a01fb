package metrics

import (
	"encoding/json"
	"fmt"
	"io"
	"iter"
	"net/http"
	"net/http/pprof"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/spf13/pflag"
	"k8s.io/component-base/logs"
	"k8s.io/component-base/metrics/legacyregistry"
	_ "k8s.io/component-base/metrics/prometheus/restclient" // Registers the API client's series.
	"k8s.io/component-base/metrics/prometheus/slis"
	"k8s.io/kube-proxy/config/v1alpha1"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/version"
)

// maxVerbosityBytes bounds the body of PUT /debug/flags/v, which is one number.
const maxVerbosityBytes = 64

// Options says what the metrics port shows besides the metrics.
type Options struct {
	// Config is shown at /configz.
	Config *v1alpha1.KubeProxyConfiguration
	// Flags, already parsed, are shown at /flagz.
	Flags *pflag.FlagSet
	// Profiling adds /debug/pprof/ and /debug/flags/v.
	Profiling bool
	// Traffic, unless nil, is read at each scrape.
	Traffic iter.Seq2[FrontendTraffic, error]
}

// Handler returns everything that is served on the metrics port.
func Handler(o Options) http.Handler {
	started := legacyregistry.GetProcessStart()
	gatherers := prometheus.Gatherers{legacyregistry.DefaultGatherer, current.registry}
	options := promhttp.HandlerOpts{ProcessStartTime: started}
	if o.Traffic != nil {
		// Scrapes take turns at the kernel, and those that were given up must not pile up.
		options.MaxRequestsInFlight = 4
		traffic := prometheus.NewRegistry()
		traffic.MustRegister(newTrafficCollector(o.Traffic))
		gatherers = append(gatherers, traffic)
	}

	mux := http.NewServeMux()
	mux.Handle("/metrics", promhttp.HandlerFor(gatherers, options))
	slis.SLIMetrics{}.Install(mux)
	mux.Handle("/healthz", fixedText("ok"))
	mux.Handle("/healthz/ping", fixedText("ok"))
	mux.Handle("/proxyMode", fixedText("ipvs"))
	mux.Handle("/configz", configz(o.Config))
	mux.Handle("/flagz", fixedText(flagzText(o.Flags)))
	mux.HandleFunc("/statusz", func(w http.ResponseWriter, _ *http.Request) {
		writeText(w, statuszText(started, time.Now()))
	})
	if o.Profiling {
		mux.HandleFunc("/debug/pprof/", pprof.Index)
		mux.HandleFunc("/debug/pprof/cmdline", pprof.Cmdline)
		mux.HandleFunc("/debug/pprof/profile", pprof.Profile)
		mux.HandleFunc("/debug/pprof/symbol", pprof.Symbol)
		mux.HandleFunc("/debug/pprof/trace", pprof.Trace)
		mux.HandleFunc("PUT /debug/flags/v", setVerbosity)
	}
	return mux
}

func configz(config *v1alpha1.KubeProxyConfiguration) http.HandlerFunc {
	body, err := json.Marshal(map[string]*v1alpha1.KubeProxyConfiguration{v1alpha1.GroupName: config})
	return func(w http.ResponseWriter, _ *http.Request) {
		if err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
			return
		}
		write(w, "application/json", string(body))
	}
}

func flagzText(flags *pflag.FlagSet) string {
	var text strings.Builder
	text.WriteString("ipvs-proxy flagz\n\n")
	if flags != nil {
		flags.VisitAll(func(f *pflag.Flag) { fmt.Fprintf(&text, "%s=%s\n", f.Name, f.Value) })
	}
	return text.String()
}

func statuszText(started, now time.Time) string {
	build := version.Info()
	return fmt.Sprintf("ipvs-proxy statusz\n\nStarted: %s\nUp: %s\nGo version: %s\nBinary version: %s\nPaths: %s\n",
		started.UTC().Format(time.RFC3339), now.Sub(started).Truncate(time.Second), build.GoVersion, build.GitVersion,
		"/configz /flagz /healthz /metrics /metrics/slis /proxyMode")
}

func setVerbosity(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxVerbosityBytes))
	var answer string
	if err == nil {
		answer, err = logs.GlogSetter(strings.TrimSpace(string(body)))
	}
	if err != nil {
		http.Error(w, "the body must be a log level, such as 4: "+err.Error(), http.StatusBadRequest)
		return
	}
	writeText(w, answer+"\n")
}

func fixedText(text string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { writeText(w, text) }
}

func writeText(w http.ResponseWriter, text string) { write(w, "text/plain; charset=utf-8", text) }

func write(w http.ResponseWriter, contentType, body string) {
	w.Header().Set("Content-Type", contentType)
	w.Header().Set("X-Content-Type-Options", "nosniff")
	_, _ = io.WriteString(w, body) // It fails only if the client has gone.
}
