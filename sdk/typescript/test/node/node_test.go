//go:build unix

package node

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"testing/iotest"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/gopluginpb"
	"github.com/goplugin/goplugin/internal/behaviour"
	pb "github.com/goplugin/goplugin/internal/behaviour/behaviourv1"
	"github.com/goplugin/goplugin/internal/behaviour/behaviourv1/behaviourv1plugin"
	"github.com/goplugin/goplugin/internal/behaviour/script"
	"github.com/goplugin/goplugin/internal/runtime/schema"
	"github.com/goplugin/goplugin/internal/runtime/wire"
	"github.com/goplugin/goplugin/internal/tooling/testtool"
)

func TestRuntime(t *testing.T) {
	path := testtool.TypeScriptPlugin(t, t.TempDir(), filepath.Join(testtool.Root(t), "internal", "behaviour", "proto"), "plugin.ts")
	project := filepath.Dir(path)
	host := &hostActor{received: make(chan struct{}, 1), ended: make(chan error, 1)}
	s := launch(t, path, goplugin.WithStrictSchema(), goplugin.WithHostServices(behaviourv1plugin.BindActor(host)))
	t.Run("printing at import time", func(t *testing.T) {
		s.awaitLog(t, "printed before the runtime was imported")
		s.awaitLog(t, "printed after the runtime was imported")
		s.awaitLog(t, `level=WARN msg="logged at import time"`)
		s.awaitLog(t, "count=3")
	})
	t.Run("thrown values", s.testThrownValues)
	t.Run("services", s.testServices)
	t.Run("readers and writers", s.testReadersAndWriters)
	t.Run("a reader over an argument", s.testRelay)
	t.Run("a string keeps its byte order marks", func(t *testing.T) {
		for _, text := range []string{"\uFEFF", "\uFEFF\uFEFFa", "a\uFEFF"} {
			s.want(t, "farewell", &pb.Script{Farewell: text}, text)
		}
	})
	t.Run("uploads", func(t *testing.T) { s.testUploads(t, host) })
	t.Run("the host's header and trailer", func(t *testing.T) { s.want(t, "headerAndTrailer", nil, "top|hat tail|end") })
	t.Run("the metadata key __proto__ is refused", func(t *testing.T) {
		_, err := s.actor.Unary(metadata.AppendToOutgoingContext(t.Context(), "__proto__", "a"), new(pb.Script))
		if !strings.Contains(fmt.Sprint(err), "the metadata key __proto__") {
			t.Errorf("got %v, want an error that names the key", err)
		}
	})
	t.Run("nesting ends with the handler", func(t *testing.T) {
		ctx := metadata.AppendToOutgoingContext(t.Context(), wire.ChainKey, "1")
		during, err := s.actor.Unary(ctx, script.Of(script.Echo("keepContext")))
		if err != nil || string(during.GetResults()[0].GetData()) != "true" {
			t.Fatalf("whether the running handler is nested: %v, %v; want true", during, err)
		}
		s.want(t, "isKeptNested", nil, "false")
	})
	t.Run("the schema is the same as in Go", s.testSchema)
	t.Run("large headers", func(t *testing.T) { testLargeHeaders(t, path) })
	t.Run("interceptors", func(t *testing.T) { testInterceptors(t, filepath.Join(project, "intercepted.js")) })
	t.Run("bundles", func(t *testing.T) { testBundles(t, project) })
	t.Run("the plugin's own file as a child", func(t *testing.T) { testOwnChildren(t, project) })
	t.Run("two copies of the runtime", func(t *testing.T) { testTwoCopies(t, project) })
	t.Run("crashes", func(t *testing.T) { testCrashes(t, path) })
	t.Run("attaching", func(t *testing.T) { testAttaching(t, path) })
}

