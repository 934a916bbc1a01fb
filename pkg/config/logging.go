package config

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/component-base/logs"
	logsapi "k8s.io/component-base/logs/api/v1"
	_ "k8s.io/component-base/logs/json/register" // Adds --logging-format=json.
	"k8s.io/klog/v2"
)

// StartLogging applies the process-wide settings, which are logging and
// client-go's feature gates, and then logs what Load found worth a warning.
// Call it once, before making an API client.
func (c *Config) StartLogging() error {
	logs.InitLogs()
	if err := logsapi.ValidateAndApply(c.effective.Logging.DeepCopy(), c.loggingGates); err != nil {
		return fmt.Errorf("set up logging: %w", err)
	}
	c.applyClientGates()
	for _, notice := range c.notices {
		klog.Warning(notice)
	}
	return nil
}

// overrideLogging puts the logging flags that were given over a file's values.
func (f *Flags) overrideLogging(file *logsapi.LoggingConfiguration) {
	flags := f.config.Logging.DeepCopy()
	for name, override := range map[string]func(){
		"v": func() { file.Verbosity = flags.Verbosity },
		// The first pattern that matches a source file counts.
		"vmodule":                   func() { file.VModule = slices.Concat(flags.VModule, file.VModule) },
		"logging-format":            func() { file.Format = flags.Format },
		"log-flush-frequency":       func() { file.FlushFrequency = flags.FlushFrequency },
		"log-text-split-stream":     func() { file.Options.Text.SplitStream = flags.Options.Text.SplitStream },
		"log-json-split-stream":     func() { file.Options.JSON.SplitStream = flags.Options.JSON.SplitStream },
		"log-text-info-buffer-size": func() { file.Options.Text.InfoBufferSize = flags.Options.Text.InfoBufferSize },
		"log-json-info-buffer-size": func() { file.Options.JSON.InfoBufferSize = flags.Options.JSON.InfoBufferSize },
	} {
		if f.fs.Changed(name) {
			override()
		}
	}
}

// logging has the library validate its settings, and words the first problem
// like every other: with the flag or field, and what it takes.
func (l *loader) logging() {
	l.period("log-flush-frequency", l.in.Logging.FlushFrequency.Duration.Duration)
	if l.err != nil {
		return
	}
	problems := logsapi.Validate(&l.in.Logging, l.out.loggingGates, field.NewPath("logging"))
	if len(problems) == 0 {
		return
	}
	problem := problems[0]
	problemPath, _, _ := strings.Cut(problem.Field, "[")
	for flag, path := range l.flags.fields {
		if path == problemPath {
			l.reject(flag, problem.ErrorBody()+". "+l.flags.fs.Lookup(flag).Usage)
			return
		}
	}
	l.err = problem
}
