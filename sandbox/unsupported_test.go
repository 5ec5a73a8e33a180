//go:build !linux || !(amd64 || arm64)

package sandbox_test

import (
	"errors"
	"log/slog"
	"strings"
	"testing"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/goplugintest"
	"github.com/goplugin/goplugin/internal/testplugin/probev1/probev1plugin"
	"github.com/goplugin/goplugin/sandbox"
)

func TestMain(m *testing.M) {
	goplugintest.Main(m, map[string]func(){"probe": func() { probev1plugin.ServeProbe(probev1plugin.UnimplementedProbe{}) }})
}

func TestOtherSystemsFailClosed(t *testing.T) {
	const missing = "files, network, other processes, subprocesses"
	path := goplugintest.Executable(t, "probe")
	_, _, launchErr := probev1plugin.LaunchProbe(t.Context(), path, sandbox.With(sandbox.Policy{}))
	for _, err := range []error{launchErr, sandbox.Check(sandbox.Policy{})} {
		if !errors.Is(err, errors.ErrUnsupported) || !strings.Contains(err.Error(), missing) {
			t.Errorf("the error is %v, want ErrUnsupported for %s", err, missing)
		}
	}

	var log strings.Builder
	_, plugin, err := probev1plugin.LaunchProbe(t.Context(), path,
		sandbox.With(sandbox.Policy{BestEffort: true}), goplugin.WithLogger(slog.New(slog.NewTextHandler(&log, nil))))
	if err != nil {
		t.Fatal(err)
	}
	if err := plugin.Close(); err != nil || !strings.Contains(log.String(), missing) {
		t.Errorf("Close gave %v and the log is %q, want no error and a record of %s", err, &log, missing)
	}
}
