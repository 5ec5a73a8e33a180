package discovery_test

import (
	"errors"
	"log/slog"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/discovery"
	"github.com/goplugin/goplugin/examples/gen/greet/v1/greetv1plugin"
	"github.com/goplugin/goplugin/goplugintest"
	"github.com/goplugin/goplugin/sandbox"
)

// TestConfineNeedsASandboxOrTheHostsConsent takes one way on Linux, and the other on any system
// that has no sandbox. Package pluginset tests the grants.
func TestConfineNeedsASandboxOrTheHostsConsent(t *testing.T) {
	finder, _ := newFinder(t.TempDir())
	finder.Platform = runtime.GOOS + "_" + runtime.GOARCH
	dir := filepath.Join(finder.Dirs[0], "example.com/acme/greeter/1.0.0", finder.Platform)
	program := goplugintest.Executable(t, greeterFile)
	write(t, filepath.Join(dir, filepath.Base(program)), read(t, program))
	write(t, filepath.Join(dir, "goplugin.json"), `{"config": {"required": ["name"]}}`)
	finder.Lock = new(discovery.Lock)
	must(t, second(finder.Record("greeter", "")))
	found, err := finder.Find("greeter", "")
	must(t, err)
	launch := func(opts ...goplugin.LaunchOption) error {
		opts = append(opts, goplugin.WithLogger(slog.New(slog.DiscardHandler)))
		_, plugin, err := greetv1plugin.LaunchGreeter(t.Context(), found.Path, opts...)
		if err != nil {
			return err
		}
		return plugin.Close()
	}

	if err := launch(found.Confine(nil)); sandbox.Check(sandbox.Policy{}) == nil {
		must(t, err)
	} else {
		wantError(t, err, errors.ErrUnsupported, "sandbox.WithBestEffort")
	}
	must(t, launch(found.Confine([]byte(`{"name": 1}`)), sandbox.WithBestEffort()))
	for want, opts := range map[string][]goplugin.LaunchOption{
		"missing property 'name'": {found.Confine([]byte("{}"))},
		"remove WithOutliveHost":  {found.Confine(nil), goplugin.WithOutliveHost()},
	} {
		if err := launch(opts...); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("the error is %v, want one that says %q", err, want)
		}
	}
}

func second[T any](_ T, err error) error { return err }
