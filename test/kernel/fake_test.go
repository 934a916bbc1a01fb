//go:build !lab

package kernel

import (
	"testing"

	"github.com/ipvs-proxy/ipvs-proxy/pkg/kernel"
	"github.com/ipvs-proxy/ipvs-proxy/pkg/model"
	"github.com/ipvs-proxy/ipvs-proxy/test/fake"
)

// opener returns a function that gives a new process's handles on one empty kernel.
func opener(*testing.T) func(model.Family) kernel.Handles { return fake.New().Open }
