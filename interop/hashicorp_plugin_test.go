package interop_test

// These tests run hashicorp/go-plugin's plugin under our host.

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/go-plugin"
	"google.golang.org/grpc"
	"google.golang.org/grpc/health/grpc_health_v1"

	"github.com/goplugin/goplugin"
	echov1 "github.com/goplugin/goplugin/interop/gen/echo/v1"
	"github.com/goplugin/goplugin/interop/gen/echo/v1/echov1plugin"
	"github.com/goplugin/goplugin/interop/internal/harness"
)

func serveTheirs() {
	plugin.Serve(&plugin.ServeConfig{
		HandshakeConfig:  echov1plugin.EchoHandshakeConfig,
		VersionedPlugins: theirVersions(1, 2),
		GRPCServer:       plugin.DefaultGRPCServer,
	})
}

func serveAdapter() {
	plugin.Serve(&plugin.ServeConfig{
		HandshakeConfig: echov1plugin.EchoHandshakeConfig,
		Plugins:         plugin.PluginSet{"echo": &echov1plugin.EchoGRPCPlugin{Impl: echo{}}},
		GRPCServer:      plugin.DefaultGRPCServer,
	})
}

func (e theirEcho) GRPCServer(broker *plugin.GRPCBroker, server *grpc.Server) error {
	ops := theirBrokerOps(broker)
	logger := hclog.New(&hclog.LoggerOptions{Output: os.Stderr, Level: hclog.Trace, JSONFormat: true})
	ops["log"] = func(_ context.Context, note *echov1.Note) (*echov1.Note, error) {
		logger.Trace(note.GetText())
		logger.Warn(note.GetText(), "count", 3)
		return note, nil
	}
	stubServer{echo: echo{name: e.name, ops: ops}}.register(server)
	return nil
}

func theirBrokerOps(broker *plugin.GRPCBroker) map[string]op {
	return map[string]op{
		"offer": func(_ context.Context, note *echov1.Note) (*echov1.Note, error) {
			id := broker.NextId()
			go broker.AcceptAndServe(id, func(opts []grpc.ServerOption) *grpc.Server {
				server := grpc.NewServer(opts...)
				stubServer{echo: echo{name: note.GetText()}}.register(server)
				return server
			})
			return &echov1.Note{BrokerId: id}, nil
		},
		"dial": func(ctx context.Context, note *echov1.Note) (*echov1.Note, error) {
			conn, err := broker.Dial(note.GetBrokerId())
			if err != nil {
				return nil, err
			}
			reply, err := identify(ctx, conn)
			return reply, errors.Join(err, conn.Close())
		},
	}
}

func ourBrokerOps(other func(context.Context) goplugin.Peer) map[string]op {
	return map[string]op{
		"offer": func(ctx context.Context, note *echov1.Note) (*echov1.Note, error) {
			id, _, err := goplugin.BrokerOffer(context.WithoutCancel(ctx), other(ctx), echov1plugin.BindEcho(echo{name: note.GetText()}))
			return &echov1.Note{BrokerId: id}, err
		},
		"dial": func(ctx context.Context, note *echov1.Note) (*echov1.Note, error) {
			conn, closer, err := goplugin.BrokerDial(ctx, other(ctx), note.GetBrokerId())
			if err != nil {
				return nil, err
			}
			reply, err := identify(ctx, conn)
			return reply, errors.Join(err, closer.Close())
		},
	}
}

// checkBroker has each side make two offers, which the other side dials in reverse order.
func checkBroker(t *testing.T, client echov1plugin.Echo, hostOps map[string]op, security string) {
	t.Helper()
	host := echo{ops: hostOps}
	for _, sides := range [][2]echov1plugin.Echo{{host, client}, {client, host}} {
		ids := map[string]uint32{}
		for _, name := range []string{"first", "second"} {
			offer, err := sides[0].Say(t.Context(), &echov1.Note{Op: "offer", Text: name})
			harness.Must(t, err)
			ids[name] = offer.GetBrokerId()
		}
		for _, name := range []string{"second", "first"} {
			reply, err := sides[1].Say(t.Context(), &echov1.Note{Op: "dial", BrokerId: ids[name]})
			harness.Must(t, err)
			harness.Equal(t, "dialled", reply.GetText(), name+" over "+security)
		}
	}
}

func ourSecurity(mutual bool) []goplugin.LaunchOption {
	if mutual {
		return nil
	}
	return []goplugin.LaunchOption{goplugin.WithInsecurePlaintext()}
}

func TestTheirPluginCalls(t *testing.T) {
	eachSecurity(t, func(t *testing.T, security string, mutual bool) {
		for _, r := range []role{theirPlugin, theirAdapterPlugin} {
			client, p := launch(t, r, ourSecurity(mutual)...)
			harness.Equal(t, "security", say(t, client, "security", ""), security)
			checkEveryKind(t, client)
			harness.Equal(t, "capability", p.Capabilities().Service("echo.v1.Echo"), goplugin.SupportUnknown)

			health, err := grpc_health_v1.NewHealthClient(p).Check(t.Context(), &grpc_health_v1.HealthCheckRequest{Service: "plugin"})
			harness.Must(t, err)
			harness.Equal(t, "Ping", health.GetStatus(), grpc_health_v1.HealthCheckResponse_SERVING)
			harness.Must(t, p.Close()) // Close fails if the plugin had to be killed.
		}
	})
}

func TestOurHostBroker(t *testing.T) {
	eachSecurity(t, func(t *testing.T, security string, mutual bool) {
		for _, r := range []role{theirPlugin, ourPlugin} {
			client, p := launch(t, r, ourSecurity(mutual)...)
			checkBroker(t, client, ourBrokerOps(func(context.Context) goplugin.Peer { return p }), security)
		}
	})
}

