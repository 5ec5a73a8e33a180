//go:build unix

package behaviour_test

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"os/exec"
	"reflect"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/goplugin/goplugin"
	pb "github.com/goplugin/goplugin/internal/behaviour/behaviourv1"
	"github.com/goplugin/goplugin/internal/behaviour/behaviourv1/behaviourv1plugin"
	"github.com/goplugin/goplugin/internal/behaviour/behaviourv2/behaviourv2plugin"
	"github.com/goplugin/goplugin/internal/behaviour/script"
	"github.com/goplugin/goplugin/internal/runtime/handshake"
	"github.com/goplugin/goplugin/internal/runtime/process"
)

// byHand runs the plugin with no host, and returns its stdout, its stderr and its exit status.
func (s subject) byHand(t *testing.T, env ...string) (stdout, stderr string, status int) {
	t.Helper()
	var out, errOut strings.Builder
	cmd := exec.CommandContext(bounded(t), s.path)
	cmd.Env, cmd.Stdout, cmd.Stderr = append(process.Environ(false), env...), &out, &errOut
	if err := cmd.Run(); cmd.ProcessState == nil {
		t.Fatal(err)
	}
	return out.String(), errOut.String(), cmd.ProcessState.ExitCode()
}

func (s subject) testLaunch(t *testing.T) {
	t.Run("the_highest_shared_version", func(t *testing.T) {
		p, err := goplugin.Launch(t.Context(), s.path, goplugin.Accept(behaviourv1plugin.ActorSpec, behaviourv2plugin.EditionSpec))
		must(t, err)
		defer p.Close()
		equal(t, "version", p.Version(), 2)
		equalLists(t, "services", slices.Sorted(maps.Keys(p.Capabilities().Services)), "behaviour.v2.Edition")
		edition, err := behaviourv2plugin.DispenseEdition(p)
		must(t, err)
		name, err := edition.Name(bounded(t), new(emptypb.Empty))
		must(t, err)
		equal(t, "edition", name.GetValue(), "second")
		wantIs(t, p.Invoke(bounded(t), "/behaviour.v1.Actor/Unary", script.Of(), new(pb.Transcript)), errors.ErrUnsupported)
	})
	t.Run("no_shared_version", func(t *testing.T) {
		newer := behaviourv1plugin.ActorSpec.Protocol
		newer.Version = 3
		_, err := goplugin.Launch(t.Context(), s.path, goplugin.Accept(newer))
		equal(t, "the plugin's versions", fmt.Sprint(wantAs[*goplugin.VersionError](t, err).PluginVersions), "[1 2]")
	})
	t.Run("another_host's_cookie", func(t *testing.T) {
		other := behaviourv1plugin.ActorSpec.Protocol
		other.CookieValue = "other"
		_, err := goplugin.Launch(t.Context(), s.path, goplugin.Accept(other), goplugin.WithLogger(slog.New(slog.DiscardHandler)))
		failure := wantAs[*goplugin.LaunchError](t, err)
		equal(t, "exit status", failure.ExitCode, 1)
		contains(t, "the cause", failure.Err.Error(), "another")
	})
	t.Run("by_hand", func(t *testing.T) {
		stdout, stderr, status := s.byHand(t)
		equal(t, "stdout", stdout, "")
		equal(t, "exit status", status, 1)
		contains(t, "stderr", stderr, "is a plugin")
	})
	t.Run("the_description", func(t *testing.T) {
		stdout, _, status := s.byHand(t, "GOPLUGIN_DESCRIBE=1", setupEntry(t, &pb.Setup{RequireStage: true, OnStart: []*pb.Script{script.Of(script.Exit(9))}}))
		equal(t, "exit status", status, 0)
		var got handshake.Description
		must(t, json.Unmarshal([]byte(stdout), &got))
		slices.SortFunc(got.Protocols, func(a, b handshake.Protocol) int { return a.Version - b.Version })
		protocol := func(version int, services ...string) handshake.Protocol {
			return handshake.Protocol{Family: "behaviour", Version: version, CookieKey: "GOPLUGIN_COOKIE", CookieValue: "behaviour", Services: services}
		}
		want := handshake.Description{
			Format: 1, Name: "behaviour", Version: "1.2.3", Features: []string{"scripts"}, Requires: []string{"behaviour.v1.Stage"},
			Protocols: []handshake.Protocol{protocol(1, "behaviour.v1.Actor", "behaviour.v1.Edition"), protocol(2, "behaviour.v2.Edition")},
		}
		if !reflect.DeepEqual(got, want) {
			t.Errorf("description: got %+v, want %+v", got, want)
		}
	})
	t.Run("a_required_host_service", func(t *testing.T) {
		needy := withSetup(t, &pb.Setup{RequireStage: true})
		s.launch(t, needy).wantServing(t)
		_, _, err := behaviourv1plugin.LaunchActor(t.Context(), s.path, needy)
		contains(t, "the cause", wantAs[*goplugin.LaunchError](t, err).Err.Error(), "behaviour.v1.Stage")
	})
	t.Run("plaintext", func(t *testing.T) {
		s.launch(t, goplugin.WithInsecurePlaintext()).do(t, script.Nest(2, script.Echo("in the clear"))).want(t, "in the clear")
	})
	t.Run("awkward_surroundings", func(t *testing.T) {
		// The locale cannot encode the text, and a proxy would swallow any callback that used it.
		const proxy = "http://proxy.invalid:1"
		p := s.launch(t, goplugin.WithWorkDir("/"), goplugin.WithEnv("LC_ALL=C", "http_proxy="+proxy, "https_proxy="+proxy, "grpc_proxy="+proxy))
		p.do(t, script.Stdout("snow ☃"), script.Nest(2, script.Echo("direct"))).want(t, "direct")
		p.log.await(t, "snow ☃")
	})
	t.Run("a_pinned_file", func(t *testing.T) {
		data, err := os.ReadFile(s.path)
		must(t, err)
		s.launch(t, goplugin.WithSHA256(fmt.Sprintf("%x", sha256.Sum256(data)))).wantServing(t)
	})
}

