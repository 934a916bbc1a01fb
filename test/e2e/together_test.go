//go:build lab

package e2e

import (
	"errors"
	"fmt"
	"slices"
)

// summary counts the errors among some results, and shows the first few.
func summary(results []error) error {
	failures := slices.DeleteFunc(slices.Clone(results), func(err error) bool { return err == nil })
	if len(failures) == 0 {
		return nil
	}
	return fmt.Errorf("%d of %d failed:\n%w", len(failures), len(results), errors.Join(failures[:min(12, len(failures))]...))
}
