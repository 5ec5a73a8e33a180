package wrap_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"
	"google.golang.org/grpc"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/goplugintest"
	"github.com/goplugin/goplugin/wrap/testdata/handles"
	"github.com/goplugin/goplugin/wrap/testdata/handles/handlesplugin"
)

// A handle holds on to its value, so these tests know that a handle has ended when its value is collected.

const patience = 30 * time.Second

func await[T any](t *testing.T, what string, events <-chan T) (event T) {
	t.Helper()
	select {
	case event = <-events:
	case <-time.After(patience):
		t.Fatalf("timed out waiting for %s", what)
	}
	return event
}

// ledger makes resources, and counts what becomes of them.
type ledger struct{ alive, closes atomic.Int32 }

func (l *ledger) resource() *resource {
	r := &resource{name: "resource", closes: &l.closes}
	l.alive.Add(1)
	runtime.AddCleanup(r, func(l *ledger) { l.alive.Add(-1) }, l)
	return r
}

// closersInBundle is how many of a bundle's types have a Close method.
const closersInBundle = 4

func (l *ledger) bundle() handles.Bundle {
	captured := l.resource()
	return handles.Bundle{
		Reader: l.resource(), ReadCloser: l.resource(), Writer: l.resource(), WriteCloser: l.resource(),
		Session: l.resource(), Sessions: []handles.Session{l.resource()}, Namer: l.resource(),
		Map: func(func(int) int, ...int) []int { return []int{captured.Len()} },
	}
}

// settle waits until every resource has been collected, and checks how many were closed.
func (l *ledger) settle(t *testing.T, closes int32) {
	t.Helper()
	for deadline := time.Now().Add(patience); l.alive.Load() > 0; runtime.GC() {
		if time.Now().After(deadline) {
			t.Fatalf("%d shared values are still held, want none", l.alive.Load())
		}
		runtime.Gosched()
	}
	equal(t, "the number of closes", l.closes.Load(), closes)
}

func wantInvalid(t *testing.T, what string, err error) {
	t.Helper()
	if !errors.Is(err, goplugin.ErrInvalidHandle) {
		t.Errorf("%s failed with %v, want ErrInvalidHandle", what, err)
	}
}

func checkGoroutines(t *testing.T) {
	before := goleak.IgnoreCurrent()
	t.Cleanup(func() { goleak.VerifyNone(t, before) })
}

func TestArgumentsEndWithTheCall(t *testing.T) {
	checkGoroutines(t)
	for name, outcome := range map[string]func(ctx context.Context, cancel func()) error{
		"return": func(context.Context, func()) error { return nil },
		"error":  func(context.Context, func()) error { return io.ErrClosedPipe },
		"panic":  func(context.Context, func()) error { panic("no") },
		"cancel": func(ctx context.Context, cancel func()) error { cancel(); <-ctx.Done(); return nil },
	} {
		t.Run(name, func(t *testing.T) {
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			received := make(chan handles.Bundle, 1)
			h, _ := launch(t, func(ctx context.Context, in handles.Bundle) (handles.Bundle, error) {
				received <- in
				return handles.Bundle{}, outcome(ctx, cancel)
			})
			var l ledger
			if _, err := h.Trade(ctx, l.bundle()); (err == nil) != (name == "return") {
				t.Fatalf("the call's error is %v", err)
			}
			in := await(t, "the arguments", received)
			l.settle(t, 0)
			if name != "cancel" {
				_, err := in.Namer.Name()
				wantInvalid(t, "a later call", err)
				equal(t, "whether its error names the directive", strings.Contains(fmt.Sprint(err), "//goplugin:keep"), true)
				_, err = in.Writer.Write([]byte("late"))
				wantInvalid(t, "a later write", err)
			}
			runtime.KeepAlive(in)
		})
	}
	t.Run("crash", func(t *testing.T) {
		h, _ := goplugintest.Launch(t, handlesplugin.HubSpec, goplugintest.Subprocess("hub"), failOnSilent(t), goplugin.WithRestart(goplugin.RestartPolicy{}))
		var l ledger
		in := l.bundle()
		in.Padding = []byte("crash")
		if _, err := h.Trade(t.Context(), in); !errors.As(err, new(*goplugin.CrashError)) {
			t.Fatalf("the error is %v, want a CrashError", err)
		}
		l.settle(t, 0)
		equal(t, "a session's name after the restart", must(must(h.Trade(t.Context(), handles.Bundle{}))(t).Session.Name())(t), "session")
	})
}

