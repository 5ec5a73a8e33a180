package goplugin

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"
)

const defaultStartTimeout = time.Minute

type launchConfig struct {
	commonConfig
	command
	accepted       []accepted
	hostServices   []Binding
	logger         *slog.Logger
	startTimeout   time.Duration
	plaintext      bool
	startHooks     []func(context.Context, Peer) error
	restart        *RestartPolicy
	healthInterval time.Duration
	healthTimeout  time.Duration
	maxCalls       int
	eventHandlers  []func(Event)
	attachDetails  *string
	attachFromEnv  bool
}

func newLaunchConfig(opts []LaunchOption) (*launchConfig, error) {
	c := &launchConfig{commonConfig: newCommonConfig(), startTimeout: defaultStartTimeout}
	for _, opt := range opts {
		opt.applyLaunch(c)
	}
	if c.logger == nil {
		c.logger = slog.Default()
	}
	if len(c.accepted) == 0 {
		c.invalid("no protocol is accepted; pass goplugin.Accept with a generated Spec")
	}
	for _, a := range c.accepted {
		if first := c.accepted[0]; !a.sameFamily(first.Protocol) {
			c.invalid("%s and %s have different cookies, and one launch negotiates one family; accept one, and dispense the other after the launch",
				first.familyName(), a.familyName())
		}
		c.errs = append(c.errs, a.validate())
	}
	return c, errors.Join(append(c.errs, c.validate())...)
}

type launchOption func(*launchConfig)

func (o launchOption) applyLaunch(c *launchConfig) { o(c) }

// Accept offers the plugin these versions of one family. It picks the highest that it has.
func Accept(specs ...Acceptable) LaunchOption {
	return launchOption(func(c *launchConfig) {
		for _, spec := range specs {
			c.accepted = append(c.accepted, spec.accepted())
		}
	})
}

// WithHostServices serves services that the plugin can call through [Host].
func WithHostServices(bindings ...Binding) LaunchOption {
	return launchOption(func(c *launchConfig) { c.hostServices = append(c.hostServices, bindings...) })
}

// WithLogger sets where the plugin's output goes. The default is [slog.Default].
func WithLogger(logger *slog.Logger) LaunchOption {
	return launchOption(func(c *launchConfig) { c.logger = logger })
}

// WithStartTimeout bounds each start, restart and reload, hooks included. The default is one minute.
func WithStartTimeout(timeout time.Duration) LaunchOption {
	return launchOption(func(c *launchConfig) {
		if timeout <= 0 {
			c.invalid("WithStartTimeout(%v): want a positive duration", timeout)
		}
		c.startTimeout = timeout
	})
}

// WithInsecurePlaintext turns mutual TLS off, for a plugin that cannot speak it.
// Any process that can reach the plugin's socket can then call it.
func WithInsecurePlaintext() LaunchOption {
	return launchOption(func(c *launchConfig) { c.plaintext = true })
}

// WithStartHook runs hook on each new process, after a launch, a restart or a
// reload, before any other call reaches it. An error fails that start. Use it to
// replay set-up, through a client dispensed from peer or any client given ctx.
func WithStartHook(hook func(ctx context.Context, peer Peer) error) LaunchOption {
	return launchOption(func(c *launchConfig) { c.startHooks = append(c.startHooks, hook) })
}

// WithHealthCheck asks for the plugin's health at each interval, and kills it if
// no answer comes within the timeout, which then counts as a crash. There is none
// by default, because a plugin in a debugger, or a busy one with one thread, looks frozen.
func WithHealthCheck(interval, timeout time.Duration) LaunchOption {
	return launchOption(func(c *launchConfig) {
		if interval <= 0 || timeout <= 0 {
			c.invalid("WithHealthCheck(%v, %v): want positive durations", interval, timeout)
		}
		c.healthInterval, c.healthTimeout = interval, timeout
	})
}

// WithMaxConcurrentCalls limits the calls that wait on the plugin at once. The
// others queue, within their contexts. So that nesting cannot deadlock, a call
// made with the context of a host service's handler is exempt, a stream gives up
// its place between messages, and a bidirectional one needs a place only to open.
func WithMaxConcurrentCalls(limit int) LaunchOption {
	return launchOption(func(c *launchConfig) {
		if limit < 1 {
			c.invalid("WithMaxConcurrentCalls(%d): want at least 1", limit)
		}
		c.maxCalls = limit
	})
}

// CommandOption is a [LaunchOption] that [Plugin.Reload] can change.
type CommandOption interface {
	LaunchOption
	applyCommand(*command)
}

// command is what to run.
type command struct {
	path       string
	args, env  []string
	dir        string
	inheritEnv bool
	digest     *string
}

func (c command) validate() error {
	for _, entry := range c.env {
		if strings.Index(entry, "=") < 1 {
			return errors.New("WithEnv: an entry is not of the form KEY=value") // It may be a secret, so it is not shown.
		}
	}
	_, err := c.sha256()
	return err
}

func (c command) sha256() ([]byte, error) {
	if c.digest == nil {
		return nil, nil
	}
	sum, err := hex.DecodeString(strings.TrimSpace(*c.digest))
	if err != nil || len(sum) != sha256.Size {
		return nil, fmt.Errorf("WithSHA256(%q): want 64 hexadecimal digits, as sha256sum prints them", *c.digest)
	}
	return sum, nil
}

type commandOption func(*command)

func (o commandOption) applyLaunch(c *launchConfig) { o(&c.command) }
func (o commandOption) applyCommand(c *command)     { o(c) }

// WithArgs sets the plugin's arguments, replacing any set before.
func WithArgs(args ...string) CommandOption {
	return commandOption(func(c *command) { c.args = slices.Clone(args) })
}

// WithEnv adds KEY=value entries to the plugin's environment. They win over inherited ones.
func WithEnv(entries ...string) CommandOption {
	return commandOption(func(c *command) { c.env = slices.Concat(c.env, entries) })
}

// WithInheritedEnv gives the plugin the host's whole environment. By default it
// gets only PATH, HOME, the locale and a few more that hold no secrets.
func WithInheritedEnv() CommandOption {
	return commandOption(func(c *command) { c.inheritEnv = true })
}

// WithWorkDir sets the plugin's working directory. The default is the host's.
func WithWorkDir(dir string) CommandOption {
	return commandOption(func(c *command) { c.dir = dir })
}

// WithSHA256 refuses to run a file whose SHA-256 is not hexDigest, at each start.
// On Linux the plugin runs from a sealed copy of the bytes that were hashed, so
// it finds its own path in os.Args[0] and not through [os.Executable].
func WithSHA256(hexDigest string) CommandOption {
	return commandOption(func(c *command) { c.digest = &hexDigest })
}
