package blackbox_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/stats"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/internal/testplugin/probev1/probev1plugin"
)

func TestAllKinds(t *testing.T) {
	onEveryCarrier(t, func(r *rig) {
		client, plugin := r.launch("")
		equal(r, r.do(client, &message{Text: "hello"}).GetText(), "hello")
		r.ok(errOf(client.Do(r.ctx, nil)))
		differs(r, "the reply when the handler returns nil", r.do(client, &message{Op: "nil"}), nil)
		r.ok(exerciseClient(r.ctx, client))
		equal(r, plugin.Version(), 1)
		equal(r, plugin.Err(), nil)
	})
}

// checkErrors holds for a plugin, a host service and an ordinary server alike.
func checkErrors(r *rig, call func(*message) error) {
	r.Helper()
	fail := func(kind string) error { return call(&message{Op: "fail", Text: kind}) }
	st := status.Convert(fail("details"))
	equal(r, fmt.Sprint(st.Code(), len(st.Details())), "NotFound 1")
	equal(r, st.Message(), "no such key")
	equal(r, st.Details()[0].(*wrapperspb.StringValue).GetValue(), "key")
	for kind, want := range map[string]error{
		"sentinel": errNotFound, "canceled": context.Canceled, "deadline": context.DeadlineExceeded, "unsupported": errors.ErrUnsupported,
	} {
		r.is(fail(kind), want)
		r.isNot(fail("plain"), want)
	}
	equal(r, len(status.Convert(fail("sentinel")).Details()), 0)
	r.says(fail("eof"), "EOF")
	r.isNot(fail("eof"), io.EOF)
	equal(r, status.Code(fail("unavailable")), codes.Unavailable)
	crash, forged := errors.AsType[*goplugin.CrashError](fail("forged"))
	r.check(!forged, "a CrashError that the handler returned arrived as a real crash: %v", crash)
	below(r, "the length of a 20 MiB error on arrival", len(fail("huge").Error()), 2<<20)
	equal(r, status.Code(fail("nil-pointer")), codes.Internal)
}

func TestErrorsCrossTheBoundary(t *testing.T) {
	onEveryCarrier(t, func(r *rig) {
		client, _ := r.launch("", goplugin.WithHostServices(probev1plugin.BindProbe(newProbe())))
		checkErrors(r, func(req *message) error { return errOf(client.Do(r.ctx, req)) })
		checkErrors(r, func(req *message) error { return errOf(client.Do(r.ctx, &message{Op: "callback", Inner: req})) })
		checkErrors(r, func(req *message) error { return client.Both(r.ctx, from(req), discard) })
		equal(r, errOf(client.Do(r.ctx, &message{Op: "fail", Text: "boom"})).Error(), "plugin blackbox.test: Probe.Do: boom")
	})
}

func discard(*message) error { return nil }

func TestOrdinaryGRPC(t *testing.T) {
	r := newRig(t)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	r.ok(err)
	server := grpc.NewServer()
	probev1plugin.BindProbe(newProbe()).Register(sentinels.Registrar(server))
	served := r.background(func() error { return server.Serve(listener) })
	conn, err := grpc.NewClient("passthrough:///"+listener.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials()))
	r.ok(err)
	r.ok(exerciseStreams(r.ctx, conn))
	client, err := probev1plugin.DispenseProbe(sentinels.Conn(conn))
	r.ok(err)
	checkErrors(r, func(req *message) error { return errOf(client.Do(r.ctx, req)) })
	checkErrors(r, func(req *message) error { return client.Down(r.ctx, req, discard) })
	bare, err := probev1plugin.DispenseProbe(conn)
	r.ok(err)
	r.is(errOf(bare.Do(r.ctx, &message{Op: "fail", Text: "unsupported"})), errors.ErrUnsupported)
	// The client of an ordinary server may be anyone, so the panic goes to the server's log.
	defer slog.SetDefault(slog.Default())
	slog.SetDefault(slog.New(r.logs))
	err = errOf(bare.Do(r.ctx, &message{Op: "panic"}))
	equal(r, status.Code(err), codes.Internal)
	r.lacks(fmt.Sprint(err, status.Convert(err).Proto()), "handler bug")
	r.contains(r.logs.await(r, "a handler panicked"), "handler bug")
	r.ok(conn.Close())
	server.Stop()
	r.ok(served())
}

func TestHandlerPanic(t *testing.T) {
	onEveryCarrier(t, func(r *rig) {
		client, plugin := r.launch("")
		other := r.background(func() error { return client.Down(r.ctx, &message{Op: "block"}, discard) })
		r.logs.await(r, "blocked")
		for _, err := range []error{errOf(client.Do(r.ctx, &message{Op: "panic"})), client.Down(r.ctx, &message{Op: "panic"}, discard)} {
			panicked := as[*goplugin.PanicError](r, err)
			equal(r, panicked.Value, "handler bug")
			equal(r, status.Code(err), codes.Internal)
			r.contains(panicked.Stack, "(*probe).misbehave")
			r.says(err, "plugin blackbox.test: Probe.Do")
		}
		r.openGate(plugin.PID())
		r.ok(other())
	})
}

