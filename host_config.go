package goplugin

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"
	"time"

	"github.com/goplugin/goplugin/internal/runtime/attach"
	"github.com/goplugin/goplugin/internal/runtime/conn"
	"github.com/goplugin/goplugin/internal/runtime/host"
	"github.com/goplugin/goplugin/internal/runtime/inproc"
	"github.com/goplugin/goplugin/internal/runtime/logs"
	"github.com/goplugin/goplugin/internal/runtime/memory"
	"github.com/goplugin/goplugin/internal/runtime/mtls"
	"github.com/goplugin/goplugin/internal/runtime/runner"
	"github.com/goplugin/goplugin/internal/runtime/serve"
	"github.com/goplugin/goplugin/internal/runtime/wire"
)

const (
	defaultStartTimeout = time.Minute
	defaultMemoryBudget = 1 << 30
	minMemoryBudget     = 1 << 20
)

// launchConfig collects a launch's options. Those that need no further work go straight into host.
type launchConfig struct {
	commonConfig
	command      command
	host         host.Config
	hostServices []Binding
	// memoryBudget is 0 unless it was set.
	memoryBudget  int64
	eventHandlers []func(Event)
	attachDetails *string
	attachFromEnv bool
	// confined is nil unless the launch has a sandbox.
	confined runner.Runner
}

func newLaunchConfig(path string, opts []LaunchOption) *launchConfig {
	c := &launchConfig{commonConfig: newCommonConfig(), host: host.Config{StartTimeout: defaultStartTimeout, Output: new(logs.Destination)}}
	c.command.Path = path
	WithLaunchOptions(opts...).applyLaunch(c)
	if c.attachDetails != nil && attach.InPlaceOfPath(path) {
		// Attaching needs no program, so the launch goes on, without the path that a restart's error would quote.
		c.host.Name, c.command.Path = c.pluginName(), ""
	}
	c.command.Lasting = len(c.command.Customize)
	return c
}

func (c *launchConfig) pluginName() string { return cmp.Or(c.host.Name, runner.NameOf(c.command.Path)) }

// wire checks the options, and returns them as package host takes them.
func (c *launchConfig) wire(ctx context.Context, events *events) (host.Config, error) {
	h := c.host
	if len(h.Accepted) == 0 {
		c.invalid("no protocol is accepted; pass goplugin.Accept with a generated Spec")
	}
	for _, a := range h.Accepted {
		if first := h.Accepted[0].Protocol; !a.Protocol.SameFamily(first) {
			c.invalid("%s and %s have different cookies, and one launch negotiates one family; accept one, and dispense the other after the launch",
				first.FamilyName(), a.Protocol.FamilyName())
		}
		c.errs = append(c.errs, a.Protocol.Validate())
	}
	if h.IdleTimeout > 0 && c.outlive {
		c.invalid("an idle stop would end the process that a later host is to attach to; remove WithIdleTimeout, or WithOutliveHost")
	}
	var err error
	h.Services, err = servicesOf(c.hostServices...)
	h.Command, h.Endpoint, h.Observe = c.command.Command, c.endpoint(), events.observe
	if len(h.Accepted) > 0 && h.Accepted[0].Protocol.Dialect() != nil {
		h.Endpoint.MaxMessage = cmp.Or(c.maxMessage, h.Accepted[0].Protocol.Dialect().Traits().MaxMessage)
	}
	h.Endpoint.Budget = memory.NewBudget(cmp.Or(c.memoryBudget, max(defaultMemoryBudget, 4*int64(h.Endpoint.MaxMessage))))
	h.Grace, h.ExitWait, h.Outlive = c.grace, c.exitWait(), c.outlive
	h.Output.Logger = cmp.Or(h.Output.Logger, slog.Default())
	h.Endpoint.LogPanic = func(method string, recovered *wire.Panic) {
		h.Output.Output(c.pluginName()).Log(slog.LevelError, "a host service panicked", "method", method, "panic", recovered.GetValue(), "stack", recovered.GetStack())
	}
	if h.Endpoint.CallFailed == nil {
		// This bypasses the queue of the plugin's output, which drops records under load and after Close.
		h.Endpoint.CallFailed = func(method string, err error) {
			h.Output.Logger.Error(conn.CallFailedMessage, "plugin", c.pluginName(), "method", method, "error", err)
		}
	}
	if inproc.From[ServeOption](ctx) != nil {
		h.Endpoint.NoSharedMemory = true // The race detector would not see that a call through it orders a test and a handler.
	}
	h.First, h.Later = c.runners(ctx)
	return h, errors.Join(append(c.errs, h.Command.Validate(), err)...)
}

// runners chooses where the first process comes from, and where those of restarts and reloads do.
func (c *launchConfig) runners(ctx context.Context) (first, later runner.Runner) {
	if c.confined != nil {
		c.checkSandbox(ctx)
		return c.confined, c.confined
	}
	later = runner.Exec{}
	if request := inproc.From[ServeOption](ctx); request != nil {
		later = runner.InProcess{Started: request.Started, Main: func(p runner.Simulated) int {
			sys := serve.System{Launch: p.Launch, Stdout: p.Stdout, Stderr: p.Stderr, Signals: p.Signals, Killed: p.Killed, Identity: mtls.NewIdentity}
			return serve.Main(sys, newServeConfig(slices.Concat([]ServeOption{WithInfo(p.Name, "")}, request.Options)))
		}}
	}
	switch {
	case c.attachDetails != nil:
		return runner.Attach{Details: *c.attachDetails}, later
	case c.attachFromEnv:
		return runner.AttachFromEnv{Otherwise: later}, later
	}
	return later, later
}