func (s *session) testThrownValues(t *testing.T) {
	for action, want := range map[string]error{
		"throwSentinel": behaviour.ErrNotFound, "readMissingFile": fs.ErrNotExist, "abortedTimer": context.DeadlineExceeded,
	} {
		if _, err := s.do(t, action, nil); !errors.Is(err, want) {
			t.Errorf("%s: %v; want an error that is %q", action, err, want)
		}
	}
	wantPanic := func(err error, want string) {
		t.Helper()
		if recovered, ok := errors.AsType[*goplugin.PanicError](err); !ok || !strings.Contains(recovered.Value, want) {
			t.Errorf("got %v, want a PanicError whose value has %q", err, want)
		}
	}
	for action, want := range map[string]string{
		"throwString": "only a string", "throwHalfAnEmoji": "Error: \uFFFD",
		"misspellAnOption": "there is no option timeout", "misspellAHandler": "name it name",
	} {
		_, err := s.do(t, action, nil)
		wantPanic(err, want)
	}
	_, err := s.actor.Timed(t.Context(), new(pb.Script))
	wantPanic(err, "fields of behaviour.v1.Transcript, and got undefined")
	s.want(t, "ping", nil, "pong")
}

func (s *session) testRelay(t *testing.T) {
	source, _, err := goplugin.ShareReader(t.Context(), s, strings.NewReader("read after the call"))
	if err != nil {
		t.Fatal(err)
	}
	result, err := s.do(t, "relay", source)
	relayed := new(gopluginpb.ReaderHandle)
	if err = errors.Join(err, proto.Unmarshal([]byte(result), relayed)); err != nil {
		t.Fatal(err)
	}
	r, err := goplugin.OpenReader(t.Context(), s, relayed)
	if err != nil {
		t.Fatal(err)
	}
	if got, err := io.ReadAll(r); err != nil || string(got) != "read after the call" {
		t.Errorf("the relayed reader gave %q, %v", got, err)
	}
}

type edition struct{ closed chan struct{} }

func (edition) Name(context.Context, *emptypb.Empty) (*wrapperspb.StringValue, error) {
	return wrapperspb.String("the host's"), nil
}

func (e edition) Close() error {
	close(e.closed)
	return nil
}

func (s *session) testServices(t *testing.T) {
	own := edition{make(chan struct{})}
	handle, _, err := goplugin.ShareService(t.Context(), s, behaviourv1plugin.BindEdition(own))
	if err != nil {
		t.Fatal(err)
	}
	s.want(t, "openService", handle, "the host's")
	await(t, "the host's service to be closed", own.closed)
	if _, err := s.do(t, "openService", handle); !errors.Is(err, goplugin.ErrInvalidHandle) {
		t.Errorf("using a closed handle: %v; want ErrInvalidHandle", err)
	}

	s.fetch(t, "shareService", handle)
	shared, closer, err := goplugin.OpenService(s, behaviourv1plugin.EditionSpec, handle)
	if err != nil {
		t.Fatal(err)
	}
	if name, err := shared.Name(t.Context(), new(emptypb.Empty)); err != nil || name.GetValue() != "shared" {
		t.Errorf("Name through the handle = %q, %v; want shared", name.GetValue(), err)
	}
	if err := s.Invoke(t.Context(), "/behaviour.v1.Edition/Name", new(emptypb.Empty), new(wrapperspb.StringValue)); !errors.Is(err, errors.ErrUnsupported) {
		t.Errorf("Name without the handle: %v; want ErrUnsupported", err)
	}
	if err := closer.Close(); err != nil {
		t.Error(err)
	}
	s.awaitLog(t, "service closed")
	if _, err := shared.Name(t.Context(), new(emptypb.Empty)); !errors.Is(err, goplugin.ErrInvalidHandle) {
		t.Errorf("Name after Close: %v; want ErrInvalidHandle", err)
	}
}

// tally counts the calls to a reader.
type tally struct {
	io.Reader
	reads, closes chan struct{}
}

func (r tally) Read(p []byte) (int, error) {
	r.reads <- struct{}{}
	return r.Reader.Read(p)
}

