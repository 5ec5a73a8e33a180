package goplugintest

import (
	"context"
	"log/slog"
	"slices"
	"testing"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/internal/bridge"
)

// Program is a plugin that [Launch] can start, any number of times.
type Program struct {
	// name is set for a subprocess, and isFile for a file, whose path may be empty by mistake.
	name, path string
	isFile     bool
	options    []goplugin.ServeOption
}

// InProcess is a plugin that runs on a goroutine, given what its main would pass to
// [goplugin.Serve]. It shares the test's memory, environment and standard streams,
// so its implementations keep their state across a restart.
func InProcess(opts ...goplugin.ServeOption) Program {
	return Program{options: slices.Clone(opts)}
}

// Subprocess is the plugin that was given to [Main] under a name.
func Subprocess(name string) Program { return Program{name: name} }

// File is the plugin at a path, in any language. With it, a host's author can write one suite of
// tests that each plugin's author runs on their own file.
func File(path string) Program { return Program{path: path, isFile: true} }

// Launch starts a program and returns the client of one of its services. If the
// program does not start, the test ends.
//
// The plugin's logs go to the test's output, unless opts has a logger. The plugin is
// closed when the test ends, and fails the test if it does not stop cleanly, as when
// the race detector has found a race in the plugin.
func Launch[T any](tb testing.TB, spec *goplugin.Spec[T], program Program, opts ...goplugin.LaunchOption) (T, *Plugin) {
	tb.Helper()
	p := newPlugin(tb)
	// The test's context is cancelled before its cleanups run, and a cleanup may launch a plugin.
	ctx, path := context.WithoutCancel(tb.Context()), spec.Service
	switch {
	case program.isFile:
		path = program.path
	case program.name == "":
		ctx = bridge.WithInProcess(ctx, &bridge.InProcess[goplugin.ServeOption]{Options: program.options, Started: p.startedInProcess})
	default:
		path = Executable(tb, program.name)
	}
	defaults := []goplugin.LaunchOption{goplugin.WithLogger(newLogger(tb)), goplugin.WithEventHandler(p.observe)}
	client, plugin, err := goplugin.LaunchService(ctx, spec, path, slices.Concat(defaults, opts)...)
	if err != nil {
		tb.Fatalf("goplugintest: %v", err)
	}
	p.Plugin = plugin
	tb.Cleanup(func() {
		tb.Helper()
		select {
		case <-p.Done(): // The test has already seen the crash, or the result of its own Close.
			_ = p.Close()
		default:
			if err := p.Close(); err != nil {
				tb.Errorf("goplugintest: %v", err)
			}
		}
	})
	return client, p
}

func newLogger(tb testing.TB) *slog.Logger {
	return slog.New(slog.NewTextHandler(tb.Output(), &slog.HandlerOptions{Level: slog.LevelDebug}))
}
