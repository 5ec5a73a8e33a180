package goplugin

import (
	"context"
	"errors"
	"fmt"

	"github.com/goplugin/goplugin/internal/bridge"
	"github.com/goplugin/goplugin/internal/runtime/fault"
	"github.com/goplugin/goplugin/internal/runtime/runner"
)

// Adapter turns the client of one protocol version into the host's own interface T.
type Adapter[T any] struct {
	spec     Acceptable
	dispense func(*Plugin) (T, error)
}

// Adapt pairs a version's service with the function that adapts its client.
func Adapt[C, T any](spec *Spec[C], adapt func(client C, plugin *Plugin) T) Adapter[T] {
	if spec == nil || adapt == nil {
		return Adapter[T]{} // The launch refuses it.
	}
	return Adapter[T]{spec: spec, dispense: func(plugin *Plugin) (adapted T, err error) {
		client, err := spec.Dispense(plugin)
		if err != nil {
			return adapted, err
		}
		return adapt(client, plugin), nil
	}}
}

// Adapters lists the versions that a host supports, one adapter for each.
type Adapters[T any] []Adapter[T]

// Launch offers the adapters' versions, and returns the plugin behind the adapter
// of the highest one that it has. With none, the error is a *[VersionError].
func (a Adapters[T]) Launch(ctx context.Context, path string, opts ...LaunchOption) (T, *Plugin, error) {
	var none T
	byVersion := map[int]Adapter[T]{}
	var accept []LaunchOption
	refuse := func(format string, args ...any) (T, *Plugin, error) {
		return none, nil, configError(newLaunch(path, opts).PluginName(), fmt.Errorf(format, args...))
	}
	for _, adapter := range a {
		if adapter.spec == nil {
			return refuse("an adapter is empty; make each with Adapt, from a generated Spec and a function")
		}
		version := adapter.spec.accepted().Protocol.Version
		if _, taken := byVersion[version]; taken {
			return refuse("two adapters are for version %d; keep one", version)
		}
		byVersion[version] = adapter
		required := adapter.spec.accepted()
		required.Required = true
		accept = append(accept, bridge.LaunchOption(func(l *bridge.Launch) { l.Host.Accepted = append(l.Host.Accepted, required) }))
	}
	plugin, err := Launch(ctx, path, append(accept, opts...)...)
	if err != nil {
		return none, nil, err
	}
	// The launch has checked that an adapter fits, but the process may have been replaced since.
	adapted, err := byVersion[plugin.Version()].dispense(plugin)
	if err != nil {
		failure := fault.Failed(PhaseStart, errors.Join(err, plugin.close(runner.Undo)))
		failure.Plugin = plugin.host.Session().Name()
		return none, nil, failure
	}
	return adapted, plugin, nil
}
