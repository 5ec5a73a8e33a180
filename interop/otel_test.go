package interop_test

import (
	"context"
	"fmt"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"go.opentelemetry.io/contrib/instrumentation/google.golang.org/grpc/otelgrpc"
	"go.opentelemetry.io/otel/propagation"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/internal/tooling/testtool"
	echov1 "github.com/goplugin/goplugin/interop/gen/echo/v1"
	"github.com/goplugin/goplugin/interop/gen/echo/v1/echov1plugin"
	"github.com/goplugin/goplugin/interop/internal/harness"
)

func tracing(provider *sdktrace.TracerProvider) goplugin.Option {
	opts := []otelgrpc.Option{otelgrpc.WithTracerProvider(provider), otelgrpc.WithPropagators(propagation.TraceContext{})}
	return goplugin.WithMiddleware(goplugin.Middleware{
		ClientStats: otelgrpc.NewClientHandler(opts...),
		ServerStats: otelgrpc.NewServerHandler(opts...),
	})
}

// spanPrinter exports each span as a line of text.
type spanPrinter func(line string)

func (spanPrinter) Shutdown(context.Context) error { return nil }

func (p spanPrinter) ExportSpans(_ context.Context, spans []sdktrace.ReadOnlySpan) error {
	for _, s := range spans {
		p(fmt.Sprintf("span %s %s trace %s parent %s id %s",
			s.SpanKind(), s.Name(), s.SpanContext().TraceID(), s.Parent().SpanID(), s.SpanContext().SpanID()))
	}
	return nil
}

// relay passes each call on to the host, as the scripts in testdata/trace do.
type relay struct{}

func hostEcho(ctx context.Context) echov1plugin.Echo {
	host, err := echov1plugin.DispenseEcho(goplugin.Host(ctx))
	if err != nil {
		panic(err)
	}
	return host
}

func (relay) Say(ctx context.Context, note *echov1.Note) (*echov1.Note, error) {
	return hostEcho(ctx).Say(ctx, note)
}

func (relay) Split(ctx context.Context, note *echov1.Note, send func(*echov1.Note) error) error {
	return hostEcho(ctx).Split(ctx, note, send)
}

func (relay) Join(ctx context.Context, recv func() (*echov1.Note, error)) (*echov1.Note, error) {
	return hostEcho(ctx).Join(ctx, recv)
}

func (relay) Chat(ctx context.Context, recv func() (*echov1.Note, error), send func(*echov1.Note) error) error {
	return hostEcho(ctx).Chat(ctx, recv, send)
}

func serveTraced() {
	printer := spanPrinter(func(line string) { fmt.Println("go", line) })
	echov1plugin.ServeEcho(relay{}, tracing(sdktrace.NewTracerProvider(sdktrace.WithSyncer(printer))))
}

// TestOneTraceAcrossAHostAndThreeLanguages sends each kind of call through a plugin in Go, then one
// in TypeScript and then one in Python. Each plugin calls the host, which calls the next plugin.
func TestOneTraceAcrossAHostAndThreeLanguages(t *testing.T) {
	protos, scripts := filepath.Join(testtool.Root(t), "interop", "proto"), filepath.Join("testdata", "trace")
	languages := []struct{ name, path string }{
		{"go", harness.Self(t)},
		{"typescript", testtool.TypeScriptPlugin(t, t.TempDir(), protos, filepath.Join(scripts, "plugin.ts"))},
		{"python", testtool.PythonPlugin(t, t.TempDir(), protos, filepath.Join(scripts, "plugin.py"))},
	}
	var log harness.Transcript
	logger := log.Logger()
	printer := spanPrinter(func(line string) { logger.Info("host " + line) })
	provider := sdktrace.NewTracerProvider(sdktrace.WithSyncer(printer))

	var next echov1plugin.Echo = echo{}
	var plugins []*goplugin.Plugin
	for _, language := range slices.Backward(languages) {
		client, p, err := echov1plugin.LaunchEcho(t.Context(), language.path,
			tracing(provider), goplugin.WithLogger(logger), goplugin.WithEnv(ourTracedPlugin.env()),
			goplugin.WithHostServices(echov1plugin.BindEcho(next)))
		harness.Must(t, err)
		defer p.Close()
		next = client
		plugins = append(plugins, p)
	}
	const rounds = 25 // The first calls take gRPC, and later ones take lanes.
	for range rounds {
		checkEveryKind(t, next)
	}
	for _, p := range slices.Backward(plugins) {
		harness.Must(t, p.Close()) // The log is then complete.
	}

	var hops []string
	for _, language := range languages {
		hops = append(hops, "host client", language.name+" server", language.name+" client", "host server")
	}
	want := make(map[string]int)
	for _, method := range []string{"Say", "Split", "Join", "Chat"} {
		suffix := " echo.v1.Echo/" + method + "\n"
		want[strings.Join(hops, suffix)+suffix] = rounds
	}
	if got := countTraces(log.String()); !maps.Equal(got, want) {
		t.Errorf("the traces, each with its count:\n%v\nwant, with no span for the protocol's own calls:\n%v", got, want)
	}
}

var spanLine = regexp.MustCompile(`(\w+) span (\w+ \S+) trace (\w+) parent (\w+) id (\w+)`)

// countTraces describes each trace in a log by a line for each span, from the root down, and counts
// the traces that are alike. A span that the root does not lead to is a trace of its own.
func countTraces(log string) map[string]int {
	type place struct{ trace, parent string }
	type span struct{ name, id string }
	children := make(map[place][]span)
	for _, match := range spanLine.FindAllStringSubmatch(log, -1) {
		at := place{trace: match[3], parent: match[4]}
		children[at] = append(children[at], span{name: match[1] + " " + match[2], id: match[5]})
	}
	var describe func(at place) string
	describe = func(at place) string {
		var lines strings.Builder
		spans := children[at]
		delete(children, at)
		for _, child := range spans {
			lines.WriteString(child.name + "\n" + describe(place{trace: at.trace, parent: child.id}))
		}
		return lines.String()
	}
	counts := make(map[string]int)
	for at := range children {
		if strings.Trim(at.parent, "0") == "" {
			counts[describe(at)]++
		}
	}
	for at := range children {
		counts[describe(at)]++
	}
	return counts
}
