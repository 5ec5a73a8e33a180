package goplugin

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"google.golang.org/grpc"

	"github.com/goplugin/goplugin/internal/bridge"
	"github.com/goplugin/goplugin/internal/runtime/host"
	"github.com/goplugin/goplugin/internal/runtime/runner"
	"github.com/goplugin/goplugin/internal/runtime/wait"
)

// Plugin is a host's hold on a running plugin, across its restarts, reloads and idle stops.
// It is a gRPC connection, so any generated client works on it. It is safe for concurrent use.
type Plugin struct {
	connection
	host   *host.Plugin
	launch *bridge.Launch
}

// Launch starts the plugin at path, and returns once it has answered an
// authenticated call. As in a shell, a path with no separator is looked up in PATH.
// ctx bounds the start only. The error is always a *[LaunchError].
//
// It needs an [Accept] option. Generated code has a Launch function for each service that supplies one.
func Launch(ctx context.Context, path string, opts ...LaunchOption) (*Plugin, error) {
	launch := newLaunch(path, opts)
	if request := bridge.InProcessOf[ServeOption](ctx); request != nil {
		launch.InProcess = inProcessRunner(request)
	}
	config, err := launch.Config()
	if err != nil {
		return nil, configError(launch.PluginName(), err)
	}
	// A plugin that a start hook launches with this context is a real process again.
	launched, err := host.Launch(bridge.WithInProcess[ServeOption](ctx, nil), config)
	if err != nil {
		return nil, err
	}
	front := launched.Peer()
	if launch.Front != nil {
		front = launch.Front(front)
	}
	return &Plugin{connection: bridge.Connect(front), host: launched, launch: launch}, nil
}

func newLaunch(path string, opts []LaunchOption) *bridge.Launch {
	return bridge.NewLaunch(path, WithLaunchOptions(opts...).ApplyLaunch)
}

// Close stops the plugin. New calls fail with [ErrClosed] at once, and calls in
// flight after the grace period. The plugin is then asked to exit, and killed, with
// its descendants, if it does not. Only a daemon that has left the plugin's process group survives,
// and in a sandbox not even that. Host services that the plugin was calling are cancelled, and get
// the grace period to return.
//
// Close waits up to 30 seconds for the logger to take the rest of the plugin's output. It returns
// an error if output was lost, or if the plugin had to be killed or exited with a failure, but not
// for an earlier crash: see [Plugin.Err]. Concurrent and repeated calls share one result.
// A host service that closes its own plugin should do so on another goroutine, or Close waits for that service.
func (p *Plugin) Close() error { return p.close(runner.Close) }

func (p *Plugin) close(intent runner.Intent) error {
	err := p.host.Close(intent)
	for _, observer := range p.launch.Observers {
		observer.Flush()
	}
	return err
}

// Done is closed when the plugin has stopped for good: it was closed, it crashed
// with no restart policy, or it has used up its restarts.
func (p *Plugin) Done() <-chan struct{} { return p.host.Done() }

// Err returns nil until Done is closed. Then it says why: it is [ErrClosed], or
// has the last *[CrashError] or *[LaunchError].
func (p *Plugin) Err() error {
	if !wait.Closed(p.Done()) {
		return nil
	}
	return p.host.Err()
}

// State returns where the plugin is in its life. It is for display and for
// monitoring: a call needs no check, since it waits out any state that will pass.
func (p *Plugin) State() State { return State(p.host.State()) }

// PID returns the id of the latest process, even if that has ended, or 0 for an attached plugin that did not tell it.
func (p *Plugin) PID() int { return p.host.Session().PID() }

// Version returns the negotiated protocol version. Restarts and reloads keep it.
func (p *Plugin) Version() int { return p.host.Latest().Terms().Protocol.Version }

// Capabilities returns what the latest process said about itself.
func (p *Plugin) Capabilities() Capabilities {
	return capabilitiesOf(bridge.PeerOf(p).Latest().Hello())
}

// Invoke makes a unary call. It implements [grpc.ClientConnInterface].
func (p *Plugin) Invoke(ctx context.Context, method string, req, reply any, opts ...grpc.CallOption) error {
	return bridge.PeerOf(p).Invoke(ctx, method, req, reply, opts...)
}

// NewStream starts a streaming call. It implements [grpc.ClientConnInterface].
func (p *Plugin) NewStream(ctx context.Context, desc *grpc.StreamDesc, method string, opts ...grpc.CallOption) (grpc.ClientStream, error) {
	return bridge.PeerOf(p).NewStream(ctx, desc, method, opts...)
}

// Reload switches to the binary at path without failing a call. It starts the new
// process, at the same protocol version, and sends new calls there once it is ready.
// If it does not start, the old one keeps serving and the error is a *[LaunchError].
//
// The old process stops, and its handles end, when its last call has ended. Reload waits
// for that only within ctx and the grace period. The command's options stay, except as
// opts changes them, so a plugin that is pinned with [WithSHA256] needs its new digest.
func (p *Plugin) Reload(ctx context.Context, path string, opts ...CommandOption) error {
	if slices.Contains(opts, nil) {
		return configError(p.host.NameFor(runner.Command{Path: path}), errors.New("an option is nil; leave it out"))
	}
	return p.host.Reload(ctx, host.Program{Path: path, Change: bridge.Change(opts...)})
}

// AttachDetails returns what [WithAttach] needs to reach the current process from a
// later run of the host. It holds a private key, so store it as a secret. The plugin must
// have been launched with [WithOutliveHost], or attached.
func (p *Plugin) AttachDetails() (string, error) {
	details, err := p.host.Session().Details()
	err = cmp.Or(err, p.host.Err())
	if err != nil {
		return "", err
	}
	return details.Encode()
}

// Detach is [Plugin.Close], except that the process goes on running. The plugin
// must have been launched with [WithOutliveHost], or attached.
func (p *Plugin) Detach() error {
	if _, err := p.AttachDetails(); err != nil {
		return err
	}
	return p.close(runner.Detach)
}
