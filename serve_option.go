package goplugin

import "context"

type serveConfig struct {
	commonConfig
	bindings      []Binding
	required      []string
	startHooks    []func(context.Context) error
	shutdownHooks []func(context.Context) error
	exitOnPanic   bool
}

type serveOption func(*serveConfig)

func (o serveOption) applyServe(c *serveConfig) { o(c) }

// OnStart runs hook once, before the first call. An error fails the launch. Its
// context works with [Host] and lasts until the plugin stops, so background work can keep it.
func OnStart(hook func(ctx context.Context) error) ServeOption {
	return serveOption(func(c *serveConfig) { c.startHooks = append(c.startHooks, hook) })
}

// OnShutdown runs hook when a plugin that has started stops gracefully, after its
// calls have ended. Hooks run last first, and an error makes the plugin exit with
// status 1. The context works with [Host], and ends shortly before the host would kill the plugin.
func OnShutdown(hook func(ctx context.Context) error) ServeOption {
	return serveOption(func(c *serveConfig) { c.shutdownHooks = append(c.shutdownHooks, hook) })
}

// RequireHostService makes the launch fail, naming the service, unless the host serves it.
func RequireHostService[T any](spec *Spec[T]) ServeOption {
	return serveOption(func(c *serveConfig) { c.required = append(c.required, spec.Service) })
}

// WithExitOnPanic lets a handler's panic crash the plugin, for one whose state
// cannot be trusted afterwards. By default only that call fails, with a *[PanicError].
func WithExitOnPanic() ServeOption {
	return serveOption(func(c *serveConfig) { c.exitOnPanic = true })
}
