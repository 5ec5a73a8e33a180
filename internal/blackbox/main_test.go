package blackbox_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/grpclog"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/internal/testplugin/probev1/probev1plugin"
	"github.com/goplugin/goplugin/internal/testplugin/probev2/probev2plugin"
)

// modeVariable turns the test binary into a plugin, or a host. Its value is a list of traits.
const modeVariable = "PROBE_MODE"

// A test file adds the behaviour that its tests need to these tables, from its init function.
var (
	// programs are the modes in which the test binary is something other than the probe plugin.
	programs = map[string]func(){}
	// moreTraits are run by a plugin that has the trait, before it serves.
	moreTraits = map[string]func(*probe) []goplugin.ServeOption{}
	// moreOps answer the requests that have the op.
	moreOps = map[string]func(*probe, context.Context, *message) (*message, error){}
)

func init() {
	programs["host"] = func() { hostMain(os.Args[1], os.Args[2]) }
	if os.Getenv(modeVariable) == "panic-in-init" {
		panic("broken configuration")
	}
}

func TestMain(m *testing.M) {
	mode, isChild := os.LookupEnv(modeVariable)
	switch {
	case !isChild:
		// Otherwise each race-built child sleeps for a second as it exits. A race must fail its test.
		must(os.Setenv("GORACE", "atexit_sleep_ms=0 halt_on_error=1"))
		// gRPC prints each status that it cannot encode, which would bury the report of a failure.
		grpclog.SetLoggerV2(grpclog.NewLoggerV2(io.Discard, io.Discard, io.Discard))
		os.Exit(m.Run())
	case programs[mode] != nil:
		programs[mode]()
	default:
		pluginMain(strings.Split(mode, ","))
	}
}

func pluginMain(traits []string) {
	has := func(trait string) bool { return slices.Contains(traits, trait) }
	impl := newProbe()
	awaitGate := watchGate()
	go func() {
		awaitGate()
		close(impl.gate)
	}()
	opts := []goplugin.ServeOption{sentinels, goplugin.OnShutdown(func(context.Context) error {
		slog.Info("cleaned up", "setting", impl.setting.Load())
		return nil
	})}
	switch spec := *probev1plugin.ProbeSpec; {
	case has("old"): // As built before the service had more than one method.
		spec.Methods = spec.Methods[:1]
		opts = append(opts, spec.Bind(impl))
	case has("unimplemented"):
		opts = append(opts, probev1plugin.BindProbe(probev1plugin.UnimplementedProbe{}))
	case has("other-family"):
		opts = append(opts, spec.Bind(impl).At(goplugin.Protocol{Family: "other", Version: 1, CookieKey: "OTHER", CookieValue: "x"}))
	case !has("no-v1"):
		opts = append(opts, spec.Bind(impl))
	}
	for _, trait := range traits {
		opts = append(opts, traitOptions(trait, impl)...)
	}
	if has("foreign") {
		serveForeign(impl)
	}
	goplugin.Serve(opts...)
}

func traitOptions(trait string, impl *probe) []goplugin.ServeOption {
	one := func(opts ...goplugin.ServeOption) []goplugin.ServeOption { return opts }
	if options := moreTraits[trait]; options != nil {
		return options(impl)
	}
	switch trait {
	case "banner":
		fmt.Print("Welcome!\r\n\n\nno newline after this")
	case "v2":
		return one(probev2plugin.BindProbe(echo{}))
	case "v3":
		protocol := probev2plugin.ProbeSpec.Protocol
		protocol.Version = 3
		return one(probev2plugin.BindProbe(echo{}).At(protocol))
	case "extras":
		return one(
			probev2plugin.BindProbe(echo{}).At(goplugin.Protocol{Family: "extra", Version: 7, CookieKey: "EXTRA", CookieValue: "x"}),
			goplugin.BindGRPC(func(r grpc.ServiceRegistrar) {
				server := health.NewServer()
				server.SetServingStatus("mine", grpc_health_v1.HealthCheckResponse_NOT_SERVING)
				grpc_health_v1.RegisterHealthServer(r, server)
			}))
	case "twice":
		return one(probev1plugin.BindProbe(impl))
	case "info":
		return one(goplugin.WithInfo("prober", "1.2.3"), goplugin.WithFeatures("fast"))
	case "small-limit":
		return one(goplugin.WithMaxMessageSize(4096))
	case "short-grace":
		return one(goplugin.WithGracePeriod(500 * time.Millisecond))
	case "long-grace":
		return one(goplugin.WithGracePeriod(patience))
	case "large-limit":
		return one(goplugin.WithMaxMessageSize(16 << 20))
	case "no-lane":
		return one(goplugin.WithoutDirectLane())
	case "stats":
		return one(goplugin.WithMiddleware(goplugin.Middleware{ServerStats: &callCounter{}}))
	case "exit-on-panic":
		return one(goplugin.WithExitOnPanic())
	case "requires":
		return one(goplugin.RequireHostService(probev1plugin.ProbeSpec))
	case "start-fails":
		return one(goplugin.OnStart(func(context.Context) error { return fmt.Errorf("no database: %w", errNotFound) }))
	case "start-exits":
		return one(goplugin.OnStart(func(context.Context) error { os.Exit(4); return nil }))
	case "start-hangs":
		return one(goplugin.OnStart(func(context.Context) error { slog.Info("hook started"); select {} }))
	case "background":
		return one(goplugin.OnStart(impl.startBackground))
	case "shutdown-fails":
		return one(goplugin.OnShutdown(func(context.Context) error { return errors.New("cannot flush") }))
	case "shutdown-hangs":
		return one(goplugin.OnShutdown(func(context.Context) error { select {} }))
	case "shutdown-waits":
		return one(goplugin.OnShutdown(func(ctx context.Context) error {
			slog.Info("hook waiting")
			select {
			case <-impl.gate:
			case <-ctx.Done():
			}
			return nil
		}))
	case "sibling":
		return one(probev2plugin.BindProbe(echo{}).At(probev1plugin.ProbeSpec.Protocol))
	case "shutdown-calls":
		return one(goplugin.OnShutdown(func(ctx context.Context) error {
			_, err := impl.Do(ctx, &message{Op: "callback", Inner: &message{Op: "set", Text: "goodbye"}})
			return err
		}))
	case "intercept":
		return one(goplugin.WithMiddleware(tagging("a")), goplugin.WithMiddleware(tagging("b")))
	}
	return nil
}

