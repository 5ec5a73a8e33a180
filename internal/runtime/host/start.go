package host

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/goplugin/goplugin/internal/plaintext"
	"github.com/goplugin/goplugin/internal/runtime/conn"
	"github.com/goplugin/goplugin/internal/runtime/dialect"
	"github.com/goplugin/goplugin/internal/runtime/fault"
	"github.com/goplugin/goplugin/internal/runtime/logs"
	"github.com/goplugin/goplugin/internal/runtime/runner"
	"github.com/goplugin/goplugin/internal/runtime/wait"
	"github.com/goplugin/goplugin/internal/runtime/wire"
)

// plan says which process to start.
type plan struct {
	config  *Config
	runner  runner.Runner
	command runner.Command
	offered dialect.Family
	// needed lists the services that a replacement process must serve, because clients already use them.
	needed []Accepted
}

// successor plans a process with the version and the services that the host's clients were made for.
func (p *Plugin) successor(previous *Session, config *Config, command runner.Command) plan {
	next := plan{config: config, runner: config.Later, command: command, offered: dialect.Family{previous.found.Protocol}}
	for _, a := range p.config.Accepted {
		if a.Service != "" && previous.link.Check(a.Protocol, a.Service) == nil {
			next.needed = append(next.needed, a)
		}
	}
	return next
}

// start takes a process through every phase of a launch. On failure nothing of the process is left.
func (p *Plugin) start(parent context.Context, plan plan) (*Session, error) {
	timeout := fmt.Errorf("gave up after %v (%w): %w", plan.config.StartTimeout, runner.ErrStartTimeout, context.DeadlineExceeded)
	ctx, cancel := wait.WithTimeout(parent, plan.config.StartTimeout, timeout)
	defer cancel()
	deadline, name := time.Now().Add(plan.config.StartTimeout), plan.config.nameFor(plan.command)
	output := p.config.Output.OutputTo(plan.config.Output, name)

	s, failure := p.prepare(plan, name, output)
	if failure == nil {
		p.live.set(s, false)
		failure = s.connect(ctx)
		if failure != nil {
			s.process.Kill()
			s.release()
		}
	}
	if failure == nil {
		p.live.set(s, true)
		go s.watch()
		// Hooks get a context with a real deadline, because they and their calls read ctx.Deadline.
		// If that deadline has already passed, the host was suspended, and the time does not count.
		if ctx.Err() == nil && time.Now().After(deadline) {
			deadline = time.Now().Add(plan.config.StartTimeout)
		}
		ctx, cancel := context.WithDeadlineCause(parent, deadline, timeout)
		defer cancel()
		failure = s.runHooks(ctx, plan.needed)
	}
	if failure == nil {
		return s, nil
	}
	output.Flush(lastLogs)
	if s == nil || s.crash == nil { // A crash quotes the output itself.
		failure.Output = strings.TrimSpace(failure.Output + "\n" + output.LastWords())
	}
	return nil, p.launchError(name, failure)
}

func (p *Plugin) launchError(name string, failure *fault.LaunchError) error {
	failure.Plugin = name
	return failure
}

// prepare makes the host ready to be called, which some plugins do before their handshake.
func (p *Plugin) prepare(plan plan, name string, output *logs.Output) (*Session, *fault.LaunchError) {
	c := plan.config
	transport := p.endpoint.Transport()
	process, failure := plan.runner.Prepare(runner.Request{
		Name: name, Command: plan.command, Offered: plan.offered, Plaintext: c.Plaintext, MaxMessage: transport.MaxMessage,
		Outlive: c.Outlive, SocketGroup: c.SocketGroup, ExitWait: c.ExitWait, Output: output,
		NetRPC: c.NetRPC != nil,
	})
	if failure != nil {
		return nil, failure
	}
	listener, err := process.Place().Listen()
	if err != nil {
		process.Release()
		return nil, fault.Failed(fault.PhaseExec, fmt.Errorf("the host cannot listen for the plugin's calls: %w", err))
	}
	s := &Session{
		plugin: p, config: c,
		side: fault.Side{Plugin: name}, process: process, output: output, address: wire.AddressOf(listener.Addr()),
		stops: make(chan runner.Intent), condemned: make(chan string, 1), ended: make(chan struct{}),
		compared: make(chan struct{}),
	}
	transport.TLS, transport.Dial = process.TLS(), process.Dial
	transport.Overrun = func() {
		s.condemn("the host gave up on it: " + transport.Budget.Exceeded("the data that it sent").Error())
	}
	params := conn.LinkParams{Other: s.side, Traits: plan.offered[0].Dialect().Traits(), Transport: transport, Gone: s.ended}
	if !params.Traits.HostListens { // Otherwise a foreign plugin may call before its handshake.
		params.Compared = s.compared
	}
	s.link = p.endpoint.NewLink(params)
	s.link.Settle(conn.Terms{Protocol: plan.offered[0], Place: process.Place(), HostAddress: s.address.GetAddress()})
	s.stopCallbacks = s.serveCallbacks(listener)
	return s, nil
}