func TestCancellation(t *testing.T) {
	onEveryCarrier(t, func(r *rig) {
		client, _ := r.launch("")
		ctx, cancel := context.WithCancel(r.ctx)
		result := r.block(ctx, client.Do)
		cancel()
		err := result()
		r.is(err, context.Canceled)
		equal(r, status.Code(err), codes.Canceled)
		r.contains(r.logs.await(r, "unblocked"), "context canceled")
		r.is(errOf(client.Do(ctx, &message{})), context.Canceled)
		r.do(client, &message{})
	})
}

func TestDeadline(t *testing.T) {
	onEveryCarrier(t, func(r *rig) {
		client, _ := r.launch("")
		// A caller's own deadline wins over the method's timeout, and reaches the handler.
		resp, err := client.Timed(r.ctx, &message{Op: "deadline"})
		r.ok(err)
		left := time.Duration(resp.GetNumber())
		above(r, "the time left to the handler", left, time.Second)
		atMost(r, "the time left to the handler", left, patience)

		err = errOf(client.Timed(context.Background(), &message{Op: "block"}))
		r.is(err, context.DeadlineExceeded)
		equal(r, status.Code(err), codes.DeadlineExceeded)
		r.do(client, &message{})
	})
}

// TestPathsLookAlike compares all that either side can observe of the same calls.
func TestPathsLookAlike(t *testing.T) {
	fail := &message{Op: "fail", Text: "details"}
	requests := []*message{
		{Op: "context"}, {Op: "headers"}, {Op: "trailers"}, fail,
		{Op: "headers", Inner: fail}, {Op: "trailers", Inner: fail},
	}
	outgoing := []metadata.MD{
		nil, metadata.Pairs("key", "a", "key", "b", "raw-bin", "\x00\xff", "empty", ""),
		{"bad key": {"v"}}, {"key": {"bad\nvalue"}}, {"Upper-Case": {"v"}}, {"user-agent": {"mine"}, "grpc-timeout": {"1n"}},
	}
	var seen [2]strings.Builder
	for i, onLane := range []bool{false, true} {
		t.Run(fmt.Sprint("lane=", onLane), func(t *testing.T) {
			r := newRig(t)
			r.onLane = onLane
			client, plugin := r.launch("", goplugin.WithMaxMessageSize(4096))
			for _, md := range outgoing {
				for _, req := range requests {
					var header, trailer metadata.MD
					ctx := goplugin.ContextWithCallOptions(metadata.NewOutgoingContext(r.ctx, md), grpc.Header(&header), grpc.Trailer(&trailer))
					_, _ = client.Do(ctx, req) // Only gRPC takes a call with these options.
					resp, err := client.Do(metadata.NewOutgoingContext(r.ctx, md), req)
					delete(trailer, "grpc-status-details-bin") // gRPC's encoding of the status, which leaks through.
					fmt.Fprintf(&seen[i], "%s: %q %v %v header=%q trailer=%q\n", req.GetOp(), resp.GetText(), status.Code(err), err, revealed(header), revealed(trailer))
				}
			}
			for _, method := range []string{"/probe.v1.Probe/Down", "/probe.v1.Probe/None", "/none/None", "malformed"} {
				fmt.Fprintln(&seen[i], plugin.Invoke(r.ctx, method, &message{Number: 1}, new(message)))
			}
			equal(r, status.Code(errOf(client.Do(r.ctx, &message{Op: "bad-header"}))), codes.Internal)
			if onLane {
				pool := lanesOf(plugin)
				_, carried := pool.Stats()
				atLeast(r, "the calls that took a lane", carried-r.warmed[pool], uint64(2*len(requests)))
			}
		})
	}
	r := newRig(t)
	r.contains(seen[0].String(), `header=map["content-type":["application/grpc"] "head":["h"] "raw-bin":["\x00\xff"]] trailer=map["tail":["t"]]`)
	r.contains(seen[0].String(), `\"key\":[\"a\" \"b\"]`)
	viaLane := strings.Split(seen[1].String(), "\n")
	for i, viaGRPC := range strings.Split(seen[0].String(), "\n") {
		if viaGRPC != viaLane[i] {
			t.Errorf("\ngrpc: %s\nlane: %s", viaGRPC, viaLane[i])
		}
	}
}

func TestLargeMessages(t *testing.T) {
	onEveryCarrier(t, func(r *rig) {
		client, _ := r.launch("")
		for _, size := range []int{8 << 20, 100 << 20} {
			data := make([]byte, size)
			data[size-1] = 7
			got := r.do(client, &message{Data: data}).GetData()
			equal(r, len(got), size)
			equal(r, got[size-1], 7)
		}
	})
}

