//go:build unix

package wrap_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"testing"
	"time"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/discovery"
	"github.com/goplugin/goplugin/goplugintest"
	"github.com/goplugin/goplugin/pluginset"
	"github.com/goplugin/goplugin/wrap/testdata/handles"
	"github.com/goplugin/goplugin/wrap/testdata/handles/handlesplugin"
)

func stopCollector(t *testing.T) {
	before := debug.SetGCPercent(-1)
	t.Cleanup(func() { debug.SetGCPercent(before) })
}

// useAndLeave finishes an iterator, ignores another and some results, and closes all that has a Close.
func useAndLeave(ctx context.Context, t *testing.T, h handles.Hub) {
	t.Helper()
	equal(t, "the names", slices.Collect(must(h.Names(&resource{name: "a"}))(t)), []string{"a"})
	must(h.Names(&resource{}))(t)
	out := must(h.Trade(ctx, handles.Bundle{Namer: &resource{}}))(t)
	for _, closer := range []interface{ Close() error }{out.ReadCloser, out.WriteCloser, out.Session, out.Sessions[1]} {
		_ = closer.Close()
	}
}

func TestIdleStopDoesNotWaitForTheCollector(t *testing.T) {
	stopCollector(t)
	const timeout = 100 * time.Millisecond
	stops := make(chan struct{}, 100)
	h, plugin := goplugintest.Launch(t, handlesplugin.HubSpec, goplugintest.Subprocess("hub"), failOnSilent(t),
		goplugin.WithIdleTimeout(timeout), goplugin.WithEventHandler(func(event goplugin.Event) {
			if event.Reason != "" {
				stops <- struct{}{}
			}
		}))
	open := must(h.Trade(t.Context(), handles.Bundle{Padding: []byte("session")}))(t).Session
	starts := plugin.Stats().Starts
	useAndLeave(t.Context(), t, h)
	<-time.After(3 * timeout) // Only time can show that a stop does not come.
	equal(t, "the name of a result that is still open", must(open.Name())(t), "open")
	equal(t, "the error of Close", open.Close(), nil)
	for range starts {
		await(t, "the idle stop", stops)
	}
}

func TestMaxLiveDoesNotWaitForTheCollector(t *testing.T) {
	stopCollector(t)
	dir := t.TempDir()
	for _, name := range []string{"first", "second"} {
		script := "#!/bin/sh\nexec '" + goplugintest.Executable(t, "hub") + "'\n"
		if err := os.WriteFile(filepath.Join(dir, "acme-"+name), []byte(script), 0o700); err != nil {
			t.Fatal(err)
		}
	}
	set := must(pluginset.Open(t.Context(), pluginset.Config[handles.Hub]{
		Finder: discovery.Finder{Dirs: []string{dir}, Prefix: "acme-"}, Launch: handlesplugin.LaunchHub, MaxLive: 1,
		Options: func(string) []goplugin.LaunchOption { return []goplugin.LaunchOption{failOnSilent(t)} },
	}))(t)
	defer func() { equal(t, "the error of closing the set", set.Close(), nil) }()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	for _, name := range []string{"first", "second", "first"} {
		h := must(set.Get(ctx, name))(t)
		must(h.Trade(ctx, handles.Bundle{Padding: []byte("rows")}))(t)
		useAndLeave(ctx, t, h)
	}
}

func TestCloserOfACallThatTimedOutIsClosed(t *testing.T) {
	stopCollector(t)
	closed := make(signalsClose)
	h, _ := launch(t, func(ctx context.Context, _ handles.Bundle) (handles.Bundle, error) {
		<-ctx.Done()
		return handles.Bundle{Conn: closed}, nil
	})
	ctx, cancel := context.WithTimeout(t.Context(), 500*time.Millisecond)
	defer cancel()
	_, err := h.Trade(ctx, handles.Bundle{})
	wantError(t, err, "deadline exceeded")
	await(t, "the value to be closed", closed)
}

func TestHandleSaysWhyItsProcessIsGone(t *testing.T) {
	path := goplugintest.Executable(t, "hub")
	stops := make(chan struct{}, 2)
	h, plugin, err := handlesplugin.LaunchHub(t.Context(), path, failOnSilent(t),
		goplugin.WithEventHandler(func(event goplugin.Event) {
			if event.Kind == goplugin.EventStopped {
				stops <- struct{}{}
			}
		}))
	if err != nil {
		t.Fatal(err)
	}
	defer plugin.Close()
	open := func() handles.Session {
		return must(h.Trade(t.Context(), handles.Bundle{Padding: []byte("session")}))(t).Session
	}
	old := open()
	equal(t, "the error of Close", old.Close(), nil)
	equal(t, "the error of Reload", plugin.Reload(t.Context(), path), nil)
	await(t, "the old process to stop", stops)
	_, err = old.Name()
	wantError(t, err, "was reloaded")
	equal(t, "whether the plugin seems closed", errors.Is(err, goplugin.ErrClosed), false)

	latest := open()
	equal(t, "the error of closing the plugin", plugin.Close(), nil)
	_, err = latest.Name()
	equal(t, "whether the plugin is closed", errors.Is(err, goplugin.ErrClosed), true)
}
