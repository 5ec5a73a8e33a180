package interop_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"go.opentelemetry.io/contrib/instrumentation/google.golang.org/grpc/otelgrpc"
	"go.opentelemetry.io/otel/propagation"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"

	"github.com/goplugin/goplugin"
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
		p(fmt.Sprintf("span %s %s trace %s parent %s id %s", s.SpanKind(), s.Name(), s.SpanContext().TraceID(), s.Parent().SpanID(), s.SpanContext().SpanID()))
	}
	return nil
}

func serveTraced() {
	provider := sdktrace.NewTracerProvider(sdktrace.WithSyncer(spanPrinter(func(line string) { fmt.Println("plugin", line) })))
	echov1plugin.ServeEcho(echo{ops: map[string]op{
		"host": func(ctx context.Context, note *echov1.Note) (*echov1.Note, error) {
			host, err := echov1plugin.DispenseEcho(goplugin.Host(ctx))
			if err != nil {
				return nil, err
			}
			return host.Join(ctx, (&notes{note.GetText()}).recv)
		},
	}}, tracing(provider))
}

func TestOneTraceSpansHostPluginAndCallback(t *testing.T) {
	harness.Sandbox(t)
	var log harness.Transcript
	logger := log.Logger()
	provider := sdktrace.NewTracerProvider(sdktrace.WithSyncer(spanPrinter(func(line string) { logger.Info("host " + line) })))
	client, p := launch(t, ourTracedPlugin, tracing(provider), goplugin.WithLogger(logger), goplugin.WithHostServices(echov1plugin.BindEcho(echo{})))

	const calls = 50 // Without tracing, this many calls would open a direct lane.
	for range calls {
		ctx, root := provider.Tracer("test").Start(t.Context(), "root")
		_, err := client.Say(ctx, &echov1.Note{Op: "host", Text: "hello"})
		harness.Must(t, err)

		parent := root.SpanContext().SpanID().String()
		for _, span := range []string{
			"host span client echo.v1.Echo/Say", "plugin span server echo.v1.Echo/Say",
			"plugin span client echo.v1.Echo/Join", "host span server echo.v1.Echo/Join",
		} {
			parent = log.Await(t, fmt.Sprintf(`%s trace %s parent %s id (\w+)`, span, root.SpanContext().TraceID(), parent))
		}
		root.End()
	}
	harness.Must(t, p.Close())
	harness.Equal(t, "spans, with none for the protocol's own calls", strings.Count(log.String(), " span "), 5*calls)
}