func (r tally) Close() error {
	r.closes <- struct{}{}
	return nil
}

func (s *session) testReadersAndWriters(t *testing.T) {
	t.Run("a generator runs on demand, and its error is never a clean end", func(t *testing.T) {
		handle := new(gopluginpb.ReaderHandle)
		s.fetch(t, "shareGenerator", handle)
		reader, err := goplugin.OpenReader(t.Context(), s, handle)
		if err != nil {
			t.Fatal(err)
		}
		s.want(t, "produced", nil, "0")
		if _, err := io.ReadFull(reader, make([]byte, len("chunk "))); err != nil {
			t.Fatal(err)
		}
		s.want(t, "produced", nil, "1")
		for _, want := range []string{"1chunk 2", ""} {
			if rest, err := io.ReadAll(reader); string(rest) != want || !strings.Contains(fmt.Sprint(err), "the source broke") {
				t.Errorf("read %q, %v; want %q and the generator's error", rest, err, want)
			}
		}
	})
	t.Run("leaving a loop closes the handle, with nothing read ahead", func(t *testing.T) {
		reader := tally{iotest.OneByteReader(strings.NewReader("abc")), make(chan struct{}, 4), make(chan struct{}, 4)}
		handle, _, err := goplugin.ShareReader(t.Context(), s, reader)
		if err != nil {
			t.Fatal(err)
		}
		s.want(t, "readOneChunk", handle, "a")
		if len(reader.reads) != 1 || len(reader.closes) != 1 {
			t.Errorf("the call made %d reads and %d closes, want one of each", len(reader.reads), len(reader.closes))
		}
	})
	for _, action := range []string{"writeAndForget", "endAndForget"} {
		t.Run(action+" loses nothing, or fails the call", func(t *testing.T) {
			written := make(chanWriter, 2)
			handle, lease, err := goplugin.ShareWriter(t.Context(), s, written)
			if err != nil {
				t.Fatal(err)
			}
			s.want(t, action, handle, "")
			lease.Release()
			var text string
			for len(written) > 0 {
				text += <-written
			}
			if text != "not awaited" {
				t.Errorf("the call returned when the host had %q, want %q", text, "not awaited")
			}
			if _, err := s.do(t, action, handle); !errors.Is(err, goplugin.ErrInvalidHandle) {
				t.Errorf("with a released handle: %v; want ErrInvalidHandle", err)
			}
		})
	}
	t.Run("an array of responses that is cut short has its handles closed", func(t *testing.T) {
		err := s.actor.ServerStream(t.Context(), new(pb.Script), func(*pb.Result) error { return nil })
		if !strings.Contains(fmt.Sprint(err), "has no field misspelt") {
			t.Errorf("got %v, want an error that names the misspelt field", err)
		}
		s.awaitLog(t, "closed 1")
	})
}

// chanWriter passes on what is written.
type chanWriter chan string

func (w chanWriter) Write(p []byte) (int, error) {
	w <- string(p)
	return len(p), nil
}

// hostActor reports how an upload from the plugin has ended.
type hostActor struct {
	behaviourv1plugin.UnimplementedActor
	received chan struct{}
	ended    chan error
}

func (h *hostActor) ClientStream(_ context.Context, recv func() (*pb.Script, error)) (*pb.Transcript, error) {
	_, err := recv()
	h.received <- struct{}{}
	if err == nil {
		_, err = recv()
	}
	h.ended <- err
	return nil, err
}

func (h *hostActor) Unary(ctx context.Context, _ *pb.Script) (*pb.Transcript, error) {
	select {
	case <-h.received:
	case <-ctx.Done():
	}
	return new(pb.Transcript), ctx.Err()
}

func (*hostActor) Timed(ctx context.Context, _ *pb.Script) (*pb.Transcript, error) {
	return new(pb.Transcript), errors.Join(
		grpc.SetHeader(ctx, metadata.Pairs("x-header", "top", "x-header", "hat")),
		grpc.SetTrailer(ctx, metadata.Pairs("x-trailer", "tail", "x-trailer", "end")))
}