func TestMessageLimit(t *testing.T) {
	tooLarge := func(r *rig, client probev1plugin.Probe) {
		for _, req := range []*message{{Op: "make", Number: 5000}, {Op: "pid", Data: make([]byte, 5000)}} {
			err := errOf(client.Do(r.ctx, req))
			r.says(err, "goplugin.WithMaxMessageSize")
			equal(r, status.Code(err), codes.ResourceExhausted)
		}
		r.do(client, &message{Data: make([]byte, 4000)})
	}
	onEveryCarrier(t, func(r *rig) {
		client, _ := r.launch("", goplugin.WithMaxMessageSize(4096))
		tooLarge(r, client)
		client, _ = r.launch("small-limit")
		tooLarge(r, client)
		client, _ = r.launch("small-limit", goplugin.WithMaxMessageSize(2048))
		r.says(errOf(client.Do(r.ctx, &message{Op: "make", Number: 3000})), "2048")
		r.do(client, &message{})
	})
}

func TestInterceptors(t *testing.T) {
	onEveryCarrier(t, func(r *rig) {
		client, _ := r.launch("intercept", goplugin.WithMiddleware(tagging("x")), goplugin.WithMiddleware(tagging("y")),
			goplugin.WithHostServices(probev1plugin.BindProbe(newProbe())))
		ask := &message{Op: "metadata", Text: "via"}
		const down = "client-x,client-y,server-a,server-b"
		equal(r, r.do(client, ask).GetText(), down)
		r.ok(client.Down(r.ctx, ask, func(resp *message) error {
			equal(r, resp.GetText(), down)
			return nil
		}))
		equal(r, r.do(client, &message{Op: "callback", Inner: ask}).GetText(), "client-a,client-b,server-x,server-y")
	})
}

// callCounter is a stats handler.
type callCounter struct{ calls atomic.Int64 }

func (*callCounter) TagRPC(ctx context.Context, _ *stats.RPCTagInfo) context.Context   { return ctx }
func (*callCounter) TagConn(ctx context.Context, _ *stats.ConnTagInfo) context.Context { return ctx }
func (*callCounter) HandleConn(context.Context, stats.ConnStats)                       {}

func (c *callCounter) HandleRPC(_ context.Context, event stats.RPCStats) {
	if _, ok := event.(*stats.Begin); ok {
		c.calls.Add(1)
	}
}

func TestWhenThereIsNoLane(t *testing.T) {
	r := newRig(t)
	launch := func(traits string, opts ...goplugin.LaunchOption) (probev1plugin.Probe, *goplugin.Plugin) {
		client, plugin, err := probev1plugin.LaunchProbe(r.ctx, self(), append(opts, mode(traits), goplugin.WithLogger(slog.New(r.logs)))...)
		r.ok(err)
		t.Cleanup(func() { plugin.Close() })
		return client, plugin
	}
	for traits, want := range map[string]bool{"": true, "no-lane": false, "stats": true} {
		_, plugin := launch(traits)
		hasLanes := lanesOf(plugin) != nil
		r.check(hasLanes == want, "the plugin has lanes: got %t, want %t", hasLanes, want)
	}
	var sent, served callCounter
	client, plugin := launch("", goplugin.WithMiddleware(goplugin.Middleware{ClientStats: &sent, ServerStats: &served}),
		goplugin.WithHostServices(probev1plugin.BindProbe(newProbe())))
	for range 100 {
		r.do(client, &message{Op: "callback"})
	}
	r.ok(plugin.Close())
	equal(r, fmt.Sprint(sent.calls.Load(), served.calls.Load()), "100 100")
}

func TestCapabilities(t *testing.T) {
	r := newRig(t)
	client, plugin := r.launch("info", goplugin.WithInfo("tester", "9"), goplugin.WithFeatures("dry-run"),
		goplugin.WithHostServices(probev1plugin.BindProbe(newProbe())))
	c := plugin.Capabilities()
	equal(r, fmt.Sprintln(c.Name, c.Version, c.Services), "prober 1.2.3 map[probe.v1.Probe:[Both Do Down Repeatable Timed Up]]\n")
	equal(r, fmt.Sprint(c.Feature("fast"), c.Feature("slow"), c.Service("probe.v1.Probe"), c.Service("x")), "yes no yes no")
	equal(r, r.do(client, &message{Op: "capabilities"}).GetText(), "tester yes no yes\n")
}

func TestMissingMethods(t *testing.T) {
	onEveryCarrier(t, func(r *rig) {
		for traits, built := range map[string]goplugin.Support{"old": goplugin.SupportNo, "unimplemented": goplugin.SupportYes} {
			client, plugin := r.launch(traits)
			equal(r, plugin.Capabilities().Method("probe.v1.Probe", "Repeatable"), built)
			r.is(errOf(client.Repeatable(r.ctx, &message{})), errors.ErrUnsupported)
			r.is(client.Down(r.ctx, &message{}, discard), errors.ErrUnsupported)
			r.is(errOf(client.Up(r.ctx, from(&message{}))), errors.ErrUnsupported)
			r.is(client.Both(r.ctx, from(&message{}), discard), errors.ErrUnsupported)
		}
	})
}
