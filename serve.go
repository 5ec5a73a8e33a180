package goplugin

import (
	"context"
	"errors"
	"os"
	"slices"

	"github.com/goplugin/goplugin/internal/bridge"
	"github.com/goplugin/goplugin/internal/runtime/mtls"
	"github.com/goplugin/goplugin/internal/runtime/runner"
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
	bridge.Common
	plugin serve.Config
}

func newServeConfig(opts []ServeOption) *serve.Config {
	c := &serveConfig{Common: bridge.NewCommon()}
	WithServeOptions(opts...).applyServe(c)
	p := &c.plugin
	p.Endpoint, p.Invalid = c.NamedEndpoint(), errors.Join(c.Errs...)
	p.Grace, p.ExitWait, p.Outlive = c.Grace, c.ExitWait(), c.Outlive
	return p
}

type serveOption func(*serveConfig)

func (o serveOption) applyServe(c *serveConfig) { o(c) }

// WithServeOptions bundles options into one, as for an SDK that serves its plugins in one way.
func WithServeOptions(opts ...ServeOption) ServeOption {
	return serveOption(func(c *serveConfig) {
		for _, opt := range opts {
			if c.Given(opt) {
				opt.applyServe(c)
			}
		}
	})
}

// OnStart runs hook once, before the first call. An error fails the launch. Its
// context works with [Host] and lasts until the plugin stops, so background work can keep it.
func OnStart(hook func(ctx context.Context) error) ServeOption {
	return serveOption(func(c *serveConfig) {
		requireFunction(&c.Common, "OnStart", hook)
		c.plugin.StartHooks = append(c.plugin.StartHooks, hook)
	})
}

// OnShutdown runs hook when a plugin that has started stops gracefully, after its
// calls have ended. Hooks run last first, and an error makes the plugin exit with
// status 1. The context works with [Host], and ends shortly before the host would kill the plugin.
func OnShutdown(hook func(ctx context.Context) error) ServeOption {
	return serveOption(func(c *serveConfig) {
		requireFunction(&c.Common, "OnShutdown", hook)
		c.plugin.ShutdownHooks = append(c.plugin.ShutdownHooks, hook)
	})
}

// RequireHostService makes the launch fail, naming the service, unless the host serves it.
func RequireHostService[T any](spec *Spec[T]) ServeOption {
	return serveOption(func(c *serveConfig) {
		if spec == nil {
			c.Invalid("RequireHostService(nil): pass a generated Spec")
			return
		}
		c.plugin.Required = append(c.plugin.Required, spec.Service)
	})
}

// WithExitOnPanic lets a handler's panic crash the plugin, for one whose state
// cannot be trusted afterwards. By default only that call fails, with a *[PanicError].
func WithExitOnPanic() ServeOption {
	return serveOption(func(c *serveConfig) { c.plugin.ExitOnPanic = true })
}

// inProcessRunner serves a plugin on a goroutine, for package goplugintest.
func inProcessRunner(request *bridge.InProcess[ServeOption]) runner.Runner {
	return runner.InProcess{Started: request.Started, Main: func(p runner.Simulated) int {
		system := serve.System{
			Launch: p.Launch, Stdout: p.Stdout, Stderr: p.Stderr,
			Signals: p.Signals, Killed: p.Killed, Identity: mtls.NewIdentity,
		}
		opts := slices.Concat([]ServeOption{WithInfo(p.Name, "")}, request.Options)
		return serve.Main(system, newServeConfig(opts))
	}}
}
