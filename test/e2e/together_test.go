//go:build lab

package e2e

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
)

// summary counts the errors among some results, and shows the first few.
func summary(results []error) error {
	failures := slices.DeleteFunc(slices.Clone(results), func(err error) bool { return err == nil })
	if len(failures) == 0 {
		return nil
	}
	return fmt.Errorf("%d of %d failed:\n%w", len(failures), len(results), errors.Join(failures[:min(12, len(failures))]...))
}

// forEach runs try on a few items at a time, and reports those that fail.
func forEach[Item any](t *testing.T, items []Item, try func(Item) error) {
	t.Helper()
	const atOnce = 32
	results, turns := make([]error, len(items)), make(chan struct{}, atOnce)
	var wg sync.WaitGroup
	for i, item := range items {
		turns <- struct{}{}
		wg.Go(func() {
			defer func() { <-turns }()
			if err := try(item); err != nil {
				results[i] = fmt.Errorf("%v: %w", item, err)
			}
		})
	}
	wg.Wait()
	if len(items) == 0 {
		t.Error("there is nothing to try")
	}
	if err := summary(results); err != nil {
		t.Error(err)
	}
}
