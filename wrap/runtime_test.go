package wrap_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/goplugintest"
	"github.com/goplugin/goplugin/internal/wrap/convert"
	"github.com/goplugin/goplugin/wrap"
	"github.com/goplugin/goplugin/wrap/testdata/exact/exactplugin"
	"github.com/goplugin/goplugin/wrap/testdata/handles"
	"github.com/goplugin/goplugin/wrap/testdata/handles/handlesplugin"
	"github.com/goplugin/goplugin/wrap/testdata/values"
	"github.com/goplugin/goplugin/wrap/testdata/values/valuesplugin"
)

func TestCrashWithNoErrorResult(t *testing.T) {
	var methods []string
	var failures []error
	m, _ := goplugintest.Launch(t, valuesplugin.MirrorSpec, goplugintest.Subprocess("mirror"),
		goplugin.WithRestart(goplugin.RestartPolicy{}),
		goplugin.WithCallErrorHandler(func(method string, err error) { methods, failures = append(methods, method), append(failures, err) }),
	)
	equal(t, "the result of a panic", m.String(), "")
	text, count := m.Join("crash", 1)
	equal(t, "the results of a crash", fmt.Sprintf("%q %d", text, count), `"" 0`)
	m.Sys()
	text, _ = m.Join("again")
	equal(t, "the result after the restart", text, "again[]")

	if equal(t, "the methods that the handler was told of", methods, []string{"Mirror.String", "Mirror.Join", "Mirror.Sys"}); t.Failed() {
		return
	}
	if _, ok := errors.AsType[*goplugin.PanicError](failures[0]); !ok {
		t.Errorf("the first error is %v, want a PanicError", failures[0])
	}
	equal(t, "whether a method that is left out is unsupported", errors.Is(failures[2], errors.ErrUnsupported), true)
	if crash, ok := errors.AsType[*goplugin.CrashError](failures[1]); !ok || crash.ExitCode != 3 {
		t.Errorf("the second error is %v, want a CrashError with exit code 3", failures[1])
	}
}

func TestHostNeedsAHandler(t *testing.T) {
	path := goplugintest.Executable(t, "failing")
	_, _, err := valuesplugin.LaunchMirror(t.Context(), path)
	wantError(t, err, "Mirror.Join, Mirror.Nothing, Mirror.String, Mirror.Sys; pass goplugin.WithCallErrorHandler")
	_, _, err = exactplugin.LaunchSubject(t.Context(), path, goplugin.WithHostServices(handlesplugin.BindHub(&hub{})))
	wantError(t, err, "func(func(int) int, ...int) []int")

	program := goplugintest.InProcess(exactplugin.BindSubject(failing), goplugin.BindGRPC(valuesplugin.BindMirror(mirror{}).Register))
	_, plugin := goplugintest.Launch(t, exactplugin.SubjectSpec, program)
	_, err = valuesplugin.DispenseMirror(plugin.Plugin)
	wantError(t, err, "pass goplugin.WithCallErrorHandler")
}

func TestPluginWithNoHandlerFailsTheCallThatItServes(t *testing.T) {
	h, _ := launch(t, func(_ context.Context, in handles.Bundle) (handles.Bundle, error) {
		return handles.Bundle{Padding: make([]byte, len(in.Map(nil)))}, nil
	})
	_, err := h.Trade(t.Context(), handles.Bundle{Map: func(func(int) int, ...int) []int { panic("no") }})
	equal(t, "whether the call ended with a panic", errors.As(err, new(*goplugin.PanicError)), true)
	wantError(t, err, "has no error result")
}

func TestOptionsApply(t *testing.T) {
	errOwn := errors.New("own")
	var seen []string
	both := goplugin.Sentinels{"test.own": errOwn}
	m, _ := goplugintest.Launch(t, valuesplugin.MirrorSpec, goplugintest.InProcess(valuesplugin.BindMirror(mirror{}), both), both, failOnSilent(t),
		goplugin.WithMiddleware(goplugin.Middleware{UnaryClient: func(ctx context.Context, method string, req, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) error {
			err := invoke(ctx, method, req, reply, conn, opts...)
			seen = append(seen, fmt.Sprint(method, " ", errors.Is(err, errOwn)))
			return err
		}}))
	if _, err := m.Fail(0, t.Context(), errOwn); err != errOwn { //nolint:errorlint // A bare sentinel must arrive as itself.
		t.Errorf("the error is %#v, want the sentinel that the option named", err)
	}
	equal(t, "what the interceptor saw", seen, []string{"/values.v1.Mirror/Fail true"})
}

