package goplugin

import (
	"cmp"
	"context"
	"time"

	"github.com/goplugin/goplugin/internal/bridge"
	"github.com/goplugin/goplugin/internal/runtime/conn"
	"github.com/goplugin/goplugin/internal/runtime/supervisor"
)

// RestartPolicy says how a crashed plugin comes back. A zero field takes its default.
type RestartPolicy struct {
	// MaxRestarts is the budget: how many restarts, failed ones included, may
	// fall within Window. The next crash is final. The default is 5.
	MaxRestarts int
	// Window is how long a crash counts against the budget. The default is one minute.
	Window time.Duration
	// The delay starts at MinBackoff and doubles with each crash in the window, up
	// to MaxBackoff. Jitter takes off up to half. The defaults are 100 ms and 10 s.
	MinBackoff, MaxBackoff time.Duration
}

// WithRestart starts a plugin again when it crashes, at the same protocol version
// and with the same checks. Clients keep working, and a call made meanwhile waits
// within its context. A call that was in flight gets the *[CrashError], unless it
// is unary and its RPC declares an idempotency_level: then it is replayed, once.
func WithRestart(policy RestartPolicy) LaunchOption {
	return bridge.LaunchOption(func(c *bridge.Launch) {
		if policy.MaxRestarts < 0 || min(policy.Window, policy.MinBackoff, policy.MaxBackoff) < 0 {
			c.Invalid("WithRestart(%+v): want no negative field", policy)
		}
		if policy.MaxBackoff > 0 && policy.MinBackoff > policy.MaxBackoff {
			c.Invalid("WithRestart(%+v): MinBackoff is more than MaxBackoff", policy)
		}
		c.Host.Restart = &supervisor.Policy{
			MaxRestarts: cmp.Or(policy.MaxRestarts, 5),
			Window:      cmp.Or(policy.Window, time.Minute),
			MinBackoff:  cmp.Or(policy.MinBackoff, 100*time.Millisecond),
			MaxBackoff:  cmp.Or(policy.MaxBackoff, max(10*time.Second, policy.MinBackoff)),
		}
	})
}

// WithIdleTimeout stops the process when it has had no call, stream or callback for some time, and no
// handle is live on either side. The next call starts another process, through the same client, and
// the start hooks run again. If that start fails, the call gets its *[LaunchError], and so do the
// calls of the next moments.
//
// It needs no [WithRestart], and an idle stop does not count against a policy. A process
// that the host attached to is never stopped, and [WithOutliveHost] is an error. While the plugin is
// idle, its PID, Version and Capabilities are the latest process's, and a reload starts a process.
func WithIdleTimeout(timeout time.Duration) LaunchOption {
	return bridge.LaunchOption(func(c *bridge.Launch) {
		if timeout <= 0 {
			c.Invalid("WithIdleTimeout(%v): want a positive duration", timeout)
		}
		c.Host.IdleTimeout = timeout
	})
}

// WithDrainTimeout bounds how long a process that has been replaced may go on with its calls. Those
// that are left then fail with [ErrDrained]. By default there is no bound, so that a reload fails no
// call, and a stream whose handler ignores [Draining] keeps the old process running.
func WithDrainTimeout(timeout time.Duration) LaunchOption {
	return bridge.LaunchOption(func(c *bridge.Launch) {
		if timeout <= 0 {
			c.Invalid("WithDrainTimeout(%v): want a positive duration", timeout)
		}
		c.Host.DrainTimeout = timeout
	})
}

// Draining returns a channel that is closed when a plugin's handlers should finish, because a newer
// process has taken over or this one is being stopped. ctx is that of a handler or of a hook. With
// any other, the channel is nil.
//
// If a handler that streams its responses has called Draining, and returns nil once the channel is
// closed, its caller gets [ErrDrained]. Any other handler can return that error itself.
func Draining(ctx context.Context) <-chan struct{} { return conn.Draining(ctx) }

// WithHealthCheck asks for the plugin's health at each interval, and kills it if
// no answer comes within the timeout, which then counts as a crash. There is none
// by default, because a plugin in a debugger, or a busy one with one thread, looks frozen.
func WithHealthCheck(interval, timeout time.Duration) LaunchOption {
	return bridge.LaunchOption(func(c *bridge.Launch) {
		if interval <= 0 || timeout <= 0 {
			c.Invalid("WithHealthCheck(%v, %v): want positive durations", interval, timeout)
		}
		c.Host.HealthInterval, c.Host.HealthTimeout = interval, timeout
	})
}

// WithMaxConcurrentCalls limits the calls that the plugin handles at once. The others queue, within
// their contexts. If a caller gives up, its handler keeps the place until the handler returns, except
// in a foreign plugin, which cannot say when that is.
//
// So that nesting cannot deadlock, a call that the plugin is itself waiting for is exempt, a stream
// gives up its place between messages, and a bidirectional stream needs a place only to open.
func WithMaxConcurrentCalls(limit int) LaunchOption {
	return bridge.LaunchOption(func(c *bridge.Launch) {
		if limit < 1 {
			c.Invalid("WithMaxConcurrentCalls(%d): want at least 1", limit)
		}
		c.Host.MaxCalls = limit
	})
}
