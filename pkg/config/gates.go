package config

import (
	"fmt"
	"maps"
	"slices"

	clientfeatures "k8s.io/client-go/features"
	"k8s.io/component-base/featuregate"
	logsapi "k8s.io/component-base/logs/api/v1"
)

// featureGates sorts the gates by who acts on them: the proxy, the logging
// library or the API client. The rest only warn, since clusters will be newer
// than this program.
func (l *loader) featureGates() {
	const flag = "feature-gates"
	logging, client := featuregate.NewFeatureGate(), clientGateNames{}
	if err := logsapi.AddFeatureGates(logging); err != nil {
		l.reject(flag, err.Error())
	}
	if err := clientfeatures.AddFeaturesToExistingFeatureGates(client); err != nil {
		l.reject(flag, err.Error())
	}

	l.out.AllowExternalIPs = true
	l.out.loggingGates, l.out.clientGates = logging, map[string]bool{}
	forLogging := map[string]bool{}
	for _, name := range slices.Sorted(maps.Keys(l.in.FeatureGates)) {
		on := l.in.FeatureGates[name]
		_, isLogging := logging.GetAll()[featuregate.Feature(name)]
		switch {
		case name == "AllowServiceExternalIPs":
			l.out.AllowExternalIPs = on
		case name == "PreferSameTrafficDistribution":
			l.out.IgnoreNodeHints = !on
		case name == "KubeProxyIPVS" && on:
			// It asks for what this program does anyway.
		case isLogging:
			forLogging[name] = on
		case client[name]:
			l.out.clientGates[name] = on
		default:
			l.note(fmt.Sprintf("%s: the gate %q has no effect: ipvs-proxy does not know it", l.locate(flag), name))
		}
	}
	if err := logging.SetFromMap(forLogging); err != nil {
		l.reject(flag, err.Error())
	}
}

// clientGateNames collects the names of client-go's gates.
type clientGateNames map[string]bool

func (n clientGateNames) Add(specs map[clientfeatures.Feature]clientfeatures.FeatureSpec) error {
	for name, spec := range specs {
		n[string(name)] = !spec.LockToDefault
	}
	return nil
}

// clientGateOverrides lays the configured gates over client-go's defaults.
type clientGateOverrides struct {
	set      map[string]bool
	defaults clientfeatures.Gates
}

func (g clientGateOverrides) Enabled(name clientfeatures.Feature) bool {
	if on, isSet := g.set[string(name)]; isSet {
		return on
	}
	return g.defaults.Enabled(name)
}

func (c *Config) applyClientGates() {
	if len(c.clientGates) > 0 {
		clientfeatures.ReplaceFeatureGates(clientGateOverrides{c.clientGates, clientfeatures.FeatureGates()})
	}
}
