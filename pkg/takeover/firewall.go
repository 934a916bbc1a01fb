package takeover

import (
	"cmp"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/firewall"
)

// SwitchFirewall copies all that the other firewall holds into the chosen one, and then removes the other.
// No Service may be written until it has succeeded. Both then hold the same, or one holds a
// part of it, so a run that was killed at any point can be followed by one in either direction.
func SwitchFirewall(from, to firewall.Firewall, settings firewall.Settings) (switched bool, err error) {
	if exists, err := from.Exists(); err != nil || !exists {
		return false, err
	}
	theirs, err := treatmentsOf(from)
	if err != nil {
		return false, fmt.Errorf("reading the previous firewall: %w", err)
	}
	ours, err := treatmentsOf(to)
	if err != nil {
		return false, err
	}
	lacking := theirs.Difference(ours).UnsortedList()
	slices.SortFunc(lacking, func(a, b firewall.Treatment) int { return cmp.Compare(a.Kind.Rank(), b.Kind.Rank()) })
	if err := to.Inherit(lacking, settings); err != nil {
		return false, fmt.Errorf("copying the previous firewall: %w", err)
	}
	if err := from.Withdraw(settings); err != nil {
		return false, fmt.Errorf("removing the previous firewall: %w", err)
	}
	return true, nil
}

func treatmentsOf(f firewall.Firewall) (sets.Set[firewall.Treatment], error) {
	if err := f.ReadDiverts(); err != nil {
		return nil, err
	}
	all, err := f.List()
	if err != nil {
		return nil, err
	}
	return sets.New(slices.Collect(all)...), nil
}
