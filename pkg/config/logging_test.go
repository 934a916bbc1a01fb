package config

import (
	"encoding/json"
	"os"
	"strings"
	"testing"

	clientfeatures "k8s.io/client-go/features"
	logsapi "k8s.io/component-base/logs/api/v1"
	"k8s.io/klog/v2"
)

func TestLoggingFlagsBeatTheFile(t *testing.T) {
	const fields = "featureGates: {LoggingAlphaOptions: true}\n" +
		"logging: {verbosity: 2, flushFrequency: 1s, vmodule: [{filePattern: file, verbosity: 3}]}"
	const noOptions = `"options":{"text":{"infoBufferSize":"0"},"json":{"infoBufferSize":"0"}}}`
	for flags, want := range map[string]string{
		"": `{"format":"text","flushFrequency":"1s","verbosity":2,"vmodule":[{"filePattern":"file","verbosity":3}],` + noOptions,
		"-v=0 --vmodule=flag=4 --log-flush-frequency=2s": `{"format":"text","flushFrequency":"2s","verbosity":0,` +
			`"vmodule":[{"filePattern":"flag","verbosity":4},{"filePattern":"file","verbosity":3}],` + noOptions,
		"--log-text-split-stream --log-text-info-buffer-size=1Ki --log-json-split-stream --log-json-info-buffer-size=2Ki": `` +
			`{"format":"text","flushFrequency":"1s","verbosity":2,"vmodule":[{"filePattern":"file","verbosity":3}],` +
			`"options":{"text":{"splitStream":true,"infoBufferSize":"1Ki"},"json":{"splitStream":true,"infoBufferSize":"2Ki"}}}`,
	} {
		config, err := load(t, flags, fields)
		must(t, err)
		got, err := json.Marshal(config.Effective().Logging)
		must(t, err)
		if string(got) != want {
			t.Errorf("flags %q:\ngot  %s\nwant %s", flags, got, want)
		}
	}
}

func TestStartLogging(t *testing.T) {
	watchList := clientfeatures.FeatureGates().Enabled(clientfeatures.WatchListClient)
	gate, err := json.Marshal(map[string]bool{"WatchListClient": !watchList})
	must(t, err)
	config, err := load(t, "--logging-format=json -v=3 --profiling", "featureGates: "+string(gate))
	must(t, err)

	log, err := os.Create("log")
	must(t, err)
	stderr, gates := os.Stderr, clientfeatures.FeatureGates()
	os.Stderr = log
	t.Cleanup(func() {
		os.Stderr = stderr
		must(t, logsapi.ResetForTest(nil))
		clientfeatures.ReplaceFeatureGates(gates)
		must(t, log.Close())
	})
	must(t, config.StartLogging())
	klog.Flush()

	written, err := os.ReadFile("log")
	must(t, err)
	notices := 0
	for line := range strings.Lines(string(written)) {
		var entry struct{ Msg string }
		must(t, json.Unmarshal([]byte(line), &entry))
		if entry.Msg == "--profiling is ignored because --config is given; set enableProfiling in c.yaml" {
			notices++
		}
	}
	if notices != 1 {
		t.Errorf("the notice is in the log %d times, want once:\n%s", notices, written)
	}
	if !klog.V(3).Enabled() || klog.V(4).Enabled() {
		t.Error("the log level is not 3")
	}
	if clientfeatures.FeatureGates().Enabled(clientfeatures.WatchListClient) == watchList {
		t.Error("the gate WatchListClient did not reach client-go")
	}
}
