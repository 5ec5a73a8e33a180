package wrap_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"iter"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/iotest"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/goplugintest"
	"github.com/goplugin/goplugin/wrap/testdata/handles"
	"github.com/goplugin/goplugin/wrap/testdata/handles/handlesplugin"
)

type tradeFunc = func(context.Context, handles.Bundle) (handles.Bundle, error)

type hub struct {
	trade  tradeFunc
	notify atomic.Pointer[func(string) error]
}

func (h *hub) Trade(ctx context.Context, in handles.Bundle) (handles.Bundle, error) {
	return h.trade(ctx, in)
}

func (h *hub) Subscribe(notify func(string) error) error {
	h.notify.Store(&notify)
	return notify("subscribed")
}

// Names uses its arguments only after it has returned.
func (*hub) Names(sessions ...handles.Session) (iter.Seq[string], error) {
	return func(yield func(string) bool) {
		for _, session := range sessions {
			name := "nil"
			if _, own := session.(*resource); own {
				name = "own"
			} else if session != nil {
				name, _ = session.Name()
			}
			if !yield(name) {
				return
			}
		}
	}, nil
}

func launch(t *testing.T, trade tradeFunc, opts ...goplugin.LaunchOption) (handles.Hub, *goplugintest.Plugin) {
	t.Helper()
	return goplugintest.Launch(t, handlesplugin.HubSpec, goplugintest.InProcess(handlesplugin.BindHub(&hub{trade: trade})),
		append([]goplugin.LaunchOption{failOnSilent(t)}, opts...)...)
}

// resource can stand for any handle, and counts how often it is closed.
type resource struct {
	bytes.Buffer
	name    string
	closes  *atomic.Int32
	onClose error
}

func (r *resource) Name() (string, error) { return r.name, nil }

func (r *resource) Close() error {
	if r.closes != nil {
		r.closes.Add(1)
	}
	return r.onClose
}

// tradeInSubprocess uses each of its arguments, and returns handles of its own.
func tradeInSubprocess(_ context.Context, in handles.Bundle) (handles.Bundle, error) {
	if string(in.Padding) == "crash" {
		os.Exit(3)
	}
	if string(in.Padding) == "rows" {
		return handles.Bundle{Rows: crashDuringFirstRow(in.Reader)}, nil
	}
	if string(in.Padding) == "session" {
		return handles.Bundle{Session: &resource{name: "open"}}, nil
	}
	if in.Reader != nil {
		_, first := io.Copy(in.Writer, in.Reader)
		_, second := io.Copy(in.WriteCloser, in.ReadCloser)
		if err := errors.Join(first, second, in.WriteCloser.Close(), in.ReadCloser.Close()); err != nil {
			return handles.Bundle{}, err
		}
	}
	pipe := new(resource)
	return handles.Bundle{
		ReadCloser: pipe, WriteCloser: pipe, Reader: strings.NewReader("read"), File: strings.NewReader(fileContent),
		Session: &resource{name: "session", onClose: os.ErrClosed}, Sessions: []handles.Session{nil, &resource{name: "second"}}, Namer: in.Namer,
		Map: func(f func(int) int, numbers ...int) []int {
			for i, n := range numbers {
				numbers[i] = f(n)
			}
			return numbers
		},
	}, nil
}

const fileContent = "the content of a file"

func TestHandles(t *testing.T) {
	h, _ := goplugintest.Launch(t, handlesplugin.HubSpec, goplugintest.Subprocess("hub"), failOnSilent(t))
	var plainCloses, closes atomic.Int32
	reader, writer := &resource{closes: &plainCloses}, &resource{closes: &plainCloses}
	readCloser, writeCloser := &resource{closes: &closes}, &resource{closes: &closes}
	reader.WriteString("plain")
	readCloser.WriteString(strings.Repeat("large", 100_000))
	out := must(h.Trade(t.Context(), handles.Bundle{Reader: reader, Writer: writer, ReadCloser: readCloser, WriteCloser: writeCloser, Namer: reader}))(t)

	equal(t, "what was copied", writer.String(), "plain")
	equal(t, "the size of the large copy", writeCloser.Len(), 500_000)
	equal(t, "the closes of the closers", closes.Load(), 2)
	equal(t, "the closes of the plain reader and writer", plainCloses.Load(), 0)
	equal(t, "whether an argument came back as itself", out.Namer == handles.Namer(reader), true)
	equal(t, "a nil writer", out.Writer, nil)

	equal(t, "the returned reader", string(must(io.ReadAll(out.Reader))(t)), "read")
	must(io.WriteString(out.WriteCloser, "piped"))(t)
	equal(t, "what went through the returned closers", string(must(io.ReadAll(out.ReadCloser))(t)), "piped")
	if err := iotest.TestReader(out.File, []byte(fileContent)); err != nil {
		t.Errorf("Read, ReadAt and Seek of the user's own interface: %v", err)
	}
	equal(t, "a function that takes a function", out.Map(func(n int) int { return n * n }, 2, 3), []int{4, 9})

	names := must(h.Names(&resource{name: "host"}, out.Sessions[0], out.Sessions[1]))(t)
	equal(t, "the names of variadic sessions", slices.Collect(names), []string{"host", "nil", "own"})
	for range names {
		break // If the plugin went on after this, the loop would panic.
	}

	equal(t, "the session's name", must(out.Session.Name())(t), "session")
	if err := out.Session.Close(); !errors.Is(err, os.ErrClosed) {
		t.Errorf("Close returned %v, want the session's own error", err)
	}
}

func TestReadAtIsNotShort(t *testing.T) {
	content := bytes.Repeat([]byte("0123456789"), 1000)
	h, _ := launch(t, func(context.Context, handles.Bundle) (handles.Bundle, error) {
		return handles.Bundle{File: bytes.NewReader(content)}, nil
	}, goplugin.WithMaxMessageSize(2048))
	buffer := make([]byte, len(content))
	n, err := must(h.Trade(t.Context(), handles.Bundle{}))(t).File.ReadAt(buffer, 3)
	if !errors.Is(err, io.EOF) || !bytes.Equal(buffer[:n], content[3:]) {
		t.Errorf("ReadAt of more than one message = %d, %v; want the %d bytes from offset 3, and io.EOF", n, err, len(content)-3)
	}
}
