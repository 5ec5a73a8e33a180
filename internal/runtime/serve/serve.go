// Package serve is the plugin's side: it works out which host started the
// process, announces where it listens, serves calls, and stops in good order.
package serve

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"log/slog"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	"github.com/goplugin/goplugin/internal/runtime/conn"
	"github.com/goplugin/goplugin/internal/runtime/dialect"
	"github.com/goplugin/goplugin/internal/runtime/handshake"
	"github.com/goplugin/goplugin/internal/runtime/logs"
	"github.com/goplugin/goplugin/internal/runtime/mtls"
	"github.com/goplugin/goplugin/internal/runtime/process"
)

// Config is a plugin's options.
type Config struct {
	Endpoint conn.Config
	Bindings []Binding
	// Required lists the host services without which the plugin does not start.
	Required                  []string
	StartHooks, ShutdownHooks []func(context.Context) error
	ExitOnPanic, Outlive      bool
	Grace, ExitWait           time.Duration
	// Invalid is set if an option had a bad value.
	Invalid error
}

// Binding is services at one version. With the zero Protocol, they are served at every version.
type Binding struct {
	Protocol dialect.Protocol
	Services []conn.Service
}

// System is what a plugin needs from its process.
type System struct {
	Launch         dialect.Launch
	Stdout, Stderr io.Writer
	Signals        <-chan os.Signal
	Identity       func() (mtls.Identity, error)
	// CatchSignals, unless it is nil, must be called before Signals gets any.
	CatchSignals func()
	// Killed ends a plugin that runs in its host's process, as SIGKILL would.
	Killed context.Context
	// Parent is nil in such a plugin, which must leave the process alone.
	Parent *process.Parent
}

// ThisProcess takes the launch's variables out of the environment.
func ThisProcess() System {
	env := map[string]string{}
	for _, key := range handshake.LaunchVariables() {
		env[key] = os.Getenv(key)
		_ = os.Unsetenv(key) // The variables are about this process, and not its children. A valid name cannot fail.
	}
	signals := make(chan os.Signal, 4)
	// The signals are caught and not ignored, since children would inherit that. SIGPIPE comes from
	// printing to a dead host.
	catch := func() {
		signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
		signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	}
	return System{
		Launch: dialect.Launch{Program: dialect.Program{Name: filepath.Base(os.Args[0])}, Args: os.Args[1:], Getenv: func(key string) string { return cmp.Or(env[key], os.Getenv(key)) }},
		Stdout: os.Stdout, Stderr: os.Stderr, Signals: signals, CatchSignals: catch, Identity: mtls.OwnIdentity,
		Killed: context.Background(), Parent: new(process.FindParent(env[handshake.EnvLifeline])),
	}
}

// Main serves until the plugin stops, and returns the exit status.
func Main(sys System, config *Config) int {
	err := config.validate()
	switch {
	case err != nil:
		err = fmt.Errorf("goplugin.Serve: %w", err)
	case sys.Launch.Getenv(handshake.EnvDescribe) != "":
		err = json.NewEncoder(sys.Stdout).Encode(config.describe())
	default:
		err = config.serve(sys)
	}
	if err != nil {
		_, _ = fmt.Fprintln(sys.Stderr, err) // There is nowhere else to report a failure to print.
		return 1
	}
	return 0
}

func (c *Config) serve(sys System) error {
	p, err := c.plan(sys.Launch)
	if err != nil {
		return err
	}
	if sys.Parent != nil {
		// A child that ran this program would take an inherited cookie for a launch of its own, and
		// would serve without TLS.
		for _, protocol := range c.protocols() {
			_ = os.Unsetenv(protocol.Describe().CookieKey) // It fails only for a protocol with no cookie.
		}
	}
	return newServer(c, p, sys).run()
}

func (c *Config) validate() error {
	errs, protocols := []error{c.Invalid}, c.protocols()
	if len(protocols) == 0 {
		errs = append(errs, errors.New("nothing to serve; pass a generated Bind function's result, or a BindGRPC with At"))
	}
	for _, protocol := range protocols {
		_, err := c.servicesAt(protocol)
		errs = append(errs, protocol.Validate(), err)
	}
	return errors.Join(errs...)
}

// foreignMaxLine is the longest line that hashicorp/go-plugin's hosts parse by default.
const foreignMaxLine = 64 << 10

// logToHost replaces slog's default logger, if it is still the built-in one.
func logToHost(stderr io.Writer, level slog.Level, foreignHost bool) {
	if !logs.IsBuiltin(slog.Default().Handler()) {
		return
	}
	maxLine := logs.MaxLine
	if foreignHost {
		maxLine = foreignMaxLine
	}
	// SetDefault also takes over package log, which the program may have set up.
	output, flags := log.Writer(), log.Flags()
	slog.SetDefault(slog.New(logs.NewHandler(stderr, level, maxLine)))
	log.SetOutput(output)
	log.SetFlags(flags)
}
