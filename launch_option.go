package goplugin

import (
	"context"
	"io"
	"log/slog"
	"runtime"
	"strings"
	"time"

	"github.com/goplugin/goplugin/internal/bridge"
	"github.com/goplugin/goplugin/internal/plaintext"
	"github.com/goplugin/goplugin/internal/runtime/conn"
	"github.com/goplugin/goplugin/internal/runtime/transport"
)

const minMemoryBudget = 1 << 20

// WithLaunchOptions bundles options into one, as for a package that launches its plugins in one way.
func WithLaunchOptions(opts ...LaunchOption) LaunchOption {
	return bridge.LaunchOption(func(c *bridge.Launch) {
		for _, opt := range opts {
			if c.Given(opt) {
				opt.ApplyLaunch(c)
			}
		}
	})
}

// Accept offers the plugin these versions of one family. It picks the highest that it has.
func Accept(specs ...Acceptable) LaunchOption {
	return bridge.LaunchOption(func(c *bridge.Launch) {
		for _, spec := range specs {
			if isNil(spec) {
				c.Invalid("Accept(nil): pass a generated Spec, or a Protocol")
				continue
			}
			c.Host.Accepted = append(c.Host.Accepted, spec.accepted())
		}
	})
}

// WithHostServices serves services that the plugin can call through [Host].
func WithHostServices(bindings ...Binding) LaunchOption {
	return bridge.LaunchOption(func(c *bridge.Launch) {
		for _, binding := range bindings {
			binding.check(&c.Common)
			c.HostServices = append(c.HostServices, binding.services...)
			c.Silent = append(c.Silent, binding.silent...)
		}
	})
}

// WithLogger sets where the plugin's output goes. The default is [slog.Default].
// Each process is told at its start which levels the logger has enabled, and a goplugin plugin
// produces no others. Records below those levels stay out of errors too.
func WithLogger(logger *slog.Logger) LaunchOption {
	return bridge.LaunchOption(func(c *bridge.Launch) { c.Host.Output.Logger = logger })
}

// WithOutput gives the writers the bytes that the plugin prints, other than its
// handshake, in place of log records. A nil writer leaves that stream to the logger.
// The writers get one write at a time, and a slow writer slows the plugin. Output is lost only if
// a writer fails, panics or blocks for 30 seconds. That is logged, and [Plugin.Close] reports it.
func WithOutput(stdout, stderr io.Writer) LaunchOption {
	return bridge.LaunchOption(func(c *bridge.Launch) {
		if isNilPointer(stdout) || isNilPointer(stderr) {
			c.Invalid("WithOutput: a writer is a nil pointer; pass a plain nil to leave that stream to the logger")
		}
		c.Host.Output.Stdout, c.Host.Output.Stderr = stdout, stderr
	})
}

// WithName sets the plugin's name in logs, errors and events, and keeps it across
// reloads. By default each process has the name of its file.
func WithName(name string) LaunchOption {
	return bridge.LaunchOption(func(c *bridge.Launch) {
		if name == "" || name != plaintext.Line(name) || strings.Contains(name, "	") {
			c.Invalid("WithName(%q): want a name that is not empty and has no control characters", name)
			return
		}
		c.Host.Name = name
	})
}

// WithSocketGroup lets a group, given by name or number, use the sockets. It is for a wrapper
// that changes the user itself, such as sudo. The users of both sides must be root or in the group.
// On Windows the option is an error.
func WithSocketGroup(group string) LaunchOption {
	return bridge.LaunchOption(func(c *bridge.Launch) {
		if group == "" {
			c.Invalid(`WithSocketGroup(""): want a group's name or number`)
		} else if runtime.GOOS == "windows" {
			c.Invalid("WithSocketGroup(%q): Windows has no Unix groups; to run the plugin as another user, set SysProcAttr.Token in WithCommand", group)
		} else if _, err := transport.LookUpGroup(group); err != nil {
			c.Invalid("WithSocketGroup(%q): %w", group, err)
		}
		c.Host.SocketGroup = group
	})
}

