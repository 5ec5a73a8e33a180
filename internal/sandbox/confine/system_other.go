//go:build !linux || !(amd64 || arm64)

package confine

import (
	"runtime"

	"github.com/goplugin/goplugin/internal/runtime/process"
	"github.com/goplugin/goplugin/internal/runtime/runner"
)

func missing(p Policy) (g gaps) {
	g.addAll(p, "the sandbox needs Linux on amd64 or arm64, and this is "+runtime.GOOS+"/"+runtime.GOARCH)
	return g
}

// Check names the guarantees of a valid policy that this system cannot give.
func Check(p Policy) error { return missing(p).err() }

// Start runs the child with no sandbox under BestEffort, and otherwise fails.
func Start(p Policy, config process.Config, _ string) (runner.ConfinedChild, error) {
	if err := missing(p).accept(p, config.Warn); err != nil {
		return nil, err
	}
	return StartUnconfined(config)
}