// tagging returns middleware that adds its name to the metadata "via" of all that it sees.
func tagging(name string) goplugin.Middleware {
	incoming := func(ctx context.Context) context.Context {
		md, _ := metadata.FromIncomingContext(ctx)
		md.Append("via", "server-"+name)
		return metadata.NewIncomingContext(ctx, md)
	}
	return goplugin.Middleware{
		UnaryClient: func(ctx context.Context, method string, req, reply any, cc *grpc.ClientConn, next grpc.UnaryInvoker, opts ...grpc.CallOption) error {
			_ = cc.Target() // As many real interceptors do.
			return next(metadata.AppendToOutgoingContext(ctx, "via", "client-"+name), method, req, reply, cc, opts...)
		},
		StreamClient: func(ctx context.Context, desc *grpc.StreamDesc, cc *grpc.ClientConn, method string, next grpc.Streamer, opts ...grpc.CallOption) (grpc.ClientStream, error) {
			return next(metadata.AppendToOutgoingContext(ctx, "via", "client-"+name), desc, cc, method, opts...)
		},
		UnaryServer: func(ctx context.Context, req any, _ *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
			return next(incoming(ctx), req)
		},
		StreamServer: func(impl any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, next grpc.StreamHandler) error {
			return next(impl, contextStream{stream, incoming(stream.Context())})
		},
	}
}

type contextStream struct {
	grpc.ServerStream
	ctx context.Context
}

func (s contextStream) Context() context.Context { return s.ctx }

type echo struct{}

func (echo) Echo(_ context.Context, req *wrapperspb.StringValue) (*wrapperspb.StringValue, error) {
	return req, nil
}

// serveForeign is a plugin with none of goplugin's extensions, which also ignores SIGTERM.
func serveForeign(impl *probe) {
	signal.Ignore(syscall.SIGTERM)
	addresses := map[string]string{"unix": os.Getenv("PLUGIN_UNIX_SOCKET_DIR") + "/foreign", "tcp": "127.0.0.1:0"}
	listener, err := net.Listen(foreignNetwork, addresses[foreignNetwork])
	must(err)
	server := grpc.NewServer()
	probev1plugin.BindProbe(impl).Register(server)
	fmt.Printf("1|1|%s|%s|grpc|\r\n", foreignNetwork, listener.Addr())
	must(server.Serve(listener))
}

// hostMain launches a plugin that has a child, says so, and then follows the lines of its stdin.
func hostMain(traits, first string) {
	signal.Notify(make(chan os.Signal, 1), os.Interrupt)
	opts := []goplugin.LaunchOption{goplugin.WithEnv(modeVariable + "=" + traits)}
	if strings.Contains(traits, "foreign") {
		opts = append(opts, goplugin.WithInsecurePlaintext())
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	client, plugin, err := probev1plugin.LaunchProbe(ctx, os.Args[0], opts...)
	must(err)
	defer plugin.Close()
	for op := first; err == nil; _, err = fmt.Scanln(&op) {
		_, err := client.Do(ctx, &message{Op: op})
		fmt.Println("result:", err)
	}
}

func must(err error) {
	if err != nil {
		panic(err)
	}
}