func (s subject) testHooks(t *testing.T) {
	t.Run("in_order", func(t *testing.T) {
		p := s.launch(t, withSetup(t, &pb.Setup{
			OnStart:    []*pb.Script{script.Of(script.Info("step: start 1")), script.Of(script.Stdout("1|1|not a handshake"), script.Info("step: start 2"))},
			OnShutdown: []*pb.Script{script.Of(script.Info("step: shutdown 1")), script.Of(script.Info("step: shutdown 2"))},
		}))
		p.do(t, script.Info("step: call")).want(t)
		must(t, p.Close())
		equalLists(t, "the log", p.log.messages("step: "), "step: start 1", "step: start 2", "step: call", "step: shutdown 2", "step: shutdown 1")
	})
	t.Run("can_call_the_host", func(t *testing.T) {
		p := s.launch(t, withSetup(t, &pb.Setup{
			OnStart:    []*pb.Script{script.Of(script.Nest(1, script.Info("host: starting")))},
			OnShutdown: []*pb.Script{script.Of(script.Nest(1, script.Info("host: stopping")))},
		}))
		equalLists(t, "calls before the launch returned", p.log.messages("host: "), "host: starting")
		must(t, p.Close())
		equalLists(t, "calls before Close returned", p.log.messages("host: "), "host: starting", "host: stopping")
	})
	for name, step := range map[string]*pb.Step{"an_error": script.Fail(codes.NotFound, "no database"), "an_exception": script.Explode("no database")} {
		t.Run("at_the_start/"+name, func(t *testing.T) {
			p, err := s.tryLaunch(t, withSetup(t, &pb.Setup{
				OnStart:    []*pb.Script{script.Of(step), script.Of(script.Info("ran: the next start hook"))},
				OnShutdown: []*pb.Script{script.Of(script.Info("ran: the shutdown hook"))},
			}))
			failure := wantAs[*goplugin.LaunchError](t, err)
			equal(t, "phase", failure.Phase, goplugin.PhaseStart)
			contains(t, "the cause", failure.Err.Error(), "no database")
			equalLists(t, "hooks after the failure", p.log.messages("ran: "))
		})
		t.Run("at_shutdown/"+name, func(t *testing.T) {
			p := s.launch(t, withSetup(t, &pb.Setup{OnShutdown: []*pb.Script{script.Of(script.Info("the other hook ran")), script.Of(step)}}))
			err := p.Close()
			contains(t, "the error of Close", fmt.Sprint(err), "exit status", "no database")
			if step.GetFail() != nil { // In Go, a panic outside a handler ends the process there and then.
				contains(t, "the error of Close", fmt.Sprint(err), "exit status 1")
				p.log.await(t, "the other hook ran")
			}
		})
	}
}
