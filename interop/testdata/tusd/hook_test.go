package interop_test

// These tests run tusd's example of a hook plugin, which is the file "hook", with tusd's own stubs.

import (
	"context"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/hashicorp/go-plugin"
	"github.com/tus/tusd/v2/pkg/handler"
	"github.com/tus/tusd/v2/pkg/hooks"
	tusd "github.com/tus/tusd/v2/pkg/hooks/plugin"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/hashicorp"
	"github.com/goplugin/goplugin/internal/sandbox/sandboxtest"
	"github.com/goplugin/goplugin/interop/internal/harness"
	"github.com/goplugin/goplugin/sandbox"
)

// tusd does not export these two.
var (
	handshake = plugin.HandshakeConfig{ProtocolVersion: 1, MagicCookieKey: "TUSD_PLUGIN", MagicCookieValue: "yes"}
	plugins   = plugin.PluginSet{"hookHandler": &tusd.HookHandlerPlugin{}}
)

func setUp(ctx context.Context, peer goplugin.Peer) error {
	hook, err := hashicorp.Dispense[hooks.HookHandler](ctx, peer, "hookHandler")
	if err != nil {
		return err
	}
	return hook.Setup()
}

// checkUploads offers an upload with a file's name, and one without, which the plugin rejects.
func checkUploads(t *testing.T, p *goplugin.Plugin) {
	t.Helper()
	for want, metadata := range map[string]handler.MetaData{"": {"filename": "a.txt"}, "no filename provided": {}} {
		hook, err := hashicorp.Dispense[hooks.HookHandler](t.Context(), p, "hookHandler")
		harness.Must(t, err)
		event := handler.HookEvent{Upload: handler.FileInfo{MetaData: metadata}}
		response, err := hook.InvokeHook(hooks.HookRequest{Type: hooks.HookPreCreate, Event: event})
		harness.Must(t, err)
		harness.Equal(t, "rejected", response.RejectUpload, want != "")
		harness.Equal(t, "body", response.HTTPResponse.Body, want)
	}
}

func checkKillAndRestart(t *testing.T, opts ...goplugin.LaunchOption) {
	harness.Sandbox(t)
	var log, events harness.Transcript
	opts = append(opts,
		goplugin.WithRestart(goplugin.RestartPolicy{}), goplugin.WithStartHook(setUp),
		goplugin.WithLogger(log.Logger()),
		goplugin.WithEventHandler(func(e goplugin.Event) { _, _ = fmt.Fprintln(&events, e.Kind, e.Err) }))
	p, err := hashicorp.Launch(t.Context(), "./hook", handshake, plugins, opts...)
	harness.Must(t, err)
	defer p.Close()
	checkUploads(t, p)

	first, err := os.FindProcess(p.PID())
	harness.Must(t, err)
	harness.Must(t, first.Kill())
	events.Await(t, "crashed .*killed")
	checkUploads(t, p)
	harness.Differs(t, "the PID after the restart", p.PID(), first.Pid)
	harness.Must(t, first.Release())

	harness.Must(t, p.Close())
	harness.Equal(t, "set-ups", strings.Count(log.String(), `Setup is invoked" plugin=hook`), 2)
}

func TestHookAcrossAKill(t *testing.T) { checkKillAndRestart(t) }

func TestSandboxedHookAcrossAKill(t *testing.T) {
	sandboxtest.Require(t)
	checkKillAndRestart(t, sandbox.With(sandbox.Policy{}))
}
