package goplugin

import "context"

type serveOption func(*serveConfig)

func (o serveOption) applyServe(c *serveConfig) { o(c) }

// WithServeOptions bundles options into one, as for an SDK that serves its plugins in one way.
func WithServeOptions(opts ...ServeOption) ServeOption {
	return serveOption(func(c *serveConfig) {
		for _, opt := range opts {
			if c.given(opt) {
				opt.applyServe(c)
			}
		}
	})
}

// OnStart runs hook once, before the first call. An error fails the launch. Its
// context works with [Host] and lasts until the plugin stops, so background work can keep it.
func OnStart(hook func(ctx context.Context) error) ServeOption {
	return serveOption(func(c *serveConfig) { c.plugin.StartHooks = append(c.plugin.StartHooks, hook) })
}

// OnShutdown runs hook when a plugin that has started stops gracefully, after its
// calls have ended. Hooks run last first, and an error makes the plugin exit with
// status 1. The context works with [Host], and ends shortly before the host would kill the plugin.
func OnShutdown(hook func(ctx context.Context) error) ServeOption {
	return serveOption(func(c *serveConfig) { c.plugin.ShutdownHooks = append(c.plugin.ShutdownHooks, hook) })
}

// RequireHostService makes the launch fail, naming the service, unless the host serves it.
func RequireHostService[T any](spec *Spec[T]) ServeOption {
	return serveOption(func(c *serveConfig) { c.plugin.Required = append(c.plugin.Required, spec.Service) })
}

// WithExitOnPanic lets a handler's panic crash the plugin, for one whose state
// cannot be trusted afterwards. By default only that call fails, with a *[PanicError].
func WithExitOnPanic() ServeOption {
	return serveOption(func(c *serveConfig) { c.plugin.ExitOnPanic = true })
}
