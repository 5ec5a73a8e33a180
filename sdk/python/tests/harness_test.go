//go:build unix

// Package tests checks, under a real host, what only a plugin in Python can do or get wrong.
// The behaviour suite covers what all languages share.
package tests

import (
	"context"
	"errors"
	"io"
	"path/filepath"
	"reflect"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/internal/runtime/lane"
	"github.com/goplugin/goplugin/internal/testplugin/probev1"
	"github.com/goplugin/goplugin/internal/testplugin/probev1/probev1plugin"
	"github.com/goplugin/goplugin/internal/tooling/testtool"
)

// patience bounds each wait. Only a failing test uses it up.
const patience = time.Minute

const protoDir = "../../../internal/testplugin/proto"

type message = probev1.Message

var errMissing = errors.New("missing")

func TestPlugin(t *testing.T) {
	path := testtool.PythonPlugin(t, t.TempDir(), protoDir, "probe/probe_plugin.py")
	p := launch(t, path)
	t.Run("exceptions", p.testExceptions)
	t.Run("errors", p.testErrors)
	t.Run("streams", p.testStreams)
	t.Run("scopes", p.testScopes)
	t.Run("handles", p.testHandles)
	t.Run("process", p.testProcess)
	must(t, p.Close())
	t.Run("schema", func(t *testing.T) { testSchema(t, path) })
	intercepted := filepath.Join(filepath.Dir(path), "intercepted_plugin.py")
	t.Run("interceptors", func(t *testing.T) { testInterceptors(t, intercepted) })
	t.Run("async interceptors", func(t *testing.T) { testInterceptors(t, intercepted, goplugin.WithEnv("PROBE_ASYNC=1")) })
	t.Run("protobuf in pure Python", func(t *testing.T) {
		pure := launch(t, path, goplugin.WithEnv("PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION=python"))
		t.Run("errors", pure.testErrors)
		t.Run("streams", pure.testStreams)
		t.Run("handles", pure.testHandles)
	})
	t.Run("errors on gRPC", launch(t, path, goplugin.WithoutDirectLane()).testErrors)
	t.Run("lanes", func(t *testing.T) { testLanes(t, path) })
	t.Run("life", func(t *testing.T) { testLife(t, path) })
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func bounded(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	return ctx
}

// session is a running plugin and the host's side of it.
type session struct {
	*goplugin.Plugin
	probe  probev1plugin.Probe
	host   *host
	output *output
}

func launch(t *testing.T, path string, opts ...goplugin.LaunchOption) *session {
	t.Helper()
	p := &session{host: &host{lent: make(chan *message, 1), uploads: make(chan error, 1)}, output: newOutput()}
	var err error
	p.probe, p.Plugin, err = probev1plugin.LaunchProbe(bounded(t), path,
		goplugin.WithHostServices(probev1plugin.BindProbe(p.host)), goplugin.WithOutput(p.output, p.output),
		goplugin.Sentinels{"probe.missing": errMissing}, goplugin.WithLaunchOptions(opts...))
	must(t, err)
	t.Cleanup(func() { _ = p.Close() }) // The tests about stopping check the error themselves.
	return p
}

func (p *session) do(t *testing.T, req *message) *message {
	t.Helper()
	reply, err := p.probe.Do(bounded(t), req)
	must(t, err)
	return reply
}

// host is the host's Probe. It echoes, and reports the readers and the uploads that it gets.
type host struct {
	probev1plugin.UnimplementedProbe
	lent    chan *message
	uploads chan error
	// onLanes counts the calls of Do that lanes have carried.
	onLanes atomic.Int64
}

func (h *host) Do(ctx context.Context, req *message) (*message, error) {
	transport := reflect.Indirect(reflect.ValueOf(grpc.ServerTransportStreamFromContext(ctx)))
	if transport.Type().PkgPath() == reflect.TypeFor[lane.Pool]().PkgPath() {
		h.onLanes.Add(1)
	}
	if len(req.GetReaders()) > 0 {
		h.lent <- req
	}
	reply := &message{Text: req.GetText()}
	if deadline, ok := ctx.Deadline(); ok {
		reply.Number = int64(time.Until(deadline).Round(time.Hour))
	}
	return reply, nil
}

func (h *host) Up(_ context.Context, recv func() (*message, error)) (*message, error) {
	for {
		req, err := recv()
		if req.GetOp() == "refuse" {
			return nil, status.Error(codes.OutOfRange, "enough")
		}
		if h.uploads <- err; err != nil {
			return nil, err
		}
	}
}

// output collects what a plugin prints.
type output struct {
	lines chan string
	mu    sync.Mutex
	text  string
}

func newOutput() *output { return &output{lines: make(chan string, 1<<14)} }

func (o *output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.text += string(p)
	for {
		line, rest, whole := strings.Cut(o.text, "\n")
		if !whole {
			return len(p), nil
		}
		o.text = rest
		o.lines <- line
	}
}

// await returns the next line that contains text.
func (o *output) await(t *testing.T, text string) string {
	t.Helper()
	for ctx := bounded(t); ; {
		select {
		case line := <-o.lines:
			if strings.Contains(line, text) {
				return line
			}
		case <-ctx.Done():
			t.Fatalf("the plugin did not print %q", text)
		}
	}
}

func readAll(t *testing.T, p *session, holder *message) (string, error) {
	t.Helper()
	reader, err := goplugin.OpenReader(bounded(t), p.Plugin, holder.GetReaders()[0])
	must(t, err)
	data, err := io.ReadAll(reader)
	return string(data), errors.Join(err, reader.Close())
}