// SPIRE's plugins dial their host's services under the number 1, which no message tells them.
func TestBrokerOfferWithAChosenID(t *testing.T) {
	harness.Sandbox(t)
	for _, r := range []role{theirPlugin, ourPlugin} {
		var lease *goplugin.Lease
		offer := func(ctx context.Context, peer goplugin.Peer) (err error) {
			lease, err = goplugin.BrokerOfferAs(context.WithoutCancel(ctx), peer, 1, echov1plugin.BindEcho(echo{name: "fixed"}))
			return err
		}
		client, p := launch(t, r, goplugin.WithStartHook(offer))
		dial := func() {
			t.Helper()
			reply, err := client.Say(t.Context(), &echov1.Note{Op: "dial", BrokerId: 1})
			harness.Must(t, err)
			harness.Equal(t, "dialled", reply.GetText(), "fixed over mutual TLS")
		}
		id, _, err := goplugin.BrokerOffer(t.Context(), p, echov1plugin.BindEcho(echo{}))
		harness.Must(t, err)
		harness.Equal(t, "the next free id", id, 2)
		_, err = goplugin.BrokerOfferAs(t.Context(), p, id, echov1plugin.BindEcho(echo{}))
		harness.Fails(t, err, "broker id 2 is taken")
		dial()

		harness.Must(t, p.Reload(t.Context(), harness.Self(t)))
		dial()
		lease.Release()
		harness.Must(t, offer(t.Context(), p))
	}
}

func TestBrokerMistakes(t *testing.T) {
	harness.Sandbox(t)
	client, p := launch(t, theirPlugin)

	id, lease, err := goplugin.BrokerOffer(t.Context(), p, echov1plugin.BindEcho(echo{}))
	harness.Must(t, err)
	lease.Release()
	_, err = client.Say(t.Context(), &echov1.Note{Op: "dial", BrokerId: id})
	harness.Fails(t, err, "Unavailable")

	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	_, _, err = goplugin.BrokerDial(cancelled, p, 99)
	harness.Fails(t, err, "broker id 99 was not offered")

	_, _, err = goplugin.ShareReader(t.Context(), p, strings.NewReader(""))
	harness.Fails(t, err, "handles need goplugin on both sides", "BrokerOffer")

	harness.Must(t, p.Close())
	_, _, err = goplugin.BrokerDial(t.Context(), p, 1)
	harness.Is(t, "dialling a closed plugin", err, goplugin.ErrClosed)
}

func TestTheirPluginNegotiates(t *testing.T) {
	harness.Sandbox(t)
	start := func(protocols ...goplugin.Acceptable) (*goplugin.Plugin, error) {
		return goplugin.Launch(t.Context(), harness.Self(t), goplugin.WithEnv(theirPlugin.env()), goplugin.Accept(protocols...),
			goplugin.WithLogger(new(harness.Transcript).Logger()))
	}
	for want, offered := range map[int][]goplugin.Acceptable{1: {echoAt(1)}, 2: {echoAt(1), echoAt(2), echoAt(3)}} {
		p, err := start(offered...)
		harness.Must(t, err)
		harness.Equal(t, "negotiated", p.Version(), want)
		harness.Equal(t, "served", say(t, newStubClient(p), "name", ""), fmt.Sprint("version ", want))
		harness.Must(t, p.Close())
	}

	_, err := start(echoAt(3))
	if _, ok := errors.AsType[*goplugin.VersionError](err); !ok {
		t.Errorf("got %v, want a VersionError", err)
	}
	harness.Fails(t, err, "upgrade the plugin")

	_, err = start(goplugin.Protocol{Family: "other", CookieKey: "OTHER", CookieValue: "other"})
	harness.Fails(t, err, "built for another host")
}

func TestTheirPluginOutput(t *testing.T) {
	harness.Sandbox(t)
	var log harness.Transcript
	client, _ := launch(t, theirPlugin, goplugin.WithLogger(log.Logger()))

	// hashicorp/go-plugin's plugin would block here if the host did not read its stdio stream.
	say(t, client, "stdout", strings.Repeat("more than a pipe holds\n", 10<<10)+"the end")
	log.Await(t, `level=INFO msg="the end"`)
	harness.Equal(t, "lines", strings.Count(log.String(), "more than a pipe holds"), 10<<10)

	say(t, client, "stderr", "[ERROR] on stderr")
	log.Await(t, `level=ERROR msg="\[ERROR\] on stderr"`)

	say(t, client, "log", "from hclog")
	log.Await(t, `level=DEBUG-4 msg="from hclog"`)
	log.Await(t, `level=WARN msg="from hclog" .*count=3`)
}

func TestTheirPluginCrashes(t *testing.T) {
	harness.Sandbox(t)
	client, p := launch(t, theirPlugin, goplugin.WithRestart(goplugin.RestartPolicy{}))
	say(t, client, "fork", "")
	first := p.PID()

	_, err := client.Say(t.Context(), &echov1.Note{Op: "crash", Text: "last words"})
	crash, ok := errors.AsType[*goplugin.CrashError](err)
	if !ok {
		t.Fatalf("got %v, want a CrashError", err)
	}
	harness.Equal(t, "exit code", crash.ExitCode, 2)
	harness.Contains(t, crash.Stderr, "panic: last words")

	checkBroker(t, client, ourBrokerOps(func(context.Context) goplugin.Peer { return p }), "mutual TLS")
	harness.Differs(t, "the PID after the restart", p.PID(), first)
}
