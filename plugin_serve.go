package goplugin

import (
	"errors"
	"os"

	"github.com/goplugin/goplugin/internal/runtime/serve"
)

// Serve runs this process as a plugin. Pass it at least one [Binding]:
//
//	goplugin.Serve(storev1plugin.BindStore(old), storev2plugin.BindStore(current))
//
// It returns when the host closes the plugin, or after SIGTERM, and main should then
// return too. If it cannot serve, as when the plugin is run by hand, it says why on
// stderr and exits with status 1. It also ends the process when the host dies.
//
// Unless the program has set a default [log/slog.Logger] of its own, Serve sets one
// whose records reach the host's logger with their levels and attributes.
func Serve(opts ...ServeOption) {
	if code := serve.Main(serve.ThisProcess(), newServeConfig(opts)); code != 0 {
		os.Exit(code)
	}
}

// serveConfig collects a plugin's options. Those that only a plugin has go straight into plugin.
type serveConfig struct {
	commonConfig
	plugin serve.Config
}

func newServeConfig(opts []ServeOption) *serve.Config {
	c := &serveConfig{commonConfig: newCommonConfig()}
	WithServeOptions(opts...).applyServe(c)
	p := &c.plugin
	p.Endpoint, p.Invalid = c.endpoint(), errors.Join(c.errs...)
	p.Grace, p.ExitWait, p.Outlive = c.grace, c.exitWait(), c.outlive
	return p
}
