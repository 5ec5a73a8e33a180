package host

import (
	"context"
	"errors"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	"example.com/user/service"
	"github.com/goplugin/goplugin"
)

func TestPlugin(t *testing.T) {
	for _, test := range []struct {
		name  string
		check func(*session)
	}{
		{"unary", checkUnary},
		{"errors", func(s *session) { s.ok(service.CheckErrors(s.ctx, s.client)) }},
		{"panic", func(s *session) { s.ok(service.CheckPanic(s.ctx, s.client)) }},
		{"cancel", checkCancel},
		{"crash", checkCrash},
		{"host services", checkHostServices},
	} {
		t.Run(test.name+" over gRPC", func(t *testing.T) { test.check(launch(t, goplugin.WithoutDirectLane())) })
		t.Run(test.name+" on a lane", func(t *testing.T) {
			s := launch(t)
			equal(s, "the first call took a lane", s.identify().GetOnLane(), false)
			s.openLane()
			test.check(s)
		})
	}
	t.Run("streams", func(t *testing.T) {
		s := launch(t)
		s.ok(service.CheckStreams(s.ctx, s.client))
	})
	t.Run("capabilities", func(t *testing.T) { checkCapabilities(launch(t)) })
	t.Run("the host's handles", func(t *testing.T) { checkHostHandles(launch(t)) })
	t.Run("the plugin's handles", func(t *testing.T) { checkPluginHandles(launch(t)) })
	t.Run("hooks and logs", func(t *testing.T) { checkHooksAndLogs(launch(t)) })
	t.Run("SIGTERM with restart", func(t *testing.T) {
		checkRestart(launch(t, goplugin.WithArgs("-linger", "1s"), goplugin.WithRestart(goplugin.RestartPolicy{MinBackoff: time.Millisecond})))
	})
	t.Run("reload", func(t *testing.T) { checkReload(launch(t)) })
}

// payload takes several messages when it goes through a handle.
var payload = strings.Repeat("0123456789", 100_000)

func checkUnary(s *session) {
	ctx := metadata.AppendToOutgoingContext(s.ctx, "tag", "a", "tag", "b")
	identity, err := s.client.Identify(ctx, &text{Value: payload})
	s.ok(err)
	equal(s, "the text that the plugin saw", identity.GetText(), payload)
	equal(s, "the metadata that the plugin saw", strings.Join(identity.GetTags(), ","), "a,b")
	equal(s, "the call took a lane", identity.GetOnLane(), s.onLane)
	equal(s, "the handler had a deadline", identity.GetHasDeadline(), true)
	equal(s, "the PID that answered", int(identity.GetPid()), s.plugin.PID())

	// An option may keep a call off the lane, so the trailer has a call of its own.
	var trailer metadata.MD
	_, err = s.client.Identify(goplugin.ContextWithCallOptions(s.ctx, grpc.Trailer(&trailer)), new(text))
	s.ok(err)
	equal(s, "the trailer", strings.Join(trailer.Get("answered-by"), ","), "plugin")
}

func checkCancel(s *session) {
	ctx, cancel := context.WithCancel(s.ctx)
	defer cancel()
	result := make(chan error, 1)
	go func() {
		_, err := s.client.Wait(ctx, new(text))
		result <- err
	}()
	s.expect("started", "waiting")
	cancel()
	if err := <-result; !errors.Is(err, context.Canceled) {
		s.Fatalf("the cancelled call gave %v, want context.Canceled", err)
	}
	s.expect("cancelled")
}

func checkCrash(s *session) {
	_, err := s.client.Fail(s.ctx, &text{Value: "exit"})
	crash, ok := errors.AsType[*goplugin.CrashError](err)
	if !ok || crash.ExitCode != 3 || !strings.Contains(crash.Stderr, "last words") {
		s.Fatalf("got %v, want a CrashError with exit status 3 and the plugin's last words", err)
	}
}