// WithMemoryBudget bounds what the plugin can make its host hold unasked: its calls to
// the host, with their messages and unread replies, and what any one reply decodes to.
// Past the budget such calls are refused with ResourceExhausted, or the plugin is ended.
// The default is 1 GiB, or four times [WithMaxMessageSize] if that is more. The least is 1 MiB.
//
// A decoded size is estimated from the schema, and the garbage collector's slack comes on top. The
// budget does not count what the host asks for or keeps: the sum of the replies to its concurrent
// calls, the windows of its streams, and what its handlers store. Nor does it count headers while
// they arrive, or the one request at a time that a registered compressor expands.
func WithMemoryBudget(bytes int64) LaunchOption {
	return bridge.LaunchOption(func(c *bridge.Launch) {
		if bytes < minMemoryBudget {
			c.Invalid("WithMemoryBudget(%d): want at least 1 MiB", bytes)
		}
		c.MemoryBudget = bytes
	})
}

// WithStartTimeout bounds each start, restart and reload, hooks included. The default is one minute.
// Time for which the host is suspended does not count, except during a hook.
func WithStartTimeout(timeout time.Duration) LaunchOption {
	return bridge.LaunchOption(func(c *bridge.Launch) {
		if timeout <= 0 {
			c.Invalid("WithStartTimeout(%v): want a positive duration", timeout)
		}
		c.Host.StartTimeout = timeout
	})
}

// WithInsecurePlaintext turns mutual TLS off, for a plugin that cannot speak it.
// Any process that can reach the plugin's socket can then call it. If either side
// listens on TCP, as is usual on Windows, that is every local process, and the host logs a warning.
func WithInsecurePlaintext() LaunchOption {
	return bridge.LaunchOption(func(c *bridge.Launch) { c.Host.Plaintext = true })
}

// WithStartHook runs hook on each new process, after a launch, a restart, a reload or an
// idle stop, before any other call reaches it. An error fails that start. Use it to
// replay set-up, through a client dispensed from peer or any client given ctx.
func WithStartHook(hook func(ctx context.Context, peer Peer) error) LaunchOption {
	return bridge.LaunchOption(func(c *bridge.Launch) {
		requireFunction(&c.Common, "WithStartHook", hook)
		c.Host.StartHooks = append(c.Host.StartHooks, func(ctx context.Context, p *conn.Peer) error {
			return hook(ctx, newPeer(p))
		})
	})
}

// WithStrictSchema fails a launch, a restart or a reload with a *[SchemaError] if the plugin was built
// from a .proto that conflicts with the host's on the wire, as when a field has another number. By
// default only the calls whose messages conflict fail. A foreign plugin reveals no schema to compare.
func WithStrictSchema() LaunchOption {
	return bridge.LaunchOption(func(c *bridge.Launch) { c.Host.StrictSchema = true })
}

// WithAttachFromEnv lets the environment name a running plugin to use in place of
// starting one, so that it can be run in a debugger. A plugin started with
// GOPLUGIN_DEBUG=1 prints what to set: GOPLUGIN_ATTACH or, under their presets,
// TF_REATTACH_PROVIDERS or PULUMI_DEBUG_PROVIDERS. Entries are matched by [WithName],
// and then by the last element of the launch's path. Closing such a plugin only disconnects. A plugin
// in GOPLUGIN_ATTACH serves one launch at a time, and further launches start processes of their own.
// A match fails a launch in a sandbox.
//
// Whoever sets the host's environment can then bypass [WithSHA256].
func WithAttachFromEnv() LaunchOption {
	return bridge.LaunchOption(func(c *bridge.Launch) { c.AttachFromEnv = true })
}

// WithAttach connects to a running plugin, given its [Plugin.AttachDetails], under
// the same mutual TLS. The launch fails if that plugin is gone. The launch's path
// names the plugin, and is what a restart runs.
func WithAttach(details string) LaunchOption {
	return bridge.LaunchOption(func(c *bridge.Launch) { c.AttachDetails = &details })
}
