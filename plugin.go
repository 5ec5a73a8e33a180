package goplugin

import (
	"cmp"
	"context"
	"errors"
	"sync"

	"google.golang.org/grpc"
)

// Plugin is a host's hold on a running plugin, across its restarts and reloads.
// It is a gRPC connection, so any generated client works on it. It is safe for concurrent use.
type Plugin struct {
	conn     *peer
	launcher *launcher
	events   events
	// closing ends when the plugin begins to stop, and its cause becomes Err.
	closing context.Context
	stop    context.CancelCauseFunc
	done    chan struct{}
	// reloading is held by the one Reload that is starting a process, which it then sends on replace.
	reloading chan struct{}
	replace   chan *instance
	retiring  sync.WaitGroup
	// closeErr is written before done is closed.
	closeErr error

	mu      sync.Mutex
	current *instance
	// changed is closed when current does.
	changed   chan struct{}
	detaching bool
}

// Launch starts the plugin at path, and returns once it has answered an
// authenticated call. As in a shell, a path with no separator is looked up in PATH.
// ctx bounds the start only. The error is always a *[LaunchError].
//
// It needs an [Accept] option. Generated code has a Launch function for each service that supplies one.
func Launch(ctx context.Context, path string, opts ...LaunchOption) (*Plugin, error) {
	config, err := newLaunchConfig(opts)
	if err != nil {
		return nil, configError(path, err)
	}
	config.path = path
	launcher, err := newLauncher(ctx, config)
	if err != nil {
		return nil, configError(path, err)
	}
	first, err := launcher.first(ctx)
	if err != nil {
		return nil, err
	}
	p := &Plugin{
		launcher: launcher, events: events{handlers: config.eventHandlers},
		done: make(chan struct{}), reloading: make(chan struct{}, 1), replace: make(chan *instance),
		current: first, changed: make(chan struct{}),
	}
	p.closing, p.stop = context.WithCancelCause(context.Background())
	p.conn = &peer{endpoint: launcher.endpoint, route: pluginRoute{p}, restarts: config.restart != nil}
	if config.maxCalls > 0 {
		p.conn.limit = &limiter{places: make(chan struct{}, config.maxCalls), closing: p.closing.Done()}
	}
	p.emit(EventStarted, first, nil)
	go p.supervise(first)
	return p, nil
}

// Close stops the plugin. New calls fail with [ErrClosed] at once, and calls in
// flight after the grace period. The plugin is then asked to exit, and killed, with
// its descendants, if it does not. When Close returns, nothing of it is left.
//
// It returns an error if the plugin had to be killed or exited with a failure, but
// not for an earlier crash: see [Plugin.Err]. Concurrent and repeated calls share one result.
func (p *Plugin) Close() error {
	p.stop(closedError(p.instance().other))
	<-p.done
	p.events.flush()
	return p.closeErr
}

// Done is closed when the plugin has stopped for good: it was closed, it crashed
// with no restart policy, or it has spent its budget.
func (p *Plugin) Done() <-chan struct{} { return p.done }

// Err returns nil until Done is closed. Then it says why: it is [ErrClosed], or
// has the last *[CrashError] or *[LaunchError].
func (p *Plugin) Err() error {
	if !isClosed(p.done) {
		return nil
	}
	return context.Cause(p.closing)
}

// PID returns the id of the latest process, or 0 for an attached plugin that did not tell it.
func (p *Plugin) PID() int { return p.instance().pid }

// Version returns the negotiated protocol version. Restarts and reloads keep it.
func (p *Plugin) Version() int { return p.instance().protocol.Version }

// Capabilities returns what the latest process said about itself.
func (p *Plugin) Capabilities() Capabilities { return p.conn.Capabilities() }

// Invoke makes a unary call. It implements [grpc.ClientConnInterface].
func (p *Plugin) Invoke(ctx context.Context, method string, req, reply any, opts ...grpc.CallOption) error {
	return p.conn.Invoke(ctx, method, req, reply, opts...)
}

// NewStream starts a streaming call. It implements [grpc.ClientConnInterface].
func (p *Plugin) NewStream(ctx context.Context, desc *grpc.StreamDesc, method string, opts ...grpc.CallOption) (grpc.ClientStream, error) {
	return p.conn.NewStream(ctx, desc, method, opts...)
}

// Reload switches to the binary at path without failing a call. It starts the new
// process, at the same protocol version, and sends new calls there once it is ready.
// If it does not start, the old one keeps serving and the error is a *[LaunchError].
//
// The old process stops, and the handles that it shared end, when its last call has ended; Reload waits for that only
// within ctx and the grace period. The command's options stay, except as opts changes
// them, so a plugin that is pinned with [WithSHA256] needs its new digest.
func (p *Plugin) Reload(ctx context.Context, path string, opts ...CommandOption) error {
	old, err := p.startReplacement(ctx, path, opts)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, p.launcher.grace)
	defer cancel()
	select {
	case <-old.settled:
	case <-ctx.Done():
	}
	return nil
}

func (p *Plugin) startReplacement(ctx context.Context, path string, opts []CommandOption) (old *instance, err error) {
	select {
	case p.reloading <- struct{}{}:
		defer func() { <-p.reloading }()
	case <-p.closing.Done():
		return nil, context.Cause(p.closing)
	case <-ctx.Done():
		return nil, configError(path, ctx.Err())
	}
	old = p.instance()
	cmd := old.command
	cmd.path = path
	for _, opt := range opts {
		opt.applyCommand(&cmd)
	}
	if err := cmd.validate(); err != nil {
		return nil, configError(path, err)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(p.closing, cancel)()
	next, err := p.launcher.again(ctx, cmd, old)
	if err != nil {
		return nil, cmp.Or(context.Cause(p.closing), err)
	}
	select {
	case p.replace <- next:
		<-next.installed
		return old, nil
	case <-ctx.Done():
		err := errors.Join(cmp.Or(context.Cause(p.closing), configError(path, ctx.Err())), next.stop(false))
		close(next.settled)
		return nil, err
	}
}

func (p *Plugin) connection() *peer { return p.conn }

func (p *Plugin) instance() *instance {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.current
}

// pluginRoute leads to the current process, waiting for one if need be.
type pluginRoute struct{ *Plugin }

func (r pluginRoute) latest() *link { return r.instance().link }
func (r pluginRoute) err() error    { return context.Cause(r.closing) }

func (r pluginRoute) enter(ctx context.Context) (*link, error) {
	// A nested call belongs to the process that made the outer one, even while that starts or drains.
	if caller := callerOf(ctx); caller != nil && caller.endpoint == r.conn.endpoint && caller.admit(true) {
		return caller, nil
	}
	for {
		if err := r.err(); err != nil {
			if !errors.Is(err, ErrClosed) { // A caller that has the final error finds Done closed.
				select {
				case <-r.done:
				case <-ctx.Done():
				}
			}
			return nil, err
		}
		r.mu.Lock()
		l, changed := r.current.link, r.changed
		r.mu.Unlock()
		// A process whose connection is lost would only turn a call that could wait into a casualty.
		if l.lost.Err() == nil && l.admit(false) {
			return l, nil
		}
		select {
		case <-changed:
		case <-r.closing.Done():
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}
