package wrap_test

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"testing/fstest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	"github.com/goplugin/goplugin/goplugintest"
	"github.com/goplugin/goplugin/wrap/testdata/exact"
	"github.com/goplugin/goplugin/wrap/testdata/exact/exactplugin"
	"github.com/goplugin/goplugin/wrap/testdata/handles"
	"github.com/goplugin/goplugin/wrap/testdata/handles/handlesplugin"
)

func is[I any](value any) bool {
	_, ok := value.(I)
	return ok
}

func interfacesOf(v any) string {
	return fmt.Sprint(is[io.Reader](v), is[io.Writer](v), is[io.Closer](v), is[io.Seeker](v), is[io.ReaderAt](v), is[io.WriterTo](v),
		is[io.WriterAt](v), is[io.ReaderFrom](v), is[io.ByteScanner](v), is[io.RuneReader](v), is[io.StringWriter](v))
}

func TestOptionalInterfacesOfAReader(t *testing.T) {
	var seen string
	s, _ := serveSubject(t, subject{pass: func(r io.Reader) (io.Reader, error) {
		seen = interfacesOf(r)
		if seeker, ok := r.(io.Seeker); ok {
			_, err := seeker.Seek(1, io.SeekStart)
			return r, err
		}
		return r, nil
	}})
	file := must(os.CreateTemp(t.TempDir(), ""))(t)
	defer func() { _ = file.Close() }()
	text := strings.NewReader("text")
	for _, r := range []io.Reader{text, io.LimitReader(text, 1), io.NopCloser(text), bufio.NewReader(text), new(bytes.Buffer), file} {
		equal(t, "whether the reader came back as itself", must(s.Pass(r))(t) == r, true)
		equal(t, fmt.Sprintf("the interfaces of %T", r), seen, interfacesOf(r))
	}
	equal(t, "what is left after a Seek", text.Len(), 3)
}

func TestFilesCopyThroughProxies(t *testing.T) {
	create := func() *os.File {
		file := must(os.CreateTemp(t.TempDir(), ""))(t)
		t.Cleanup(func() { _ = file.Close() })
		return file
	}
	source, target := create(), create()
	must(source.WriteAt([]byte("text"), 0))(t)
	s, _ := serveSubject(t, subject{pass: func(io.Reader) (io.Reader, error) { return source, nil }})
	proxy := must(s.Pass(nil))(t)
	for _, w := range []io.Writer{target, io.Discard} {
		must(source.Seek(0, io.SeekStart))(t)
		equal(t, "the bytes that were copied", must(io.Copy(w, proxy))(t), 4)
	}
	must(source.Seek(0, io.SeekStart))(t)
	equal(t, "the bytes that the file read", must(target.ReadFrom(proxy))(t), 4)
}

// rare has a combination of io's interfaces that no proxy has.
type rare struct {
	io.ReadSeeker
	io.ByteWriter
}

func TestRareCombinationFails(t *testing.T) {
	value := rare{strings.NewReader("text"), new(bytes.Buffer)}
	s, _ := serveSubject(t, subject{pass: func(io.Reader) (io.Reader, error) { return value, nil }})
	for _, argument := range []io.Reader{value, nil} {
		_, err := s.Pass(argument)
		wantError(t, err, "this io.Reader is also io.Seeker, io.ByteWriter, and no proxy has that combination")
	}
}

func TestNamingARareCombinationMendsIt(t *testing.T) {
	value := struct {
		closing
		rare
	}{closing{closes: new(atomic.Int32)}, rare{strings.NewReader("text"), new(bytes.Buffer)}}
	s, _ := serveSubject(t, subject{open: func(string) exact.File { return value }})
	proxy := must(s.Open(""))(t)
	equal(t, "the interfaces", interfacesOf(proxy), interfacesOf(value))
	equal(t, "the text", string(must(io.ReadAll(proxy.(exact.Rare)))(t)), "text")
}

// closing counts the calls of a Close that its interfaces do not declare.
type closing struct {
	subject
	closes *atomic.Int32
}

func (closing) Name() (string, error) { return "closing", nil }

func (c closing) Close() error {
	c.closes.Add(1)
	return io.ErrClosedPipe
}