// testUploads checks that half of a stream never passes for all of it. Node's HTTP/2 ends a stream as it resets it.
func (s *session) testUploads(t *testing.T, host *hostActor) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	returned := make(chan error, 1)
	go func() {
		_, err := s.actor.ClientStream(ctx, upload(&pb.Script{Farewell: "first half"}, func() error {
			<-ctx.Done()
			return ctx.Err()
		}))
		returned <- err
	}()
	s.awaitLog(t, "first half")
	cancel()
	if err := await(t, "the cancelled call", returned); !errors.Is(err, context.Canceled) {
		t.Errorf("the cancelled call: %v; want Canceled", err)
	}
	if log := s.awaitLog(t, "upload: "); !strings.Contains(log, "upload: cut short") {
		t.Errorf("the plugin took a cancelled upload for a whole one:\n%s", log)
	}

	if _, err := s.do(t, "breakAnUpload", nil); !strings.Contains(fmt.Sprint(err), "the source broke") {
		t.Errorf("breakAnUpload: %v; want the generator's error", err)
	}
	if err := await(t, "the host's handler", host.ended); err == nil || errors.Is(err, io.EOF) {
		t.Errorf("the host's second recv: %v; want a cancellation", err)
	}
}

func (s *session) testSchema(t *testing.T) {
	request, part := &wire.SchemaRequest{Package: "behaviour.v1", Offset: 7, Size: 1 << 20}, new(wire.SchemaPart)
	if err := s.Invoke(t.Context(), wire.MethodReadSchema, request, part); err != nil {
		t.Fatal(err)
	}
	if got, want := part.GetData(), schema.Read(request).GetData(); len(want) == 0 || !bytes.Equal(got, want) {
		t.Errorf("the serialized schema is\n%q\nwant\n%q", got, want)
	}
}

func testCrashes(t *testing.T, path string) {
	for _, test := range []struct{ action, argument, want string }{
		{"throwLater", "", "uncaught exception: "},
		{"rejectLater", "", "unhandled rejection: nobody awaits this"},
		{"throwString", "exit-on-panic", "only a string"},
	} {
		_, err := launch(t, path, goplugin.WithArgs(test.argument)).do(t, test.action, nil)
		if _, crashed := errors.AsType[*goplugin.CrashError](err); !crashed || !strings.Contains(err.Error(), test.want) {
			t.Errorf("%s: %v; want a CrashError that quotes %q", test.action, err, test.want)
		}
	}
}

func testAttaching(t *testing.T, path string) {
	cmd := exec.CommandContext(t.Context(), path)
	cmd.Env = append(os.Environ(), "GOPLUGIN_DEBUG=1")
	stdout, err := cmd.StdoutPipe()
	if err := errors.Join(err, cmd.Start()); err != nil {
		t.Fatal(err)
	}
	var file string
	for lines := bufio.NewScanner(stdout); file == "" && lines.Scan(); {
		_, quoted, _ := strings.Cut(lines.Text(), "GOPLUGIN_ATTACH=")
		file = strings.Trim(quoted, "'")
	}
	details, err := os.ReadFile(file)
	if err != nil {
		t.Fatal(err)
	}
	for range 2 { // One host follows another.
		s := launch(t, path, goplugin.WithAttach(string(details)), goplugin.WithHostServices(behaviourv1plugin.BindActor(new(hostActor))))
		s.want(t, "headerAndTrailer", nil, "top|hat tail|end")
		if err := s.Close(); err != nil {
			t.Error(err)
		}
	}
	if err := errors.Join(cmd.Process.Signal(os.Interrupt), cmd.Wait()); err != nil {
		t.Errorf("after Ctrl-C: %v; want exit status 0", err)
	}
	if _, err := os.Stat(file); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the attach details after the exit: %v; want them removed", err)
	}
}
