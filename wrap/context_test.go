package wrap_test

import (
	"context"
	"io"
	"net"
	"net/http/httptrace"
	"runtime/pprof"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/goplugintest"
	"github.com/goplugin/goplugin/wrap/testdata/exact"
	"github.com/goplugin/goplugin/wrap/testdata/exact/exactplugin"
	"github.com/goplugin/goplugin/wrap/testdata/values"
	"github.com/goplugin/goplugin/wrap/testdata/values/valuesplugin"
)

type (
	tenantKey struct{}
	namedKey  string
)

// ownContext has values that nothing can list.
type ownContext struct{ context.Context }

// lookUp returns a subject that looks for a key, in a context that it has derived from its own.
func lookUp(key any) subject {
	return subject{create: func(ctx context.Context) (io.WriteCloser, error) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		_ = ctx.Value(key)
		return nil, nil
	}}
}

func TestLookupOfTheCallersValueFails(t *testing.T) {
	valued := context.WithValue(context.WithValue(t.Context(), tenantKey{}, "acme"), namedKey("user"), "ada")
	layered, cancel := context.WithTimeout(metadata.AppendToOutgoingContext(context.WithoutCancel(valued), "a", "b"), time.Hour)
	defer cancel()
	for name, c := range map[string]struct {
		ctx   context.Context
		key   any
		fails bool
	}{
		"a struct":               {layered, tenantKey{}, true},
		"a string":               {layered, namedKey("user"), true},
		"another string":         {layered, namedKey("other"), false},
		"another type":           {layered, "user", false},
		"no values":              {t.Context(), tenantKey{}, false},
		"a hidden value":         {context.WithValue(layered, tenantKey{}, nil), tenantKey{}, false},
		"an unlisted key":        {ownContext{valued}, tenantKey{}, true},
		"no key of the method's": {ownContext{valued}, nil, false},
	} {
		t.Run(name, func(t *testing.T) {
			s, _ := serveSubject(t, lookUp(c.key))
			if _, err := s.Create(c.ctx); c.fails {
				wantError(t, err, "whose value stays in the caller's process")
			} else {
				equal(t, "the error", err, nil)
			}
		})
	}
}

func TestLookupInANestedCallFails(t *testing.T) {
	s, _ := serveSubject(t, subject{create: func(ctx context.Context) (io.WriteCloser, error) {
		host, err := exactplugin.DispenseSubject(goplugin.Host(ctx))
		if err != nil {
			return nil, err
		}
		return host.Create(ctx)
	}}, goplugin.WithHostServices(exactplugin.BindSubject(lookUp(tenantKey{}))))
	must(s.Create(t.Context()))(t)
	_, err := s.Create(context.WithValue(t.Context(), tenantKey{}, "acme"))
	wantError(t, err, "a key of type wrap_test.tenantKey")
}

type tenantWriter struct{ upload }

func (w tenantWriter) Close() error {
	_ = w.ctx.Value(tenantKey{})
	return nil
}

func TestLookupInAKeptContextFails(t *testing.T) {
	s, _ := serveSubject(t, subject{create: func(ctx context.Context) (io.WriteCloser, error) {
		return tenantWriter{upload{io.Discard, ctx}}, nil
	}})
	w := must(s.Create(context.WithValue(t.Context(), tenantKey{}, "acme")))(t)
	wantError(t, w.Close(), "a key of type wrap_test.tenantKey")
}

func TestMiddlewareCanSupplyAValue(t *testing.T) {
	supply := goplugin.WithMiddleware(goplugin.Middleware{UnaryServer: func(
		ctx context.Context, req any, _ *grpc.UnaryServerInfo, handler grpc.UnaryHandler,
	) (any, error) {
		return handler(context.WithValue(ctx, tenantKey{}, "acme"), req)
	}})
	host := hostSubject(t, lookUp(tenantKey{}), supply)
	must(host.Create(context.WithValue(t.Context(), tenantKey{}, "acme")))(t)
}

func TestContextValuesCanBeLeftOut(t *testing.T) {
	m, _ := goplugintest.Launch(t, valuesplugin.MirrorSpec, goplugintest.InProcess(valuesplugin.BindMirror(mirror{})), failOnSilent(t))
	must(m.Echo(context.WithValue(t.Context(), tenantKey{}, "acme"), values.Value{}))(t)
}

func TestLookupEndsAPluginsMethod(t *testing.T) {
	var deferred, wentOn atomic.Bool
	s, _ := serveSubject(t, subject{create: func(ctx context.Context) (io.WriteCloser, error) {
		defer deferred.Store(true)
		_ = ctx.Value(tenantKey{})
		wentOn.Store(true)
		return nil, nil
	}})
	_, err := s.Create(context.WithValue(t.Context(), tenantKey{}, "acme"))
	wantError(t, err, "some or all of the method has run")
	equal(t, "whether the deferred call ran", deferred.Load(), true)
	equal(t, "whether the method went on", wentOn.Load(), false)
}

func TestLookupEndsOnlyTheContextWhereAPanicIsUnsafe(t *testing.T) {
	ended := make(chan error, 1)
	look := func(ctx context.Context) {
		_ = ctx.Value(tenantKey{})
		ended <- ctx.Err()
	}
	plugin, _ := serveSubject(t, subject{create: func(ctx context.Context) (io.WriteCloser, error) {
		var group sync.WaitGroup
		group.Go(func() { look(ctx) })
		group.Wait()
		return nil, nil
	}})
	host := hostSubject(t, subject{create: func(ctx context.Context) (io.WriteCloser, error) {
		look(ctx)
		return nil, nil
	}})
	for _, s := range []exact.Subject{plugin, host} {
		_, err := s.Create(context.WithValue(t.Context(), tenantKey{}, "acme"))
		wantError(t, err, "a key of type wrap_test.tenantKey")
		equal(t, "the context's error after the lookup", await(t, "the lookup", ended), context.Canceled)
	}
}

func TestLabelsStayWithTheCaller(t *testing.T) {
	s, _ := serveSubject(t, subject{create: func(ctx context.Context) (io.WriteCloser, error) {
		_, isLabelled := pprof.Label(ctx, "job")
		equal(t, "whether the method found a label", isLabelled, false)
		return nil, nil
	}})
	must(s.Create(pprof.WithLabels(context.WithValue(t.Context(), tenantKey{}, "acme"), pprof.Labels("job", "a"))))(t)
}

// dialAndRequest looks for hooks as a dial does, and then as an HTTP request does.
func dialAndRequest(ctx context.Context) (io.WriteCloser, error) {
	_, _ = new(net.Dialer).DialContext(ctx, "no such network", "")
	_ = httptrace.ContextClientTrace(ctx)
	return nil, nil
}

func TestLookupOfTheCallersHooksFails(t *testing.T) {
	s := launchScripted(t)
	valued := context.WithValue(t.Context(), tenantKey{}, "acme")
	forHTTP := httptrace.WithClientTrace(valued, &httptrace.ClientTrace{GetConn: func(string) {}})
	forDials := httptrace.WithClientTrace(valued, &httptrace.ClientTrace{ConnectStart: func(_, _ string) {}})
	for key, ctx := range map[string]context.Context{"": valued, "httptrace.": forHTTP, "nettrace.": forDials} {
		for _, ctx := range []context.Context{ctx, ownContext{ctx}} {
			if _, err := s.Create(ctx); key == "" {
				equal(t, "the error with no hooks", err, nil)
			} else {
				wantError(t, err, "a key of type "+key)
			}
		}
	}
}
