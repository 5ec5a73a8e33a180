//go:build unix

package behaviour_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"testing"
	"testing/iotest"

	"google.golang.org/grpc/codes"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/gopluginpb"
	"github.com/goplugin/goplugin/internal/behaviour"
	pb "github.com/goplugin/goplugin/internal/behaviour/behaviourv1"
	"github.com/goplugin/goplugin/internal/behaviour/script"
)

// syncBuffer is a writer that the test may read while the plugin writes.
type syncBuffer struct {
	mu     sync.Mutex
	buffer bytes.Buffer
}

func (b *syncBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buffer.Write(p)
}

func (b *syncBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buffer.String()
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

func (p *session) shareReader(t *testing.T, r io.Reader) (*gopluginpb.ReaderHandle, *goplugin.Lease) {
	t.Helper()
	handle, lease, err := goplugin.ShareReader(t.Context(), p, r)
	must(t, err)
	return handle, lease
}

// readAll reads one of the plugin's handles to its end, and closes it.
func (p *session) readAll(t *testing.T, handle *gopluginpb.ReaderHandle) (string, error) {
	r, err := goplugin.OpenReader(bounded(t), p, handle)
	if err != nil {
		return "", err
	}
	var data strings.Builder
	_, err = io.Copy(&data, r)
	return data.String(), errors.Join(err, r.Close())
}

func (s subject) testHandles(t *testing.T) {
	p := s.launch(t)
	t.Run("of_the_host", p.testHostHandles)
	t.Run("of_the_plugin", p.testPluginHandles)
	t.Run("services_of_the_host", p.testHostServiceHandles)
	t.Run("services_of_the_plugin", p.testPluginServiceHandles)
	t.Run("services_that_come_back", p.testReturnedServiceHandles)
	t.Run("life", p.testHandleLife)
	t.Run("loss", p.testHandleLoss)
	t.Run("stdout_is_never_closed", p.testSharedStdout)
	t.Run("a_clean_close", func(t *testing.T) { must(t, p.Close()) })
}

func (p *session) testHostHandles(t *testing.T) {
	hesitated := false
	hesitate := readerFunc(func([]byte) (int, error) {
		if hesitated = !hesitated; hesitated {
			return 0, nil
		}
		return 0, io.EOF
	})
	for name, test := range map[string]struct {
		reader io.Reader
		want   string
	}{
		"empty":              {strings.NewReader(""), ""},
		"of_many_chunks":     {strings.NewReader(noise(3 << 20)), noise(3 << 20)},
		"byte_by_byte":       {iotest.OneByteReader(strings.NewReader("slowly")), "slowly"},
		"data_with_its_end":  {iotest.DataErrReader(strings.NewReader("at once")), "at once"},
		"with_an_empty_read": {io.MultiReader(strings.NewReader("a"), hesitate, strings.NewReader("b")), "ab"},
	} {
		t.Run("a_reader/"+name, func(t *testing.T) {
			handle, lease := p.shareReader(t, test.reader)
			p.do(t, script.Read(handle)).want(t, test.want)
			await(t, "the plugin to close the handle", lease.Done())
		})
	}
	t.Run("a_reader_that_fails", func(t *testing.T) {
		handle, lease := p.shareReader(t, io.MultiReader(strings.NewReader("some"), iotest.ErrReader(fmt.Errorf("the disk: %w", behaviour.ErrNotFound))))
		wantFailure(t, p.do(t, script.Recover(script.Read(handle))).only(t).GetFailure(),
			&pb.Failure{Code: int32(codes.Unknown), Message: "the disk", Sentinels: []string{"behaviour.not_found"}})
		await(t, "the plugin to close the handle", lease.Done())
	})
	t.Run("cancelling_ends_a_blocked_read", func(t *testing.T) {
		reading, unblock := make(chan struct{}), make(chan struct{})
		defer close(unblock)
		handle, _ := p.shareReader(t, readerFunc(func([]byte) (int, error) {
			close(reading)
			<-unblock
			return 0, io.EOF
		}))
		ctx, cancel := context.WithCancel(bounded(t))
		call := p.start(ctx, script.Unary, script.WithFarewell("the read was given up", script.Read(handle)))
		await(t, "the read", reading)
		cancel()
		wantIs(t, await(t, "the call", call).err, context.Canceled)
		p.log.await(t, "the read was given up")
	})
	t.Run("a_writer", func(t *testing.T) {
		for _, data := range []string{"", "small", noise(3 << 20)} {
			var written syncBuffer
			handle, lease, err := goplugin.ShareWriter(t.Context(), p, &written)
			must(t, err)
			p.do(t, script.Write(handle, data)).want(t)
			equal(t, "written", written.String(), data)
			await(t, "the plugin to close the handle", lease.Done())
		}
	})
	t.Run("a_writer_that_fails", func(t *testing.T) {
		r, w := io.Pipe()
		r.CloseWithError(behaviour.ErrNotFound)
		handle, _, err := goplugin.ShareWriter(t.Context(), p, w)
		must(t, err)
		wantIs(t, p.do(t, script.Write(handle, "lost")).err, behaviour.ErrNotFound)
	})
	t.Run("invalid", func(t *testing.T) {
		released, lease := p.shareReader(t, strings.NewReader("gone"))
		lease.Release()
		live, _ := p.shareReader(t, strings.NewReader("not for them"))
		for name, step := range map[string]*pb.Step{
			"missing":           script.Read(nil),
			"released":          script.Read(released),
			"of_another_owner":  script.Read(&gopluginpb.ReaderHandle{Owner: live.GetOwner() ^ 1, Id: live.GetId()}),
			"of_the_wrong_kind": script.Write(&gopluginpb.WriterHandle{Owner: live.GetOwner(), Id: live.GetId()}, "x"),
		} {
			t.Run(name, func(t *testing.T) { wantIs(t, p.do(t, step).err, goplugin.ErrInvalidHandle) })
		}
	})
	t.Run("many_at_once", func(t *testing.T) {
		var calls []<-chan outcome
		for i := range 32 {
			handle, _ := p.shareReader(t, iotest.OneByteReader(strings.NewReader(fmt.Sprint("reader ", i))))
			calls = append(calls, p.start(bounded(t), script.Kinds[i%len(script.Kinds)], script.Of(script.Read(handle))))
		}
		for i, call := range calls {
			await(t, "a call", call).want(t, fmt.Sprint("reader ", i))
		}
	})
}

func (p *session) testPluginHandles(t *testing.T) {
	t.Run("a_reader", func(t *testing.T) {
		for _, want := range []string{"", "small", noise(3 << 20)} {
			got, err := p.readAll(t, p.do(t, script.ShareReader(want)).only(t).GetReader())
			must(t, err)
			equal(t, "read", got, want)
		}
		p.log.await(t, "reader closed")
	})
	t.Run("small_reads_lose_nothing", func(t *testing.T) {
		r, err := goplugin.OpenReader(bounded(t), p, p.do(t, script.ShareReader("in small pieces")).only(t).GetReader())
		must(t, err)
		must(t, iotest.TestReader(r, []byte("in small pieces")))
		must(t, r.Close())
	})
	t.Run("a_writer", func(t *testing.T) {
		w, err := goplugin.OpenWriter(bounded(t), p, p.do(t, script.ShareWriter()).only(t).GetWriter())
		must(t, err)
		for _, piece := range []string{"in ", "three ", "pieces"} {
			_, err := io.WriteString(w, piece)
			must(t, err)
		}
		must(t, w.Close())
		p.log.await(t, "writer closed: in three pieces")
	})
	t.Run("closed", func(t *testing.T) {
		handle := p.do(t, script.ShareReader("once")).only(t).GetReader()
		_, err := p.readAll(t, handle)
		must(t, err)
		next := p.do(t, script.ShareReader("another")).only(t).GetReader()
		_, err = p.readAll(t, handle)
		wantIs(t, err, goplugin.ErrInvalidHandle)
		got, err := p.readAll(t, next)
		must(t, err)
		equal(t, "the next reader", got, "another")
	})
	t.Run("of_the_wrong_kind", func(t *testing.T) {
		writer := p.do(t, script.ShareWriter()).only(t).GetWriter()
		_, err := p.readAll(t, &gopluginpb.ReaderHandle{Owner: writer.GetOwner(), Id: writer.GetId()})
		wantIs(t, err, goplugin.ErrInvalidHandle)
	})
	t.Run("read_by_a_host_service", func(t *testing.T) {
		handle := p.do(t, script.ShareReader("there and back")).only(t).GetReader()
		p.do(t, script.Nest(1, script.Read(handle))).want(t, "there and back")
	})
}