func TestHostService(t *testing.T) {
	session := &resource{name: "from the host"}
	hostSide := &hub{trade: func(_ context.Context, in handles.Bundle) (handles.Bundle, error) {
		name, err := in.Namer.Name()
		return handles.Bundle{Session: session, Padding: []byte(name)}, err
	}}
	h, _ := launch(t, func(ctx context.Context, _ handles.Bundle) (handles.Bundle, error) {
		host, err := handlesplugin.DispenseHub(goplugin.Host(ctx))
		if err != nil {
			return handles.Bundle{}, err
		}
		return host.Trade(ctx, handles.Bundle{Namer: &resource{name: "from the plugin"}})
	}, goplugin.WithHostServices(handlesplugin.BindHub(hostSide)), goplugin.WithMaxConcurrentCalls(1))
	out := must(h.Trade(t.Context(), handles.Bundle{}))(t)
	equal(t, "what the host read through the plugin's handle", string(out.Padding), "from the plugin")
	equal(t, "whether the host's session came back as itself", out.Session == handles.Session(session), true)
}

func TestDirectLane(t *testing.T) {
	h, _ := launch(t, func(ctx context.Context, in handles.Bundle) (handles.Bundle, error) {
		name, err := in.Namer.Name()
		carrier := fmt.Sprintf("%T", grpc.ServerTransportStreamFromContext(ctx))
		return handles.Bundle{Session: &resource{name: name}, Padding: []byte(carrier)}, err
	})
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	for onLane := false; !onLane; { // Calls move to a lane once there have been enough of them.
		out := must(h.Trade(ctx, handles.Bundle{Namer: &resource{name: "round"}}))(t)
		equal(t, "the name that went there and back", must(out.Session.Name())(t), "round")
		equal(t, "the error of Close", out.Session.Close(), nil)
		onLane = strings.Contains(string(out.Padding), "lane.")
	}
}

func TestOrdinaryGRPC(t *testing.T) {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))(t)
	server := grpc.NewServer()
	valuesplugin.BindMirror(mirror{}).Register(server)
	go func() { _ = server.Serve(listener) }()
	defer server.Stop()
	conn := must(grpc.NewClient(listener.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials())))(t)
	defer func() { _ = conn.Close() }()

	m := must(valuesplugin.DispenseMirror(conn))(t)
	equal(t, "the text", must(m.Echo(t.Context(), values.Value{Text: "\xff"}))(t).Text, "\xff")
	for n := range 2 {
		if _, err := m.Fail(n, t.Context(), fmt.Errorf("find: %w", values.ErrMissing)); !errors.Is(err, values.ErrMissing) {
			t.Errorf("Fail(%d) returned %v, want it to wrap ErrMissing", n, err)
		}
	}
	_, err := must(handlesplugin.DispenseHub(conn))(t).Trade(t.Context(), handles.Bundle{Namer: &resource{}})
	if !errors.Is(err, errors.ErrUnsupported) {
		t.Errorf("with a handle, the error is %v, want ErrUnsupported", err)
	}
}

// grown is values.Value after it gained a field.
type grown struct{ Text, Added string }

func TestStaleCodeIsAnError(t *testing.T) {
	type echo = func(grown) (grown, error)
	spec := wrap.Register(&wrap.Package{Format: convert.Format}, wrap.Service[echo]{
		Name: valuesplugin.MirrorSpec.Service, Protocol: valuesplugin.MirrorSpec.Protocol,
		Methods: []wrap.Method[echo]{wrap.NewMethod[echo, valuesplugin.EchoRequest, valuesplugin.EchoResponse]("Echo", nil)},
		NewClient: func(c *wrap.Client) echo {
			return func(in grown) (out grown, err error) {
				c.Call("Echo", &in, &out, &err)
				return out, err
			}
		},
	})
	call, _ := goplugintest.Launch(t, spec, goplugintest.InProcess(valuesplugin.BindMirror(mirror{})))
	const want = "values.v1.Value has no field for wrap_test.grown.Added; run goplugin wrap again"
	if _, err := call(grown{}); err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("the error is %v, want one with %q", err, want)
	}
}

func TestCodeFromAnotherReleaseSaysSo(t *testing.T) {
	defer func() {
		err, _ := recover().(error)
		wantError(t, err, "a.v1.A comes from another release of goplugin; run goplugin wrap again")
	}()
	wrap.Register(new(wrap.Package), wrap.Service[func()]{Name: "a.v1.A"})
}
