package interop_test

import (
	"context"
	"fmt"
	"io"
	"path/filepath"
	"strings"
	"testing"

	"go.opentelemetry.io/otel/trace"
	"google.golang.org/grpc"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/examples/wrap/search"
	"github.com/goplugin/goplugin/examples/wrap/search/searchplugin"
	"github.com/goplugin/goplugin/goplugintest"
	"github.com/goplugin/goplugin/internal/tooling/testtool"
	"github.com/goplugin/goplugin/interop/internal/harness"
	"github.com/goplugin/goplugin/wrap/testdata/handles"
	"github.com/goplugin/goplugin/wrap/testdata/handles/handlesplugin"
)

func failOnSilent(t *testing.T) goplugin.LaunchOption {
	return goplugin.WithCallErrorHandler(func(method string, err error) { t.Errorf("%s: %v", method, err) })
}

func TestWrappedInterfaceInOtherLanguages(t *testing.T) {
	root := testtool.Root(t)
	for source, build := range map[string]func(t testtool.TB, dir, protoDir, source string) string{
		"python/finder.py": testtool.PythonPlugin, "typescript/finder.ts": testtool.TypeScriptPlugin,
	} {
		t.Run(filepath.Dir(source), func(t *testing.T) {
			path := build(t, t.TempDir(), filepath.Join(root, "examples/wrap/search/searchplugin"), filepath.Join(root, "interop/testdata/wrap", source))
			finder, plugin, err := searchplugin.LaunchFinder(t.Context(), path, goplugin.WithStrictSchema(), failOnSilent(t))
			harness.Must(t, err)
			defer plugin.Close()

			// A byte that is not UTF-8 is there a character like any other.
			harness.Equal(t, "the results of Find", fmt.Sprint(finder.Find("caf\xe9\xe8", "\xe9")), "3 true")
			stats, err := finder.Index(t.Context(), io.NopCloser(strings.NewReader("tea or tea")))
			harness.Must(t, err)
			harness.Equal(t, "the words", fmt.Sprint(stats.Words), "map[or:1 tea:2]")
			_, err = finder.Index(t.Context())
			harness.Is(t, "the error with no documents", err, search.ErrNoDocuments)
		})
	}
}

type tracedHub struct{ handles.Hub }

func (tracedHub) Trade(ctx context.Context, _ handles.Bundle) (handles.Bundle, error) {
	_ = trace.SpanFromContext(ctx)
	return handles.Bundle{}, nil
}

// Many libraries start spans whether or not their program traces anything.
func TestWrappedMethodMayLookForASpan(t *testing.T) {
	program := goplugintest.InProcess(handlesplugin.BindHub(tracedHub{}))
	hub, _ := goplugintest.Launch(t, handlesplugin.HubSpec, program, failOnSilent(t))
	_, err := hub.Trade(trace.ContextWithSpanContext(t.Context(), trace.SpanContext{}), handles.Bundle{})
	harness.Must(t, err)
}

func TestWrappedResultsEndInOtherLanguages(t *testing.T) {
	root := testtool.Root(t)
	for source, build := range map[string]func(t testtool.TB, dir, protoDir, source string) string{
		"python/hub.py": testtool.PythonPlugin, "typescript/hub.ts": testtool.TypeScriptPlugin,
	} {
		t.Run(filepath.Dir(source), func(t *testing.T) {
			path := build(t, t.TempDir(), filepath.Join(root, "wrap/testdata/handles/handlesplugin"), filepath.Join(root, "interop/testdata/wrap", source))
			for name, use := range map[string]func(*testing.T, handles.Hub, *harness.Transcript){
				"closed": func(t *testing.T, hub handles.Hub, _ *harness.Transcript) {
					out, err := hub.Trade(t.Context(), handles.Bundle{})
					harness.Must(t, err)
					harness.Must(t, out.ReadCloser.Close())
					harness.Must(t, out.Session.Close())
				},
				"refused": func(t *testing.T, hub handles.Hub, _ *harness.Transcript) {
					_, err := hub.Trade(goplugin.ContextWithCallOptions(t.Context(), grpc.MaxCallRecvMsgSize(1)), handles.Bundle{})
					harness.Fails(t, err, "larger than max")
				},
				"shared_too_late": func(t *testing.T, hub handles.Hub, log *harness.Transcript) {
					ctx, cancel := context.WithCancel(t.Context())
					defer cancel()
					go func() { _, _ = hub.Trade(ctx, handles.Bundle{Padding: []byte("wait")}) }()
					log.Await(t, "waiting")
				},
			} {
				t.Run(name, func(t *testing.T) {
					log := new(harness.Transcript)
					hub, plugin, err := handlesplugin.LaunchHub(t.Context(), path, goplugin.WithLogger(log.Logger()), failOnSilent(t))
					harness.Must(t, err)
					defer plugin.Close()
					use(t, hub, log)
					log.Await(t, "the file is closed")
					log.Await(t, "the session is released")
					harness.Must(t, plugin.Close())
					harness.Equal(t, "the releases", strings.Count(log.String(), "the session is released"), 1)
					harness.Equal(t, "whether Close ran", strings.Contains(log.String(), "the method Close has run"), name == "closed")
				})
			}
		})
	}
}