func checkHostServices(s *session) {
	name, err := s.client.CheckCaller(s.ctx, new(text))
	s.ok(err)
	equal(s, "the name of the service that the plugin called", name.GetValue(), "host")
}

func checkCapabilities(s *session) {
	capabilities := s.plugin.Capabilities()
	equal(s, "the plugin's name and version", capabilities.Name+" "+capabilities.Version, "compat 1.2.3")
	equal(s, "the feature fast", capabilities.Feature("fast"), goplugin.SupportYes)
	equal(s, "the method Upper", capabilities.Method("compat.v1.Peer", "Upper"), goplugin.SupportYes)
	equal(s, "the protocol version", s.plugin.Version(), 1)
}

func checkHostHandles(s *session) {
	owner := new(service.Peer)
	handles, err := owner.ShareHandles(s.ctx, s.plugin, payload)
	s.ok(err)
	name, err := s.client.Use(s.ctx, handles)
	s.ok(err)
	equal(s, "the name of the shared service", name.GetValue(), payload)
	written, err := owner.Written(s.ctx, nil)
	s.ok(err)
	equal(s, "what the plugin copied from the reader to the writer", written.GetValue(), payload)
}

func checkPluginHandles(s *session) {
	handles, err := s.client.Share(s.ctx, &text{Value: payload})
	s.ok(err)
	name, err := service.UseHandles(s.ctx, s.plugin, handles)
	s.ok(err)
	equal(s, "the name of the shared service", name, payload)
	written, err := s.client.Written(s.ctx, new(text))
	s.ok(err)
	equal(s, "what the host copied from the reader to the writer", written.GetValue(), payload)
}

func checkHooksAndLogs(s *session) {
	s.expect("started")
	s.ok(s.plugin.Close())
	s.expect("stopped")
	if got, want := s.logs.String(), "level=WARN msg=starting plugin=plugin answer=42"; !strings.Contains(got, want) {
		s.Fatalf("want %q in the host's log:\n%s", want, got)
	}
}

// checkRestart makes a call while the plugin is stopping. The plugin must
// refuse the call, and the host must repeat it on the next process.
func checkRestart(s *session) {
	s.openLane()
	old := s.plugin.PID()
	s.ok(syscall.Kill(old, syscall.SIGTERM))
	s.expect("started", "stopped")
	if pid := int(s.identify().GetPid()); pid == old {
		s.Fatalf("process %d answered after its shutdown hook had run", pid)
	}
	s.expect("started")
	s.openLane()
}

func checkReload(s *session) {
	s.expect("started")
	for _, path := range []string{*replacementPath, *pluginPath} {
		s.openLane()
		old := s.plugin.PID()
		s.ok(s.plugin.Reload(s.ctx, path))
		s.path = path
		s.expect("started", "stopped")
		if pid := int(s.identify().GetPid()); pid == old {
			s.Fatalf("the old process %d answered after the reload to %s", pid, path)
		}
		checkHostServices(s)
	}
}

// TestDetach leaves a plugin running, with state that TestAttach looks for.
func TestDetach(t *testing.T) {
	s := launch(t, goplugin.WithOutliveHost())
	checkPluginHandles(s)
	details, err := s.plugin.AttachDetails()
	s.ok(err)
	s.ok(os.WriteFile(*detailsPath, []byte(details), 0o600))
	s.ok(s.plugin.Detach())
}

func TestAttach(t *testing.T) {
	details, err := os.ReadFile(*detailsPath)
	if err != nil {
		t.Fatal(err)
	}
	s := launch(t, goplugin.WithAttach(string(details)))
	written, err := s.client.Written(s.ctx, new(text))
	s.ok(err)
	equal(s, "what the earlier host wrote to the plugin", written.GetValue(), payload)
	s.openLane()
	checkUnary(s)
	checkHostServices(s)
	checkHostHandles(s)
	s.ok(s.plugin.Close())
	s.expect("stopped")
}