func TestAnyProxyIsACloserIfItsValueIs(t *testing.T) {
	value := closing{closes: new(atomic.Int32)}
	plain, _ := serveSubject(t, subject{})
	equal(t, "whether a plain service is a Closer", is[io.Closer](plain), false)
	served, _ := goplugintest.Launch(t, exactplugin.SubjectSpec, goplugintest.InProcess(exactplugin.BindSubject(value)))
	equal(t, "the error of a service's Close", served.(io.Closer).Close(), io.ErrClosedPipe)

	for _, local := range []handles.Namer{value, struct{ handles.Namer }{value}} {
		h, _ := launch(t, func(context.Context, handles.Bundle) (handles.Bundle, error) {
			return handles.Bundle{Namer: local}, nil
		})
		closer, ok := must(h.Trade(t.Context(), handles.Bundle{}))(t).Namer.(io.Closer)
		if equal(t, "whether a result is a Closer", ok, is[io.Closer](local)); ok {
			equal(t, "the error of its Close", closer.Close(), io.ErrClosedPipe)
		}
	}
	equal(t, "the calls of Close", value.closes.Load(), 2)
}

// incidental returns values of an interface that has nothing to do with io.
func incidental() []handles.Namer {
	type namer = handles.Namer
	name, text := closing{}, strings.NewReader("text")
	return []handles.Namer{
		struct{ namer }{name}, &resource{}, namedFile{},
		struct {
			namer
			io.Reader
		}{name, text},
		struct {
			namer
			io.WriterTo
		}{name, text},
		struct {
			namer
			*strings.Builder
		}{name, nil},
		struct {
			namer
			*bufio.Reader
		}{name, nil},
		struct {
			namer
			*bufio.Writer
		}{name, nil},
		struct {
			namer
			rare
		}{name, rare{}},
	}
}

// A bufferedHub and a bufferedSubject are served by one plugin, and each has a buffer's interfaces.
type (
	bufferedHub struct {
		hub
		bytes.Buffer
	}
	bufferedSubject struct {
		subject
		bytes.Buffer
	}
)

func serveIncidental() {
	handlesplugin.ServeHub(&bufferedHub{hub: hub{trade: func(_ context.Context, in handles.Bundle) (handles.Bundle, error) {
		return handles.Bundle{Namer: incidental()[len(in.Padding)]}, nil
	}}}, exactplugin.BindSubject(new(bufferedSubject)))
}

func TestAnyProxyHasItsValuesInterfacesFromIO(t *testing.T) {
	h, plugin := goplugintest.Launch(t, handlesplugin.HubSpec, goplugintest.Subprocess("incidental"), failOnSilent(t))
	for i, local := range incidental() {
		out, err := h.Trade(t.Context(), handles.Bundle{Padding: make([]byte, i)})
		if is[io.ByteWriter](local) && !is[io.Writer](local) {
			wantError(t, err, "pass goplugin wrap --optional handles.Namer=ThatInterface")
			continue
		}
		equal(t, fmt.Sprintf("the interfaces of %T", local), interfacesOf(must(out, err)(t).Namer), interfacesOf(local))
	}

	s := must(exactplugin.DispenseSubject(plugin.Plugin))(t)
	if equal(t, "the interfaces of two services", interfacesOf(h)+interfacesOf(s), strings.Repeat(interfacesOf(new(bytes.Buffer)), 2)); t.Failed() {
		return
	}
	text := strings.Repeat("text", 100_000)
	must(h.(io.Writer).Write([]byte(text)))(t)
	must(io.Copy(s.(io.Writer), h.(io.Reader)))(t)
	equal(t, "whether the text went through both", string(must(io.ReadAll(s.(io.Reader)))(t)) == text, true)
}

func TestReflectionFindsEveryService(t *testing.T) {
	server := grpc.NewServer()
	exactplugin.BindSubject(new(bufferedSubject)).Register(server)
	equal(t, "whether there are optional services", len(server.GetServiceInfo()) > 1, true)
	for name := range server.GetServiceInfo() {
		must(protoregistry.GlobalFiles.FindDescriptorByName(protoreflect.FullName(name)))(t)
	}
}

