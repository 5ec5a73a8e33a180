// Package host is the host's side of one plugin. It starts each process through a
// runner, connects to it, watches it, and gives it to the plugin's supervisor.
package host

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/goplugin/goplugin/internal/runtime/conn"
	"github.com/goplugin/goplugin/internal/runtime/dialect"
	"github.com/goplugin/goplugin/internal/runtime/fault"
	"github.com/goplugin/goplugin/internal/runtime/handle"
	"github.com/goplugin/goplugin/internal/runtime/logs"
	"github.com/goplugin/goplugin/internal/runtime/runner"
	"github.com/goplugin/goplugin/internal/runtime/supervisor"
	"github.com/goplugin/goplugin/internal/runtime/wait"
)

// Config is a launch's options, checked and with their defaults filled in.
type Config struct {
	Endpoint conn.Config
	// Name is empty if each process is to be named after its file.
	Name    string
	Command runner.Command
	// First supplies the first process, and Later those of restarts and reloads.
	First, Later runner.Runner
	// Accepted is never empty, and is all of one family.
	Accepted   []Accepted
	Services   *conn.Services
	StartHooks []func(context.Context, *conn.Peer) error
	Output     *logs.Destination
	// NetRPC is nil unless the host has stubs for plugins that serve net/rpc.
	NetRPC ConnectNetRPC

	Plaintext, Outlive, StrictSchema bool
	SocketGroup                      string

	StartTimeout, Grace, ExitWait time.Duration
	// DrainTimeout is 0 if the calls of a replaced process have no bound.
	DrainTimeout time.Duration
	// HealthInterval is 0 for no health checks.
	HealthInterval, HealthTimeout time.Duration
	// Restart is nil if a crash is final.
	Restart *supervisor.Policy
	// IdleTimeout is 0 if an unused process keeps running.
	IdleTimeout time.Duration
	// Manager is nil unless the plugin belongs to a set.
	Manager Manager
	// SharedHandles, unless it is nil, is the table of a [conn.Group], whose owner ends what is left in it.
	SharedHandles *handle.Table
	// MaxCalls is 0 for no limit.
	MaxCalls int
	// Observe must not block.
	Observe func(Event)
}

// Accepted is a version that the host offers, with the service that it has a client for.
type Accepted struct {
	Protocol dialect.Protocol
	// Service is empty if the host named only the protocol.
	Service string
	Methods []string
	// Silent names the methods with no error result that the client can come to call.
	Silent []string
	// Required means that the launch is for nothing unless the plugin serves a required service.
	Required bool
}

// Event is a step in a plugin's life.
type Event = supervisor.Event[*Session]

// Plugin is one plugin, across its restarts and reloads. It is the [conn.Route] to the process that takes calls.
type Plugin struct {
	config   Config
	endpoint *conn.Endpoint
	// handles stays empty if the plugin has [Config.SharedHandles].
	handles    *handle.Table
	supervisor *supervisor.Supervisor[*Session]
	peer       *conn.Peer
	live       census
	// finish runs once the plugin has been closed, and its error is that of lost output.
	finish func() error
	// netRPC says whether the first process served net/rpc.
	netRPC atomic.Pointer[bool]
	// dismissed is set when the host begins to close the plugin.
	dismissed atomic.Bool
}

// Launch starts the plugin's first process.
func Launch(ctx context.Context, config Config) (*Plugin, error) {
	p := &Plugin{handles: handle.NewTable()}
	config.Endpoint.Handles = cmp.Or(config.SharedHandles, p.handles)
	config.Endpoint.Errors.Discreet = true
	p.config = config
	p.finish = sync.OnceValue(p.release)
	p.endpoint = conn.NewEndpoint(config.Endpoint, config.nameFor(config.Command))
	var offered dialect.Family
	for _, a := range config.Accepted {
		if !offered.Has(a.Protocol.Version) {
			offered = append(offered, a.Protocol)
		}
	}
	go p.prepareSchemas()
	first, err := p.start(ctx, plan{config: &p.config, runner: config.First, command: config.Command, offered: offered})
	if err != nil {
		p.awaitHandlers()
		config.Output.Flush(failedLaunchLogs)
		return nil, err
	}
	supervision := supervisor.Config[*Session]{
		Rules: (*Session).rules, Observe: p.observe, Restart: p.restart,
		GaveUp: func(last *Session, failure error) error {
			return fault.New(codes.Unavailable, "%s: gave up after %d restarts: %w", last.side, last.config.Restart.MaxRestarts, failure)
		},
	}
	if config.Manager != nil {
		supervision.Persistent, supervision.Entered = true, config.Manager.Entered
	}
	p.supervisor = supervisor.New(supervision, first)
	p.peer = p.endpoint.NewPeer(p, conn.NewLimit(config.MaxCalls, p.supervisor.Closing()))
	if config.Manager != nil {
		config.Manager.Launched(p)
	}
	return p, nil
}

// NameFor returns the plugin's name while it runs a command.
func (p *Plugin) NameFor(command runner.Command) string { return p.config.nameFor(command) }

func (c *Config) nameFor(command runner.Command) string {
	return cmp.Or(c.Name, runner.NameOf(command.Path))
}

