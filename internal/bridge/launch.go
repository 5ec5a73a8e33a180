package bridge

import (
	"cmp"
	"errors"
	"log/slog"
	"slices"
	"time"

	"github.com/goplugin/goplugin/internal/runtime/attach"
	"github.com/goplugin/goplugin/internal/runtime/conn"
	"github.com/goplugin/goplugin/internal/runtime/host"
	"github.com/goplugin/goplugin/internal/runtime/logs"
	"github.com/goplugin/goplugin/internal/runtime/memory"
	"github.com/goplugin/goplugin/internal/runtime/runner"
	"github.com/goplugin/goplugin/internal/runtime/wire"
)

const (
	defaultStartTimeout = time.Minute
	defaultMemoryBudget = 1 << 30
)

// Launch collects a launch's options. Those that need no further work go straight into Host.
type Launch struct {
	Common
	Command      Command
	Host         host.Config
	HostServices []conn.Service
	// Silent names the methods with no error result that those services can come to call.
	Silent SilentMethods
	// MemoryBudget is 0 unless it was set.
	MemoryBudget  int64
	Observers     []Observer
	AttachDetails *string
	AttachFromEnv bool
	// Sandbox is nil unless the plugin is confined, and InProcess unless it runs on a goroutine.
	Sandbox, InProcess runner.Runner
	// BestEffort lets a package's own sandbox lack what the system cannot enforce.
	BestEffort bool
	// Front, unless it is nil, returns the peer through which the plugin's clients call.
	Front func(*conn.Peer) *conn.Peer
	// FileOptions is set by [Launch.ForFile]. A set's own option applies it, in place of the options
	// that the set had for the plugin's first file.
	FileOptions func(*Launch)

	configure func(*Launch)
}

// Observer is told of each step in a plugin's life.
type Observer interface {
	// Observe must not block.
	Observe(host.Event)
	// Flush waits, within bounds, until every step so far has been dealt with.
	Flush()
}

// LaunchOption is a goplugin.LaunchOption.
type LaunchOption func(*Launch)

// ApplyLaunch changes a launch's settings.
func (o LaunchOption) ApplyLaunch(l *Launch) { o(l) }

// NewLaunch returns the settings for the plugin at path, once configure has changed the defaults.
func NewLaunch(path string, configure func(*Launch)) *Launch {
	l := &Launch{
		Common:  NewCommon(),
		Command: Command{Command: runner.Command{Path: path}},
		Host:    host.Config{StartTimeout: defaultStartTimeout, Output: new(logs.Destination)},
	}
	l.configure = configure
	configure(l)
	if l.AttachDetails != nil && attach.InPlaceOfPath(path) {
		// Attaching needs no program, so the launch goes on, without the path that a restart's error
		// would quote.
		l.Host.Name = l.PluginName()
		l.Command.Path = ""
	}
	l.Command.Lasting = len(l.Command.Customize)
	return l
}

// ForFile returns the settings for a later file of a set's plugin. It applies the launch's options
// again, so that those which a Launch function adds to the set's are not lost.
func (l *Launch) ForFile(path string, options func(*Launch)) *Launch {
	return NewLaunch(path, func(next *Launch) {
		next.FileOptions, next.InProcess = options, l.InProcess
		l.configure(next)
	})
}

// PluginName returns the name of the plugin's first process.
func (l *Launch) PluginName() string { return cmp.Or(l.Host.Name, runner.NameOf(l.Command.Path)) }

// Config checks the options, and returns them as package host takes them.
func (l *Launch) Config() (host.Config, error) {
	l.checkProtocols()
	l.checkCombinations()
	l.checkSilent()
	services, err := conn.NewServices(l.HostServices...)
	l.Errs = append(l.Errs, l.Command.Validate(), err)

	config := l.Host
	config.Output.Logger = cmp.Or(config.Output.Logger, slog.Default())
	config.Services = services
	config.Command = l.Command.Command
	config.Endpoint = l.endpoint()
	config.Grace, config.ExitWait, config.Outlive = l.Grace, l.ExitWait(), l.Outlive
	config.First, config.Later = l.runners()
	config.Observe = func(event host.Event) {
		for _, observer := range l.Observers {
			observer.Observe(event)
		}
	}
	return config, errors.Join(l.Errs...)
}

func (l *Launch) checkProtocols() {
	if len(l.Host.Accepted) == 0 {
		l.Invalid("no protocol is accepted; pass goplugin.Accept with a generated Spec")
		return
	}
	first := l.Host.Accepted[0].Protocol
	for _, accepted := range l.Host.Accepted {
		if !accepted.Protocol.SameFamily(first) {
			l.Invalid("%s and %s have different cookies, and one launch negotiates one family; "+
				"accept one, and dispense the other after the launch",
				first.FamilyName(), accepted.Protocol.FamilyName())
		}
		l.Errs = append(l.Errs, accepted.Protocol.Validate())
	}
}

func (l *Launch) checkSilent() {
	silent := slices.Clone(l.Silent)
	for _, accepted := range l.Host.Accepted {
		silent = append(silent, accepted.Silent...)
	}
	slices.Sort(silent)
	l.Errs = append(l.Errs, slices.Compact(silent).Check(&l.Endpoint))
}

// checkCombinations refuses options that undo each other.
func (l *Launch) checkCombinations() {
	if l.Host.IdleTimeout > 0 && l.Outlive {
		l.Invalid("an idle stop would end the process that a later host is to attach to; " +
			"remove WithIdleTimeout, or WithOutliveHost")
	}
	if l.isConfined() {
		l.Errs = append(l.Errs, l.checkConfinable())
	}
}

func (l *Launch) endpoint() conn.Config {
	endpoint := l.NamedEndpoint()
	if len(l.Host.Accepted) > 0 && l.Host.Accepted[0].Protocol.Dialect() != nil {
		traits := l.Host.Accepted[0].Protocol.Dialect().Traits()
		endpoint.MaxMessage = cmp.Or(endpoint.MaxMessage, traits.MaxMessage)
	}
	defaultBudget := max(defaultMemoryBudget, 4*int64(endpoint.MaxMessage))
	endpoint.Budget = memory.NewBudget(cmp.Or(l.MemoryBudget, defaultBudget))

	output, name := l.Host.Output, l.PluginName()
	endpoint.LogPanic = func(method string, recovered *wire.Panic) {
		output.Output(name).Log(slog.LevelError, "a host service panicked",
			"method", method, "panic", recovered.GetValue(), "stack", recovered.GetStack())
	}
	if l.InProcess != nil {
		// The race detector would not see that a call through shared memory orders a test and a handler.
		endpoint.NoSharedMemory = true
	}
	return endpoint
}

// runners chooses where the first process comes from, and where those of restarts and reloads do.
func (l *Launch) runners() (first, later runner.Runner) {
	later = asPackaged{l}
	if l.InProcess != nil {
		later = l.InProcess
	}
	switch {
	case l.AttachDetails != nil:
		return runner.Attach{Details: *l.AttachDetails}, later
	case l.AttachFromEnv:
		return runner.AttachFromEnv{Otherwise: later, Confined: l.isConfined()}, later
	}
	return later, later
}
