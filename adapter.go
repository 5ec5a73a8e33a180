package goplugin

import (
	"context"
	"errors"
	"fmt"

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
	var offered []int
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
		offered = append(offered, version)
		accept = append(accept, Accept(adapter.spec))
	}
	plugin, err := Launch(ctx, path, append(accept, opts...)...)
	if err != nil {
		return none, nil, err
	}
	fail := func(err error) (T, *Plugin, error) {
		err = errors.Join(err, plugin.close(runner.Undo)) // A plugin that was attached is left running.
		return none, nil, &LaunchError{Plugin: plugin.host.Session().Name(), Phase: PhaseStart, ExitCode: -1, Err: err}
	}
	adapter, ok := byVersion[plugin.Version()]
	if !ok { // An Accept among the options offered more.
		return fail(plugin.host.Latest().VersionError(offered...))
	}
	adapted, err := adapter.dispense(plugin)
	if err != nil {
		return fail(err)
	}
	return adapted, plugin, nil
}
