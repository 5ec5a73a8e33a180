package host

import (
	"context"

	"github.com/goplugin/goplugin/internal/runtime/activity"
	"github.com/goplugin/goplugin/internal/runtime/conn"
	"github.com/goplugin/goplugin/internal/runtime/runner"
	"github.com/goplugin/goplugin/internal/runtime/supervisor"
)

// Manager is the part that a set of plugins plays in the life of one. A plugin
// that has a manager never closes by itself, so that its clients stay valid.
type Manager interface {
	// Launched is called when the first process has started.
	Launched(*Plugin)
	// Entered is told of each new status, in order. It must not block.
	Entered(*Status)
	// Reserve waits, within ctx, until an idle plugin may start. Its error goes to the call that needs the process.
	Reserve(ctx context.Context) (release func(), err error)
	// Detention returns nil if a call may go ahead. Otherwise the plugin is to fall idle, and the
	// call waits until the channel is closed.
	Detention(ctx context.Context) <-chan struct{}
	// Choose calls start with each program that a restart or a wake may run, until one starts.
	Choose(ctx context.Context, start func(context.Context, Program) error) error
}

// Program is a file for a process to run.
type Program struct {
	Path string
	// Config, if it is set, replaces that of the process before. What belongs to the plugin's clients
	// stays as it was at the launch: Endpoint, MaxCalls, Manager and Observe.
	Config *Config
	// Change is otherwise applied to the command of the process before.
	Change func(*runner.Command)
	// Serving, if it is set, is called when the process becomes the one that takes calls. It must not block.
	Serving func()
}

// Status is the supervisor's state at one moment.
type Status = supervisor.Status[*Session]

// Supervisor returns the plugin's supervisor.
func (p *Plugin) Supervisor() *supervisor.Supervisor[*Session] { return p.supervisor }

// Activity returns what is using the plugin.
func (p *Plugin) Activity() *activity.Activity { return p.endpoint.Activity() }

// restart starts a process after a crash, or for a call to an idle plugin.
func (p *Plugin) restart(ctx context.Context, previous *Session) (next *Session, err error) {
	if p.config.Manager == nil {
		return p.start(ctx, p.successor(previous, previous.config, previous.found.Command))
	}
	err = p.config.Manager.Choose(ctx, func(ctx context.Context, program Program) (err error) {
		next, err = p.startProgram(ctx, previous, program)
		return err
	})
	return next, err
}

func (p *Plugin) detention(ctx context.Context) <-chan struct{} {
	if p.config.Manager == nil {
		return nil
	}
	return p.config.Manager.Detention(ctx)
}

var _ conn.Waker = (*Plugin)(nil)

// Wake implements [conn.Waker]. An idle plugin starts once its manager has room for it.
func (p *Plugin) Wake(ctx context.Context) error {
	if over := p.detention(ctx); over != nil {
		defer p.Activity().StepAside()()
		select {
		case <-over:
		case <-ctx.Done():
		}
		return nil
	}
	if status := p.supervisor.Status(); status.State != supervisor.Idle || status.Failure != nil {
		return nil
	}
	if p.config.Manager != nil {
		release, err := p.config.Manager.Reserve(ctx)
		if err != nil {
			return err
		}
		defer release()
	}
	p.supervisor.Wake()
	return nil
}

func (s *Session) rules() supervisor.Rules {
	return supervisor.Rules{
		Grace: s.config.Grace, DrainTimeout: s.config.DrainTimeout,
		Policy: s.config.Restart, IdleTimeout: s.config.IdleTimeout,
	}
}