// observe logs what no caller might hear of, and passes each event on.
func (p *Plugin) observe(event Event) {
	s := event.Process
	switch event.Kind {
	case supervisor.EventStarted:
		if s.serving != nil {
			s.serving()
		}
	case supervisor.EventCrashed, supervisor.EventRetired:
		if s.Crash() == nil && event.Err != nil {
			message := "plugin did not stop cleanly"
			if event.Reason == supervisor.Replaced {
				message = "replaced " + message
			}
			s.output.Log(slog.LevelWarn, message, "error", event.Err)
		}
		// With no restart policy, callers receive the crash. With a policy no caller may see it, so it is logged.
		if s.Crash() != nil && s.config.Restart != nil {
			s.output.Log(slog.LevelWarn, "plugin crashed", "error", s.Crash())
		}
		// Handles that were shared but never sent were meant for the process that crashed, so they end too.
		// A process that said that it was stopping had been sent no more calls, so such handles wait for the next.
		if event.Kind == supervisor.EventCrashed && !wait.Closed(s.Leaving()) {
			p.handles.EndUnsent()
		}
	case supervisor.EventRestartFailed:
		s.output.Log(slog.LevelError, "plugin did not restart", "error", event.Err)
	case supervisor.EventClosed:
		p.handles.EndAll()
	}
	p.config.Observe(event)
}

// Peer returns the peer whose calls go to whichever process takes them.
func (p *Plugin) Peer() *conn.Peer { return p.peer }

// Session returns the latest process.
func (p *Plugin) Session() *Session { return p.supervisor.Status().Process }

// State returns the supervisor's state.
func (p *Plugin) State() supervisor.State { return p.supervisor.Status().State }

// Done is closed when the plugin has stopped for good.
func (p *Plugin) Done() <-chan struct{} { return p.supervisor.Done() }

// Reload replaces the process with one that runs another program.
// It waits for the old process to end, but only within ctx and the grace period.
func (p *Plugin) Reload(ctx context.Context, program Program) error {
	old, err := p.supervisor.Reload(ctx, func(ctx context.Context, previous *Session) (*Session, error) {
		return p.startProgram(ctx, previous, program)
	})
	if err != nil && err == ctx.Err() { //nolint:errorlint // Only a reload that never had its turn gives the context's own error.
		return p.configError(program, err)
	} else if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, old.config.Grace)
	defer cancel()
	select {
	case <-old.Ended():
	case <-ctx.Done():
	}
	return nil
}

func (p *Plugin) startProgram(ctx context.Context, previous *Session, program Program) (*Session, error) {
	config, command := previous.config, previous.found.Command
	if program.Config != nil {
		config, command = program.Config, program.Config.Command
	} else {
		command.Path = program.Path
		program.Change(&command)
	}
	if err := command.Validate(); err != nil {
		return nil, p.configError(program, err)
	}
	next, err := p.start(ctx, p.successor(previous, config, command))
	if err == nil {
		next.serving = program.Serving
	}
	return next, err
}

func (p *Plugin) configError(program Program, err error) error {
	return p.launchError(p.NameFor(runner.Command{Path: program.Path}), fault.Failed(fault.PhaseConfigure, err))
}

// Close stops the plugin. The intent says what becomes of its latest process.
func (p *Plugin) Close(intent runner.Intent) error {
	p.dismissNetRPC()
	err := p.supervisor.Close(fault.Closed(p.Session().side), func(last *Session) error { return last.end(intent) })
	lost := p.finish()
	if lost == nil {
		return err
	}
	return errors.Join(err, fmt.Errorf("%s: %w", p.Session().side, lost))
}

// release returns an error if some of the plugin's output was lost.
func (p *Plugin) release() error {
	p.awaitHandlers()
	return p.config.Output.Close()
}

// awaitHandlers waits, within bounds, for the host's own code that the plugin has set running.
func (p *Plugin) awaitHandlers() {
	wait.For(p.endpoint.Drain(), p.config.Grace)
	p.handles.Await()
}

// Latest implements [conn.Route].
func (p *Plugin) Latest() *conn.Link { return p.Session().link }

// Err implements [conn.Route].
func (p *Plugin) Err() error { return p.supervisor.Status().Err }

// Enter implements [conn.Route].
func (p *Plugin) Enter(ctx context.Context) (*conn.Link, <-chan struct{}, error) {
	// A nested call belongs to the process that waits for it, even while that process starts or drains.
	if outer := p.endpoint.NestedIn(ctx); outer != nil {
		if outer.Admit(true) {
			return outer, nil, nil
		}
		// The next process starts only after this one's exit, which may be waiting for this very call.
		if outer == p.Latest() && outer.Err() == nil && wait.Closed(outer.Leaving()) {
			return outer.Enter(ctx)
		}
		if status := p.supervisor.Status(); status.Resting && outer == status.Process.link && p.Activity().Serving() {
			return nil, nil, fault.New(codes.Unavailable, "%s is stopping", status.Process.side)
		}
	}
	if over := p.detention(ctx); over != nil {
		return nil, over, nil
	}
	session, retry, err := p.supervisor.Admit()
	switch {
	case session != nil:
		return session.link, nil, nil
	case err != nil && p.Err() == nil:
		return nil, nil, fault.New(codes.Unavailable, "%w", err) // The plugin is idle, and a later call may start it.
	case err != nil:
		p.awaitDone(ctx)
	}
	return nil, retry, err
}

// AwaitSuccessor implements [conn.Route].
func (p *Plugin) AwaitSuccessor(ctx context.Context, ended *conn.Link) bool {
	for ctx.Err() == nil {
		status := p.supervisor.Status()
		if status.Process.link != ended || status.State != supervisor.Ready && status.State != supervisor.Stopping {
			break
		}
		select {
		case <-status.Changed:
		case <-ctx.Done():
		}
	}
	p.awaitDone(ctx)
	return p.config.Restart != nil
}

// awaitDone makes sure that a caller who gets the final crash also finds Done closed. Close, in contrast, fails calls at once.
func (p *Plugin) awaitDone(ctx context.Context) {
	if err := p.Err(); err != nil && !errors.Is(err, fault.ErrClosed) {
		select {
		case <-p.Done():
		case <-ctx.Done():
		}
	}
}
