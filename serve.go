package goplugin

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
	"sync"
	"syscall"

	"github.com/goplugin/goplugin/internal/runtime/handshake"
	"github.com/goplugin/goplugin/internal/runtime/logs"
	"github.com/goplugin/goplugin/internal/runtime/mtls"
	"github.com/goplugin/goplugin/internal/runtime/process"
)

// Serve runs this process as a plugin. Pass it at least one [Binding]:
//
//	goplugin.Serve(storev1plugin.BindStore(old), storev2plugin.BindStore(current))
//
// It returns when the host closes the plugin, or after SIGTERM, and main should then
// return too. If it cannot serve, as when the plugin is run by hand, it says why on
// stderr and exits with status 1. It also ends the process when the host dies.
//
// Unless the program has set a default [slog.Logger] of its own, Serve sets one
// whose records reach the host's logger with their levels and attributes.
func Serve(opts ...ServeOption) {
	env := map[string]string{}
	for _, key := range handshake.LaunchVariables() {
		env[key] = os.Getenv(key)
		_ = os.Unsetenv(key) // They are about this process, not its children. A valid name cannot fail.
	}
	identity := sync.OnceValues(mtls.NewIdentity)
	if env[handshake.EnvClientCert] != "" {
		go func() { _, _ = identity() }() // The slowest step of starting, so it runs beside the others.
	}
	// Caught rather than ignored, which children would inherit. SIGPIPE comes from printing to a dead host.
	signals := make(chan os.Signal, 4)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	parent := process.FindParent(env[handshake.EnvLifeline])
	code := serve(system{
		args: os.Args[1:], stdout: os.Stdout, stderr: os.Stderr, signals: signals, killed: context.Background(), parent: &parent, identity: identity,
		getenv: func(key string) string { return cmp.Or(env[key], os.Getenv(key)) },
	}, opts)
	if code != 0 {
		os.Exit(code)
	}
}

// system is what a plugin needs from its process.
type system struct {
	getenv         func(string) string
	args           []string
	stdout, stderr io.Writer
	signals        <-chan os.Signal
	identity       func() (mtls.Identity, error)
	// killed ends a plugin that runs in its host's process, as SIGKILL would.
	killed context.Context
	// parent is nil in such a plugin, which must leave the process alone.
	parent *process.Parent
}

// serve returns the exit status.
func serve(sys system, opts []ServeOption) int {
	config := &serveConfig{commonConfig: newCommonConfig()}
	for _, opt := range opts {
		opt.applyServe(config)
	}
	err := config.validate()
	switch {
	case err != nil:
		err = fmt.Errorf("goplugin.Serve: %w", err)
	case sys.getenv(handshake.EnvDescribe) != "":
		err = json.NewEncoder(sys.stdout).Encode(config.describe())
	default:
		var plan *servePlan
		if plan, err = planServe(config, sys); err == nil {
			err = newServer(config, plan, sys).run()
		}
	}
	if err != nil {
		_, _ = fmt.Fprintln(sys.stderr, err) // There is nowhere else to say it.
		return 1
	}
	return 0
}

func (c *serveConfig) validate() error {
	protocols := c.protocols()
	if len(protocols) == 0 {
		c.invalid("nothing to serve; pass a generated Bind function's result, or a BindGRPC with At")
	}
	for _, protocol := range protocols {
		_, err := newServiceSet(c.bindingsAt(protocol)...)
		c.errs = append(c.errs, protocol.validate(), err)
	}
	return errors.Join(c.errs...)
}

// logToHost replaces slog's default logger, if it is still the built-in one.
func logToHost(stderr io.Writer, foreignHost bool) {
	if !logs.IsBuiltin(slog.Default().Handler()) {
		return
	}
	maxLine := logs.MaxLine
	if foreignHost {
		maxLine = 64 << 10
	}
	// SetDefault also takes over package log, which the program may have set up.
	output, flags := log.Writer(), log.Flags()
	slog.SetDefault(slog.New(logs.NewHandler(stderr, maxLine)))
	log.SetOutput(output)
	log.SetFlags(flags)
}
