package interop_test

// These tests run the behaviour suite's plugin of each language under hashicorp/go-plugin's host.

import (
	"context"
	"os"
	"strings"
	"testing"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/go-plugin"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/goplugin/goplugin/internal/behaviour"
	pb "github.com/goplugin/goplugin/internal/behaviour/behaviourv1"
	"github.com/goplugin/goplugin/internal/behaviour/behaviourv1/behaviourv1plugin"
	"github.com/goplugin/goplugin/internal/behaviour/behaviourv2/behaviourv2plugin"
	"github.com/goplugin/goplugin/internal/behaviour/script"
	"github.com/goplugin/goplugin/interop/internal/harness"
)

// bareConn dispenses hashicorp/go-plugin's connection itself.
type bareConn struct{ plugin.NetRPCUnsupportedPlugin }

func (bareConn) GRPCServer(*plugin.GRPCBroker, *grpc.Server) error { return nil }

func (bareConn) GRPCClient(_ context.Context, _ *plugin.GRPCBroker, conn *grpc.ClientConn) (any, error) {
	return conn, nil
}

// newStockHost returns a host of version 1, which has not started its plugin yet.
func newStockHost(t *testing.T, path string, setup *pb.Setup) *underTheirHost {
	t.Helper()
	entry, err := behaviour.SetupEntry(setup)
	harness.Must(t, err)
	h := &underTheirHost{config: &plugin.ClientConfig{
		HandshakeConfig:  plugin.HandshakeConfig{MagicCookieKey: "GOPLUGIN_COOKIE", MagicCookieValue: "behaviour"},
		VersionedPlugins: map[int]plugin.PluginSet{1: {"echo": bareConn{}}},
		Cmd:              harness.Command(path, entry),
		AllowedProtocols: []plugin.Protocol{plugin.ProtocolGRPC},
		AutoMTLS:         true,
	}}
	h.config.Logger = hclog.New(&hclog.LoggerOptions{Output: &h.log, Level: hclog.Trace, JSONFormat: true})
	// A runtime may send what it prints through the stdio stream or through stderr. Either way the host gets it.
	h.config.SyncStdout, h.config.SyncStderr = &h.stdout, &h.stdout
	h.config.Stderr = &h.stdout
	h.Client = plugin.NewClient(h.config)
	t.Cleanup(h.Kill)
	return h
}

// scripted is a plugin's Actor.
type scripted struct{ behaviourv1plugin.Actor }

func (h *underTheirHost) actor(t *testing.T) scripted {
	t.Helper()
	actor, err := behaviourv1plugin.DispenseActor(dispense[*grpc.ClientConn](t, h.Client))
	harness.Must(t, err)
	return scripted{actor}
}

// run returns the data of the results, joined.
func (s scripted) run(ctx context.Context, method pb.CallBack_Method, steps ...*pb.Step) (string, error) {
	var data strings.Builder
	err := behaviour.Call(ctx, s.Actor, method, []*pb.Script{script.Of(steps...)}, func(result *pb.Result) error {
		_, err := data.Write(result.GetData())
		return err
	})
	return data.String(), err
}

func (s scripted) wantServing(t *testing.T) {
	t.Helper()
	for _, method := range script.Kinds {
		got, err := s.run(t.Context(), method, script.Echo("a"), script.Echo("b"))
		harness.Must(t, err)
		harness.Equal(t, method.String(), got, "ab")
	}
}

func TestBehaviourUnderStockHost(t *testing.T) {
	for _, language := range behaviour.Languages {
		t.Run(language.Name, func(t *testing.T) {
			path := language.Build(t, t.TempDir())
			eachSecurity(t, func(t *testing.T, _ string, mutual bool) {
				host := newStockHost(t, path, new(pb.Setup))
				host.config.AutoMTLS = mutual
				host.actor(t).wantServing(t)
				host.checkPromptShutdown(t)
			})
			t.Run("calls", func(t *testing.T) { testStockCalls(t, path) })
			t.Run("launch", func(t *testing.T) { testStockLaunch(t, path, language) })
		})
	}
}

