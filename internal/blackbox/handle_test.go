package blackbox_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"testing/iotest"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/gopluginpb"
	"github.com/goplugin/goplugin/internal/testplugin/probev1/probev1plugin"
	"github.com/goplugin/goplugin/internal/testplugin/probev2/probev2plugin"
)

func readers(handles ...*gopluginpb.ReaderHandle) []*gopluginpb.ReaderHandle { return handles }

func (r *rig) shareReader(plugin *goplugin.Plugin, reader io.Reader) ([]*gopluginpb.ReaderHandle, *goplugin.Lease) {
	r.Helper()
	handle, lease, err := goplugin.ShareReader(r.ctx, plugin, reader)
	r.ok(err)
	return readers(handle), lease
}

// closer records a Close, which returns err.
type closer struct {
	io.Reader
	io.Writer
	err    error
	closed atomic.Int64
}

func (c *closer) Close() error {
	c.closed.Add(1)
	return c.err
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

func TestReaders(t *testing.T) {
	onEveryCarrier(t, func(r *rig) {
		client, plugin := r.launch("")
		closable := &closer{Reader: strings.NewReader("one ")}
		first, lease := r.shareReader(plugin, closable)
		second, _ := r.shareReader(plugin, iotest.DataErrReader(strings.NewReader("two ")))
		nested, _ := r.shareReader(plugin, strings.NewReader("three"))
		resp := r.do(client, &message{Op: "read", Readers: append(first, second...), Inner: &message{Readers: nested}})
		equal(r, string(resp.GetData()), "one two three")
		receive(r, lease.Done())
		lease.Release()
		equal(r, closable.closed.Load(), 1)

		for want, reader := range map[error]io.Reader{
			errNotFound:         io.MultiReader(strings.NewReader("a long enough start"), iotest.ErrReader(errNotFound)),
			io.ErrUnexpectedEOF: iotest.ErrReader(io.ErrUnexpectedEOF),
			context.Canceled:    &closer{Reader: strings.NewReader(""), err: context.Canceled},
		} {
			handles, _ := r.shareReader(plugin, reader)
			r.is(errOf(client.Do(r.ctx, &message{Op: "read", Readers: handles})), want)
		}
		for words, reader := range map[string]readerFunc{
			"the call failed":        func([]byte) (int, error) { panic("reader bug") },
			io.ErrNoProgress.Error(): func([]byte) (int, error) { return 0, nil },
		} {
			handles, _ := r.shareReader(plugin, reader)
			r.says(errOf(client.Do(r.ctx, &message{Op: "read", Readers: handles})), words)
		}
	})
}

func TestReaderFromThePlugin(t *testing.T) {
	r := newRig(t)
	client, plugin := r.launch("")
	content := strings.Repeat("0123456789", 30)
	handle := r.do(client, &message{Op: "reader", Text: content}).GetInner().GetReaders()[0]
	reader, err := goplugin.OpenReader(r.ctx, plugin, handle)
	r.ok(err)
	r.ok(iotest.TestReader(reader, []byte(content)))
	r.ok(errors.Join(reader.Close(), reader.Close()))
	r.is(errOf(reader.Read(make([]byte, 1))), goplugin.ErrInvalidHandle)
}

func TestReaderIsNotReadAheadOrAfterItsScope(t *testing.T) {
	r := newRig(t)
	client, plugin := r.launch("")
	for _, viaScope := range []bool{false, true} {
		source := strings.NewReader("12345678rest")
		closable := &closer{Reader: source}
		scope, cancel := context.WithCancel(r.ctx)
		handle, lease, err := goplugin.ShareReader(scope, plugin, closable)
		r.ok(err)
		r.do(client, &message{Op: "read-some", Readers: readers(handle)})
		r.do(client, &message{Op: "keep", Readers: readers(handle)})
		if !viaScope {
			lease.Release()
		} else {
			cancel()
		}
		r.is(errOf(client.Do(r.ctx, &message{Op: "read-kept"})), goplugin.ErrInvalidHandle)
		receive(r, lease.Done())
		equal(r, source.Len(), len("rest"))
		equal(r, closable.closed.Load(), 0)
		cancel()
	}
}

func TestReleaseDoesNotHangOnABlockedRead(t *testing.T) {
	r := newRig(t)
	client, plugin := r.launch("")
	reading, unblock := make(chan struct{}), make(chan struct{})
	defer close(unblock)
	handles, lease := r.shareReader(plugin, readerFunc(func([]byte) (int, error) {
		close(reading)
		<-unblock
		return 0, io.EOF
	}))
	result := r.background(func() error { return errOf(client.Do(r.ctx, &message{Op: "read", Readers: handles})) })
	receive(r, reading)
	r.kill(plugin.PID())
	_ = as[*goplugin.CrashError](r, result())
	lease.Release()
	receive(r, lease.Done())
}

func TestGibibyteInConstantMemory(t *testing.T) {
	r := newRig(t)
	r.ctx = t.Context()
	client, plugin := r.launch("")
	before, peak, reads := heapInUse(), uint64(0), 0
	handles, _ := r.shareReader(plugin, io.LimitReader(readerFunc(func(p []byte) (int, error) {
		if reads++; reads%1000 == 0 {
			peak = max(peak, heapInUse())
		}
		return len(p), nil
	}), 1<<30))
	equal(r, r.do(client, &message{Op: "read", Readers: handles}).GetNumber(), 1<<30)
	above(r, "the host's peak heap in bytes", peak, 0)
	below(r, "the host's peak heap in bytes", peak, before+16<<20)
	below(r, "the plugin's peak memory in KiB", r.peakMemoryKiB(plugin.PID()), 256<<10)
}

func TestWriters(t *testing.T) {
	r := newRig(t)
	client, plugin := r.launch("", goplugin.WithMaxMessageSize(1<<20))
	write := func(w io.Writer, data []byte) error {
		handle, lease, err := goplugin.ShareWriter(r.ctx, plugin, w)
		r.ok(err)
		defer lease.Release()
		return errOf(client.Do(r.ctx, &message{Op: "write", Writer: handle, Data: data}))
	}
	var got bytes.Buffer
	closable, data := &closer{Writer: &got}, bytes.Repeat([]byte("abcdefg"), 100_000)
	r.ok(write(closable, data))
	r.check(bytes.Equal(got.Bytes(), data), "the %d bytes that arrived differ from the %d that the plugin wrote", got.Len(), len(data))
	equal(r, closable.closed.Load(), 1)
	// A plugin whose own limit is higher must still keep its chunks within the host's.
	client, plugin = r.launch("large-limit", goplugin.WithMaxMessageSize(4096))
	handle, _, err := goplugin.ShareWriter(r.ctx, plugin, io.Discard)
	r.ok(err)
	r.do(client, &message{Op: "write", Writer: handle, Number: 100_000})
	data = data[:100]
	pipeReader, pipeWriter := io.Pipe()
	r.ok(pipeReader.CloseWithError(errNotFound))
	r.is(write(pipeWriter, data), errNotFound)
}

func TestServiceHandles(t *testing.T) {
	onEveryCarrier(t, func(r *rig) {
		client, plugin := r.launch("")
		mine := newProbe()
		mine.setting.Store("the host's")
		handle, lease, err := goplugin.ShareService(r.ctx, plugin, probev1plugin.BindProbe(mine))
		r.ok(err)
		use := &message{Op: "use", Services: map[string]*gopluginpb.ServiceHandle{"it": handle}, Inner: &message{Op: "pid"}}
		equal(r, r.do(client, use).GetText(), "the host's")
		receive(r, lease.Done())
		equal(r, mine.closed.Load(), 1)
		r.is(errOf(client.Do(r.ctx, use)), goplugin.ErrInvalidHandle)

		for _, name := range []string{"first", "second"} {
			use.Services = r.do(client, &message{Op: "instance", Text: name}).GetServices()
			instance, closer, err := goplugin.OpenService(plugin, probev1plugin.ProbeSpec, use.GetServices()["it"])
			r.ok(err)
			equal(r, r.do(instance, &message{Op: "pid"}).GetText(), name)
			equal(r, r.do(instance, &message{Op: "metadata", Text: "goplugin-handle"}).GetText(), "")
			equal(r, r.do(client, use).GetText(), name) // Passed back to its owner.
			r.ok(exerciseClient(r.ctx, instance))
			_ = as[*goplugin.PanicError](r, errOf(instance.Do(r.ctx, &message{Op: "panic"})))
			r.ok(closer.Close())
			r.logs.await(r, "instance closed")
			r.is(errOf(instance.Do(r.ctx, &message{})), goplugin.ErrInvalidHandle)
			r.is(instance.Down(r.ctx, &message{}, discard), goplugin.ErrInvalidHandle)
		}
	})
}

func TestHandleMistakes(t *testing.T) {
	r := newRig(t)
	client, plugin := r.launch("")
	invalid := func(err error, words string) {
		r.Helper()
		r.is(err, goplugin.ErrInvalidHandle)
		r.says(err, words)
	}
	service := r.do(client, &message{Op: "instance"}).GetServices()["it"]
	_, _, err := goplugin.OpenService(plugin, probev2plugin.ProbeSpec, service)
	invalid(err, "not probe.v2.Probe")
	invalid(errOf(goplugin.OpenReader(r.ctx, plugin, nil)), "not set")
	own, _ := r.shareReader(plugin, strings.NewReader(""))
	invalid(errOf(goplugin.OpenReader(r.ctx, plugin, own[0])), "this side shared it")
	invalid(errOf(client.Do(r.ctx, &message{Op: "write", Data: []byte("x"), Writer: &gopluginpb.WriterHandle{Owner: own[0].GetOwner(), Id: own[0].GetId()}})), "not a writer")

	r.ok(plugin.Close())
	_, _, err = goplugin.ShareReader(r.ctx, plugin, strings.NewReader(""))
	r.is(err, goplugin.ErrClosed)
}

func TestHandlesEndWithARestart(t *testing.T) {
	r := newRig(t)
	client, plugin := r.launch("", quickRestart(5))
	handle := r.do(client, &message{Op: "instance"}).GetServices()["it"]
	instance, _, err := goplugin.OpenService(plugin, probev1plugin.ProbeSpec, handle)
	r.ok(err)
	halfRead, usedLease := r.shareReader(plugin, strings.NewReader("12345678rest"))
	unread, unusedLease := r.shareReader(plugin, strings.NewReader("data"))
	r.do(client, &message{Op: "read-some", Readers: halfRead})
	_ = as[*goplugin.CrashError](r, errOf(client.Do(r.ctx, &message{Op: "exit"})))

	r.do(client, &message{Op: "instance"})
	receive(r, usedLease.Done())
	receive(r, unusedLease.Done())
	_, _, err = goplugin.OpenService(plugin, probev1plugin.ProbeSpec, handle)
	for _, err := range []error{
		err, errOf(instance.Do(r.ctx, &message{})),
		errOf(client.Do(r.ctx, &message{Op: "read", Readers: halfRead})), errOf(client.Do(r.ctx, &message{Op: "read", Readers: unread})),
	} {
		r.is(err, goplugin.ErrInvalidHandle)
	}
}

func TestThousandHandles(t *testing.T) {
	r := newRig(t)
	client, plugin := r.launch("")
	pluginDescriptors := func() int { return int(r.do(client, &message{Op: "descriptors"}).GetNumber()) }
	var descriptors, goroutines int
	for i := range 1001 {
		handles, lease := r.shareReader(plugin, strings.NewReader("x"))
		r.do(client, &message{Op: "read", Readers: handles})
		lease.Release()
		_, closer, err := goplugin.OpenService(plugin, probev1plugin.ProbeSpec, r.do(client, &message{Op: "instance"}).GetServices()["it"])
		r.ok(err)
		r.ok(closer.Close())
		if i == 0 {
			descriptors, goroutines = countDescriptors()+pluginDescriptors(), runtime.NumGoroutine()
		}
	}
	equal(r, countDescriptors()+pluginDescriptors(), descriptors)
	r.eventually("the goroutines are gone", func() error {
		if now := runtime.NumGoroutine(); now > goroutines {
			return fmt.Errorf("%d, up from %d", now, goroutines)
		}
		return nil
	})
}
