package goplugin

import (
	"context"
	"io"
	"log/slog"
	"runtime"
	"time"

	"github.com/goplugin/goplugin/internal/runtime/conn"
	"github.com/goplugin/goplugin/internal/runtime/logs"
	"github.com/goplugin/goplugin/internal/runtime/transport"
)

type launchOption func(*launchConfig)

func (o launchOption) applyLaunch(c *launchConfig) { o(c) }

// WithLaunchOptions bundles options into one, as for a package that launches its plugins in one way.
func WithLaunchOptions(opts ...LaunchOption) LaunchOption {
	return launchOption(func(c *launchConfig) {
		for _, opt := range opts {
			if c.given(opt) {
				opt.applyLaunch(c)
			}
		}
	})
}

// Accept offers the plugin these versions of one family. It picks the highest that it has.
func Accept(specs ...Acceptable) LaunchOption {
	return launchOption(func(c *launchConfig) {
		for _, spec := range specs {
			c.host.Accepted = append(c.host.Accepted, spec.accepted())
		}
	})
}

// WithHostServices serves services that the plugin can call through [Host].
func WithHostServices(bindings ...Binding) LaunchOption {
	return launchOption(func(c *launchConfig) { c.hostServices = append(c.hostServices, bindings...) })
}

// WithLogger sets where the plugin's output goes. The default is [slog.Default].
func WithLogger(logger *slog.Logger) LaunchOption {
	return launchOption(func(c *launchConfig) { c.host.Output.Logger = logger })
}

// WithOutput gives the writers the bytes that the plugin prints, other than its
// handshake, in place of log records. A nil writer leaves that stream to the logger.
// The writers get one write at a time, and their errors are ignored. A slow writer
// slows the plugin, and one that blocks for over a second can lose output, which is logged.
func WithOutput(stdout, stderr io.Writer) LaunchOption {
	return launchOption(func(c *launchConfig) { c.host.Output.Stdout, c.host.Output.Stderr = stdout, stderr })
}

// WithName sets the plugin's name in logs, errors and events, and keeps it across
// reloads. By default each process has the name of its file.
func WithName(name string) LaunchOption {
	return launchOption(func(c *launchConfig) {
		if name == "" || name != logs.Printable(name, "") {
			c.invalid("WithName(%q): want a name that is not empty and has no control characters", name)
			return
		}
		c.host.Name = name
	})
}

// WithSocketGroup lets a group, given by name or number, use the sockets. It is for a wrapper
// that changes the user itself, such as sudo. The users of both sides must be root or in the group.
// On Windows the option is an error.
func WithSocketGroup(group string) LaunchOption {
	return launchOption(func(c *launchConfig) {
		if group == "" {
			c.invalid(`WithSocketGroup(""): want a group's name or number`)
		} else if runtime.GOOS == "windows" {
			c.invalid("WithSocketGroup(%q): Windows has no Unix groups; to run the plugin as another user, set SysProcAttr.Token in WithCommand", group)
		} else if _, err := transport.LookUpGroup(group); err != nil {
			c.invalid("WithSocketGroup(%q): %w", group, err)
		}
		c.host.SocketGroup = group
	})
}

// WithMemoryBudget bounds what the plugin can make its host hold unasked: its calls to
// the host, with their messages and unread replies, and what any one reply decodes to.
// Past the budget such calls are refused with ResourceExhausted, or the plugin is ended.
// The default is 1 GiB, or four times [WithMaxMessageSize] if that is more. The least is 1 MiB.
func WithMemoryBudget(bytes int64) LaunchOption {
	return launchOption(func(c *launchConfig) {
		if bytes < minMemoryBudget {
			c.invalid("WithMemoryBudget(%d): want at least 1 MiB", bytes)
		}
		c.memoryBudget = bytes
	})
}

// WithStartTimeout bounds each start, restart and reload, hooks included. The default is one minute.
func WithStartTimeout(timeout time.Duration) LaunchOption {
	return launchOption(func(c *launchConfig) {
		if timeout <= 0 {
			c.invalid("WithStartTimeout(%v): want a positive duration", timeout)
		}
		c.host.StartTimeout = timeout
	})
}

// WithInsecurePlaintext turns mutual TLS off, for a plugin that cannot speak it.
// Any process that can reach the plugin's socket can then call it. If either side
// listens on TCP, as is usual on Windows, that is every local process, and the host logs a warning.
func WithInsecurePlaintext() LaunchOption {
	return launchOption(func(c *launchConfig) { c.host.Plaintext = true })
}

// WithStartHook runs hook on each new process, after a launch, a restart, a reload or an
// idle stop, before any other call reaches it. An error fails that start. Use it to
// replay set-up, through a client dispensed from peer or any client given ctx.
func WithStartHook(hook func(ctx context.Context, peer Peer) error) LaunchOption {
	return launchOption(func(c *launchConfig) {
		c.host.StartHooks = append(c.host.StartHooks, func(ctx context.Context, p *conn.Peer) error { return hook(ctx, peer{p}) })
	})
}

// WithHealthCheck asks for the plugin's health at each interval, and kills it if
// no answer comes within the timeout, which then counts as a crash. There is none
// by default, because a plugin in a debugger, or a busy one with one thread, looks frozen.
func WithHealthCheck(interval, timeout time.Duration) LaunchOption {
	return launchOption(func(c *launchConfig) {
		if interval <= 0 || timeout <= 0 {
			c.invalid("WithHealthCheck(%v, %v): want positive durations", interval, timeout)
		}
		c.host.HealthInterval, c.host.HealthTimeout = interval, timeout
	})
}

// WithMaxConcurrentCalls limits the calls that wait on the plugin at once. The
// others queue, within their contexts. So that nesting cannot deadlock, a call that
// the plugin is itself waiting for is exempt, a stream gives up its place between
// messages, and a bidirectional stream needs a place only to open.
func WithMaxConcurrentCalls(limit int) LaunchOption {
	return launchOption(func(c *launchConfig) {
		if limit < 1 {
			c.invalid("WithMaxConcurrentCalls(%d): want at least 1", limit)
		}
		c.host.MaxCalls = limit
	})
}
