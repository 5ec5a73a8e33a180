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

// ImitateNoNamespaces has nothing to turn off here.
func ImitateNoNamespaces() (restore func()) { return func() {} }

// Start runs the child with no sandbox under BestEffort, and otherwise fails.
func Start(p Policy, config process.Config, _ string) (runner.ConfinedChild, error) {
	if !p.BestEffort {
		return nil, missing(p)
	}
	missing(p).warn(config.Warn)
	return StartUnconfined(config)
}
