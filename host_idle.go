package goplugin

import (
	"time"

	"github.com/goplugin/goplugin/internal/runtime/host"
	"github.com/goplugin/goplugin/internal/runtime/runner"
)

// WithIdleTimeout stops the process when it has had no call, stream, callback or open handle for
// some time. The next call starts another, through the same client, and the start hooks run again.
// If that start fails, the call gets its *[LaunchError], and so do the calls of the next moments.
//
// It needs no [WithRestart], and an idle stop does not count against a policy. A process
// that the host attached to is never stopped, and [WithOutliveHost] is an error.
func WithIdleTimeout(timeout time.Duration) LaunchOption {
	return launchOption(func(c *launchConfig) {
		if timeout <= 0 {
			c.invalid("WithIdleTimeout(%v): want a positive duration", timeout)
		}
		c.host.IdleTimeout = timeout
	})
}

func init() {
	host.ManagerOption = func(manager host.Manager) any {
		return launchOption(func(c *launchConfig) { c.host.Manager = manager })
	}
	host.ChangeOf = func(option any) func(*runner.Command) { return changeOf(option.(CommandOption)) }
}

// changeOf returns what options do to the command that a process inherits from the one before.
func changeOf(opts ...CommandOption) func(*runner.Command) {
	return func(previous *runner.Command) {
		next := command{Command: *previous}
		for _, opt := range opts {
			opt.applyCommand(&next)
		}
		*previous = next.Command
	}
}