func TestOptionalInterfacesOfAReaderAt(t *testing.T) {
	text := strings.NewReader("text")
	for _, local := range []io.ReaderAt{text, io.NewSectionReader(text, 1, 2), struct{ io.ReaderAt }{text}} {
		h, _ := launch(t, func(context.Context, handles.Bundle) (handles.Bundle, error) {
			return handles.Bundle{ReaderAt: local}, nil
		})
		proxy := must(h.Trade(t.Context(), handles.Bundle{}))(t).ReaderAt
		equal(t, fmt.Sprintf("the interfaces of %T", local), interfacesOf(proxy), interfacesOf(local))
		if section, ok := local.(*io.SectionReader); ok {
			equal(t, "the size", must(proxy.(io.Seeker).Seek(0, io.SeekEnd))(t), section.Size())
		}
	}
}

func TestOptionalInterfacesOfAFileSystem(t *testing.T) {
	full := fstest.MapFS{"a/b.txt": {Data: []byte("b")}, "c.txt": {}}
	for _, local := range []fs.FS{full, struct{ fs.FS }{full}} {
		files, _ := goplugintest.Launch(t, exactplugin.FilesSpec, goplugintest.InProcess(exactplugin.BindFiles(local)))
		equal(t, "whether it is a GlobFS", is[fs.GlobFS](files), is[fs.GlobFS](local))
		equal(t, "the matches", must(fs.Glob(files, "*/*.txt"))(t), []string{"a/b.txt"})
		for _, name := range []string{"a", "c.txt"} {
			got, want := must(files.Open(name))(t), must(local.Open(name))(t)
			equal(t, name, fmt.Sprint(interfacesOf(got), is[fs.ReadDirFile](got)), fmt.Sprint(interfacesOf(want), is[fs.ReadDirFile](want)))
		}
	}
}

func TestClosedValueStillAnswers(t *testing.T) {
	file := must(os.CreateTemp(t.TempDir(), ""))(t)
	s, _ := serveSubject(t, subject{
		open: func(name string) exact.File {
			if name == "plain" {
				return &resource{}
			}
			return namedFile{file}
		},
		create: func(context.Context) (io.WriteCloser, error) { return os.CreateTemp(t.TempDir(), "") },
	})
	equal(t, "whether a plain file has the interface that --optional named", is[exact.Syncer](must(s.Open("plain"))(t)), false)
	proxy := must(s.Open("real"))(t)
	equal(t, "the errors of Sync and Close", errors.Join(proxy.(exact.Syncer).Sync(), proxy.Close()), nil)
	equal(t, "the name after Close", must(proxy.Name())(t), file.Name())
	equal(t, "the error of a second Close", proxy.Close(), file.Close())

	writer := must(s.Create(t.Context()))(t)
	equal(t, "the error of a writer's Close", writer.Close(), nil)
	_, err := writer.Write([]byte("late"))
	wantError(t, err, "file already closed")
	wantError(t, writer.Close(), "file already closed")
}

type namedFile struct{ *os.File }

func (f namedFile) Name() (string, error) { return f.File.Name(), nil }

// upload is committed by Close, unless its context has ended.
type upload struct {
	io.Writer
	ctx context.Context
}

func (u upload) Close() error { return u.ctx.Err() }

func TestResultKeepsItsContext(t *testing.T) {
	contexts := make(chan context.Context, 1)
	s, _ := serveSubject(t, subject{create: func(ctx context.Context) (io.WriteCloser, error) {
		contexts <- ctx
		return upload{io.Discard, ctx}, nil
	}})
	for _, ctx := range []context.Context{context.Background(), t.Context()} {
		equal(t, "the error of Close", must(s.Create(ctx))(t).Close(), nil)
		equal(t, "the error of the context afterwards", (<-contexts).Err(), nil)
	}
	for range 50 {
		ctx, cancel := context.WithCancel(t.Context())
		w := must(s.Create(ctx))(t)
		<-contexts
		cancel()
		equal(t, "the error of a Close just after a cancellation", w.Close(), context.Canceled)
	}

	ctx, cancel := context.WithCancel(t.Context())
	w := must(s.Create(ctx))(t)
	cancel()
	await(t, "a cancellation with no call after it", (<-contexts).Done())
	equal(t, "the error of Close", w.Close(), context.Canceled)

	ctx, cancel = context.WithTimeout(t.Context(), 300*time.Millisecond)
	defer cancel()
	if w, err := s.Create(ctx); err == nil { // A busy machine may miss the deadline.
		<-ctx.Done()
		equal(t, "the error of a Close after the deadline", w.Close(), context.DeadlineExceeded)
	}
}