// connect starts the process and makes the first round trip, which also tells goplugin's plugins from foreign ones.
func (s *Session) connect(ctx context.Context) (failure *fault.LaunchError) {
	s.found, failure = s.process.Start(ctx, s.address.GetAddress())
	if failure != nil {
		return failure
	}
	s.link.Settle(conn.Terms{Protocol: s.found.Protocol, Place: s.process.Place(), HostAddress: s.address.GetAddress(), PID: s.found.PID})
	if err := s.plugin.keepProtocol(s.found.NetRPC); err != nil {
		return fault.Failed(fault.PhaseHandshake, err)
	}
	if s.found.NetRPC {
		return s.connectNetRPC(ctx)
	}
	if err := s.link.Dial(s.found.Network, s.found.Address); err != nil {
		return fault.Failed(fault.PhaseConnect, err)
	}
	greeting := s.plugin.endpoint.Greeting(s.config.Services)
	greeting.Address, greeting.ExitWait = s.address, int64(s.config.ExitWait)
	switch hello, err := dialect.Greet(ctx, s.connection().Plugin, greeting); {
	case hello != nil:
		s.link.Introduce(hello)
	case err == nil:
		s.adoptForeign()
	case ctx.Err() != nil:
		return fault.Failed(fault.PhaseConnect, runner.Interrupted(ctx, "it did not answer the first call"))
	case status.Code(err) == codes.FailedPrecondition:
		return fault.Failed(fault.PhaseStart, errors.New(plaintext.Line(status.Convert(err).Message())))
	default:
		return s.process.Unreachable(err)
	}
	return nil
}

// runHooks runs the plugin's start hooks and then the host's. On failure, it ends the session.
func (s *Session) runHooks(ctx context.Context, needed []Accepted) *fault.LaunchError {
	nested, endNesting := s.link.Nest(ctx)
	defer endNesting()
	hookCtx, cancel := context.WithCancel(nested)
	defer cancel()
	go func() {
		select {
		case <-s.ended:
			cancel()
		case <-hookCtx.Done():
		}
	}()
	err := wait.Call(hookCtx, func(ctx context.Context) error { return s.callHooks(ctx, needed) })
	switch {
	case wait.Closed(s.ended):
		failure := fault.Failed(fault.PhaseStart, s.Crash())
		failure.ExitCode, failure.Signal = s.crash.ExitCode, s.crash.Signal
		return failure
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return fault.Failed(fault.PhaseStart, errors.Join(runner.Interrupted(ctx, "a start hook did not finish"), err, s.end(atOnce)))
	case errors.Is(err, wait.ErrGoexit):
		err = fmt.Errorf("the host's start hook failed: %w", err)
	}
	return fault.Failed(fault.PhaseStart, errors.Join(err, s.end(runner.Undo)))
}

func (s *Session) callHooks(ctx context.Context, needed []Accepted) error {
	for _, a := range needed {
		if err := s.link.Check(a.Protocol, a.Service); err != nil {
			return err
		}
	}
	if err := s.checkServices(); err != nil {
		return err
	}
	if err := s.compareSchemas(ctx); err != nil {
		return err
	}
	// These calls reach the application's handlers, whose errors the host may want to inspect.
	connection := s.connection()
	connection.Plugin.Call = func(ctx context.Context, method string, req, reply proto.Message) error {
		return s.link.Decode(s.link.Control(ctx, method, req, reply), method)
	}
	if err := s.process.Connected(ctx, connection); err != nil {
		return err
	}
	if s.link.Hello().GetNeedsStart() {
		if err := s.link.Peer().InvokeOwn(ctx, wire.MethodStart, new(emptypb.Empty), new(emptypb.Empty)); err != nil {
			return fmt.Errorf("its start hook failed: %w", err)
		}
	}
	for _, hook := range s.config.StartHooks {
		if err := hook(ctx, s.link.Peer()); err != nil {
			return fmt.Errorf("the host's start hook failed: %w", err)
		}
	}
	return nil
}

// checkServices comes before any hook, since a hook may hand secrets to what it takes for the right
// plugin. Where nothing is required and no hook runs, the host may find out for itself.
func (s *Session) checkServices() error {
	config := s.config
	wanted := slices.DeleteFunc(slices.Clone(config.Accepted), func(a Accepted) bool { return !a.Required })
	if len(wanted) == 0 && len(config.StartHooks) == 0 {
		return nil
	}
	if len(wanted) == 0 {
		wanted = config.Accepted
	}
	var versions []int
	var missing error
	for _, a := range wanted {
		versions = append(versions, a.Protocol.Version)
		if a.Protocol.Version != s.found.Protocol.Version {
			continue
		}
		if a.Service == "" {
			return nil
		}
		missing = s.link.Check(a.Protocol, a.Service)
		if missing == nil {
			return nil
		}
	}
	return cmp.Or(missing, s.link.VersionError(versions...))
}