func TestCancellingUnblocksARead(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	failed := make(chan error, 1)
	h, _ := launch(t, func(_ context.Context, in handles.Bundle) (handles.Bundle, error) {
		_, err := io.ReadAll(in.Reader)
		failed <- err
		return handles.Bundle{}, err
	})
	unblock := make(chan struct{})
	go func() {
		_, _ = h.Trade(ctx, handles.Bundle{Reader: readerFunc(func([]byte) (int, error) {
			cancel()
			<-unblock
			return 0, io.EOF
		})})
	}()
	defer close(unblock)
	if err := await(t, "the plugin's Read to return", failed); !errors.Is(err, context.Canceled) {
		t.Errorf("the Read failed with %v, want context.Canceled", err)
	}
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

func TestArgumentsLastAsLongAsTheResults(t *testing.T) {
	h, _ := launch(t, func(_ context.Context, in handles.Bundle) (handles.Bundle, error) {
		return handles.Bundle{ReadCloser: io.NopCloser(io.LimitReader(in.Reader, 4)), Session: &resource{}}, nil
	})
	var l ledger
	source := l.resource()
	source.WriteString("late read")
	out := must(h.Trade(t.Context(), handles.Bundle{Reader: source}))(t)
	if err := out.Session.Close(); err != nil {
		t.Fatal(err)
	}
	equal(t, "what the result read from the argument", string(must(io.ReadAll(out.ReadCloser))(t)), "late")
	equal(t, "the error of Close", out.ReadCloser.Close(), nil)
	l.settle(t, 0)
	runtime.KeepAlive(out)
}

type signalsClose chan struct{}

func (c signalsClose) Close(context.Context) error {
	close(c)
	return nil
}

func TestResultsEnd(t *testing.T) {
	checkGoroutines(t)
	serve := func(l *ledger) tradeFunc {
		return func(_ context.Context, in handles.Bundle) (handles.Bundle, error) {
			out := l.bundle()
			out.Padding = make([]byte, 4*len(in.Padding))
			return out, nil
		}
	}
	t.Run("when closed", func(t *testing.T) {
		var l ledger
		h, _ := launch(t, func(context.Context, handles.Bundle) (handles.Bundle, error) {
			return handles.Bundle{ReadCloser: l.resource(), WriteCloser: l.resource(), Session: l.resource()}, nil
		})
		out := must(h.Trade(t.Context(), handles.Bundle{}))(t)
		if err := errors.Join(out.ReadCloser.Close(), out.WriteCloser.Close(), out.Session.Close()); err != nil {
			t.Fatal(err)
		}
		l.settle(t, 3)
	})
	t.Run("when closed with a context that is done", func(t *testing.T) {
		closed := make(signalsClose)
		h, _ := launch(t, func(context.Context, handles.Bundle) (handles.Bundle, error) {
			return handles.Bundle{Conn: closed}, nil
		})
		ctx, cancel := context.WithCancel(t.Context())
		out := must(h.Trade(ctx, handles.Bundle{}))(t)
		cancel()
		if err := out.Conn.Close(ctx); !errors.Is(err, context.Canceled) {
			t.Errorf("Close returned %v, want context.Canceled", err)
		}
		await(t, "the value to be closed", closed)
	})
	t.Run("when dropped", func(t *testing.T) {
		var l ledger
		h, _ := launch(t, serve(&l))
		must(h.Trade(t.Context(), handles.Bundle{}))(t)
		l.settle(t, 0) // The values may be in use elsewhere.
	})
	t.Run("when the response is too large", func(t *testing.T) {
		var l ledger
		h, _ := launch(t, serve(&l), goplugin.WithMaxMessageSize(4096))
		if _, err := h.Trade(t.Context(), handles.Bundle{Padding: make([]byte, 2048)}); err == nil {
			t.Fatal("the call succeeded, want an error about its size")
		}
		l.settle(t, closersInBundle)
	})
	t.Run("when the response cannot be written", func(t *testing.T) {
		var l ledger
		program := goplugintest.InProcess(handlesplugin.BindHub(&hub{trade: serve(&l)}), goplugin.WithMaxMessageSize(4096))
		h, _ := goplugintest.Launch(t, handlesplugin.HubSpec, program, failOnSilent(t))
		_, err := h.Trade(t.Context(), handles.Bundle{Padding: make([]byte, 2048)})
		wantError(t, err, "WithMaxMessageSize")
		l.settle(t, closersInBundle)
	})
	t.Run("when the caller gives up before the handler returns", func(t *testing.T) {
		var l ledger
		ctx, cancel := context.WithCancel(t.Context())
		h, _ := launch(t, func(ctx context.Context, _ handles.Bundle) (handles.Bundle, error) {
			out := l.bundle()
			cancel()
			<-ctx.Done()
			return out, nil
		})
		if _, err := h.Trade(ctx, handles.Bundle{}); !errors.Is(err, context.Canceled) {
			t.Fatalf("the error is %v, want context.Canceled", err)
		}
		l.settle(t, closersInBundle)
	})
	t.Run("when the caller gives up after the handler has returned", func(t *testing.T) {
		var l ledger
		ctx, cancel := context.WithCancel(t.Context())
		late := goplugin.WithMiddleware(goplugin.Middleware{UnaryServer: func(ctx context.Context, req any, _ *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
			resp, err := handle(ctx, req)
			cancel()
			<-ctx.Done()
			return resp, err
		}})
		h, _ := goplugintest.Launch(t, handlesplugin.HubSpec, goplugintest.InProcess(handlesplugin.BindHub(&hub{trade: serve(&l)}), late), failOnSilent(t))
		if _, err := h.Trade(ctx, handles.Bundle{}); !errors.Is(err, context.Canceled) {
			t.Fatalf("the error is %v, want context.Canceled", err)
		}
		l.settle(t, closersInBundle)
	})
	t.Run("when the caller crashes", func(t *testing.T) {
		var l ledger
		var held handles.Bundle
		h, plugin := launch(t, func(ctx context.Context, in handles.Bundle) (_ handles.Bundle, err error) {
			host, err := handlesplugin.DispenseHub(goplugin.Host(ctx))
			if err == nil {
				held, err = host.Trade(ctx, in)
			}
			return handles.Bundle{}, err
		}, goplugin.WithHostServices(handlesplugin.BindHub(&hub{trade: serve(&l)})), goplugin.WithRestart(goplugin.RestartPolicy{}))
		must(h.Trade(t.Context(), handles.Bundle{}))(t)
		plugin.Crash()
		l.settle(t, closersInBundle)
		runtime.KeepAlive(&held)
	})
	t.Run("when their owner crashes", func(t *testing.T) {
		h, plugin := goplugintest.Launch(t, handlesplugin.HubSpec, goplugintest.Subprocess("hub"), failOnSilent(t), goplugin.WithRestart(goplugin.RestartPolicy{}))
		var l ledger
		out := must(h.Trade(t.Context(), handles.Bundle{Session: l.resource()}))(t)
		plugin.Crash()
		_, err := out.Session.Name()
		wantInvalid(t, "a call to a result of the process that crashed", err)
		l.settle(t, 0)
		runtime.KeepAlive(out)
	})
}

func TestKeptArguments(t *testing.T) {
	impl := new(hub)
	h, _ := goplugintest.Launch(t, handlesplugin.HubSpec, goplugintest.InProcess(handlesplugin.BindHub(impl)), failOnSilent(t))
	var l ledger
	events := make(chan string, 2)
	subscribe := func(result error) error {
		captured := l.resource()
		return h.Subscribe(func(event string) error {
			events <- event + captured.String()
			return result
		})
	}
	if err := errors.Join(subscribe(nil), (*impl.notify.Load())("later")); err != nil {
		t.Fatal(err)
	}
	equal(t, "the events", []string{<-events, <-events}, []string{"subscribed", "later"})
	impl.notify.Store(nil)
	l.settle(t, 0)

	if err := subscribe(io.ErrClosedPipe); err == nil {
		t.Fatal("Subscribe succeeded, want its callback's error")
	}
	wantInvalid(t, "a callback whose call had failed", (*impl.notify.Load())("later"))
	l.settle(t, 0)
}