func testStockCalls(t *testing.T, path string) {
	host := newStockHost(t, path, new(pb.Setup))
	actor := host.actor(t)
	do := func(t *testing.T, steps ...*pb.Step) error {
		_, err := actor.run(t.Context(), script.Unary, steps...)
		return err
	}
	t.Run("a large message", func(t *testing.T) { harness.Must(t, do(t, script.Echo(strings.Repeat("x", 8<<20)))) })
	t.Run("a status", func(t *testing.T) {
		err := do(t, script.FailWith(&pb.Failure{Code: int32(codes.NotFound), Message: "gone", Details: []*pb.Pair{script.Pair("key", "value")}}))
		harness.Fails(t, err, "gone")
		harness.Equal(t, "code", status.Code(err), codes.NotFound)
		harness.Equal(t, "details", len(behaviour.FailureOf(err).GetDetails()), 1)
	})
	t.Run("an exception", func(t *testing.T) {
		err := do(t, script.Explode("bang"))
		harness.Fails(t, err, "bang")
		harness.Equal(t, "code", status.Code(err), codes.Internal)
		host.log.Await(t, "explode") // This host shows no stack, so its log must have it.
		actor.wantServing(t)
	})
	t.Run("no host services", func(t *testing.T) {
		transcript, err := actor.Unary(t.Context(), script.Of(script.Recover(script.CallBack(script.Unary, script.Of()))))
		if harness.Must(t, err); len(transcript.GetResults()) != 1 {
			t.Fatalf("got the results %v, want one failure", transcript)
		}
		harness.Equal(t, "the code that the handler saw", codes.Code(transcript.GetResults()[0].GetFailure().GetCode()), codes.Unimplemented)
	})
	t.Run("logs", func(t *testing.T) {
		for level, name := range map[pb.Log_Level]string{pb.Log_LEVEL_DEBUG: "debug", pb.Log_LEVEL_INFO: "info", pb.Log_LEVEL_WARN: "warn", pb.Log_LEVEL_ERROR: "error"} {
			harness.Must(t, do(t, script.Log(level, "at "+name, map[string]string{"disk": "full"})))
			host.log.Await(t, `"@level":"`+name+`","@message":"at `+name+`".*"disk":"full"`)
		}
		// This host does not parse a line of over 64 KiB, so a runtime must shorten the record.
		harness.Must(t, do(t, script.Log(pb.Log_LEVEL_WARN, "long "+strings.Repeat("x", 100<<10), nil)))
		host.log.Await(t, `"@level":"warn","@message":"long xxx`)
	})
	t.Run("prints", func(t *testing.T) {
		// The first is more than a pipe holds, so it would block if it went where nobody reads.
		harness.Must(t, do(t, script.Stdout(strings.Repeat(strings.Repeat("x", 99)+"\n", 2000)), script.Stdout("to stdout"), script.Stderr("to stderr")))
		host.stdout.Await(t, "to stdout")
		host.stdout.Await(t, "to stderr")
	})
	t.Run("an interrupt", func(t *testing.T) {
		harness.Must(t, host.config.Cmd.Process.Signal(os.Interrupt)) // A terminal's Ctrl-C reaches this host's plugins too.
		actor.wantServing(t)
	})
	host.checkPromptShutdown(t)
}

func testStockLaunch(t *testing.T, path string, language behaviour.Language) {
	t.Run("the highest shared version", func(t *testing.T) {
		host := newStockHost(t, path, new(pb.Setup))
		host.config.VersionedPlugins[2], host.config.VersionedPlugins[3] = host.config.VersionedPlugins[1], host.config.VersionedPlugins[1]
		edition, err := behaviourv2plugin.DispenseEdition(dispense[*grpc.ClientConn](t, host.Client))
		harness.Must(t, err)
		name, err := edition.Name(t.Context(), new(emptypb.Empty))
		harness.Must(t, err)
		harness.Equal(t, "edition", name.GetValue(), "second")
	})
	t.Run("hooks that print", func(t *testing.T) {
		setup := &pb.Setup{
			OnStart:    []*pb.Script{script.Of(script.Stdout("printed at the start"))},
			OnShutdown: []*pb.Script{script.Of(script.Info("logged at shutdown"))},
		}
		if language.GuardsStdout {
			setup.Banner = "Welcome!\n"
		}
		host := newStockHost(t, path, setup)
		host.actor(t).wantServing(t)
		host.stdout.Await(t, setup.GetBanner())
		host.stdout.Await(t, "printed at the start")
		host.checkPromptShutdown(t)
		host.log.Await(t, "logged at shutdown")
	})
	for cause, setup := range map[string]*pb.Setup{
		"no database":        {OnStart: []*pb.Script{script.Of(script.Fail(codes.NotFound, "no database"))}},
		"behaviour.v1.Stage": {RequireStage: true},
	} {
		t.Run("fails with "+cause, func(t *testing.T) {
			host := newStockHost(t, path, setup)
			_, err := host.Start()
			harness.Fails(t, err)
			host.log.Await(t, cause)
		})
	}
}
