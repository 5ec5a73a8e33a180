//go:build unix

package tests

import (
	"context"
	"errors"
	"io/fs"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/gopluginpb"
	"github.com/goplugin/goplugin/internal/testplugin/probev1/probev1plugin"
)

func (p *session) testExceptions(t *testing.T) {
	for _, test := range []struct {
		op, want string
		streams  bool
	}{
		{op: "exit", want: "SystemExit: 3"},
		{op: "exit_in_coroutine", want: "SystemExit: 3"},
		{op: "exit_in_task", want: "SystemExit: 3"},
		{op: "exit_in_generator", want: "SystemExit: 3", streams: true},
		{op: "exit_in_async_generator", want: "SystemExit: 3", streams: true},
		{op: "interrupt", want: "KeyboardInterrupt"},
		{op: "stop_iteration", want: "StopIteration"},
		{op: "stop_iteration", want: "StopIteration", streams: true},
		{op: "unprintable", want: "UnprintableError"},
		{op: "return_none", want: "Probe.do must give Message, not NoneType"},
		{op: "return_none", want: "Probe.down must yield its responses", streams: true},
		{op: "yield_none", want: "Probe.down must give Message, not NoneType", streams: true},
	} {
		t.Run(test.op, func(t *testing.T) {
			var err error
			if req := (&message{Op: test.op}); test.streams {
				err = p.probe.Down(bounded(t), req, func(*message) error { return nil })
			} else {
				_, err = p.probe.Do(bounded(t), req)
			}
			if panicked, ok := errors.AsType[*goplugin.PanicError](err); !ok || !strings.Contains(panicked.Value, test.want) {
				t.Errorf("got %v, want a PanicError with %q", err, test.want)
			}
			equal(t, "the next call's reply", p.do(t, &message{Op: "echo", Text: "alive"}).GetText(), "alive")
		})
	}
}

func (p *session) testErrors(t *testing.T) {
	for op, want := range map[string]error{
		"raise_sentinel":     errMissing,
		"open_missing_file":  fs.ErrNotExist,
		"fail_in_task_group": status.Error(codes.Aborted, "in a task"),
		"pass_on_trailer":    status.Error(codes.Aborted, "its own"),
	} {
		if _, err := p.probe.Do(bounded(t), &message{Op: op}); !errors.Is(err, want) {
			t.Errorf("%s: got %v, want %v", op, err, want)
		}
	}
}

func (p *session) testStreams(t *testing.T) {
	t.Run("a cancelled upload never looks whole", func(t *testing.T) {
		for range 100 {
			ctx, cancel := context.WithCancel(bounded(t))
			sent := false
			_, err := p.probe.Up(ctx, func() (*message, error) {
				if sent = !sent; sent {
					return new(message), nil
				}
				p.output.await(t, "received a request")
				return nil, errors.New("the source broke")
			})
			cancel()
			if line := p.output.await(t, "the upload was"); err == nil || line != "the upload was broken" {
				t.Fatalf("the call returned %v and the plugin said %q; want an error and a broken upload", err, line)
			}
		}
	})
	t.Run("an exception among the requests cancels the call", func(t *testing.T) {
		req := &message{Op: "upload_and_fail"}
		failed := make(chan error, 1)
		go func() {
			_, err := p.probe.Do(bounded(t), req)
			failed <- err
		}()
		must(t, <-p.host.uploads)
		p.do(t, &message{Op: "break_source"})
		equal(t, "the code that ended the host's stream", status.Code(<-p.host.uploads), codes.Canceled)
		equal(t, "the code of the handler's error", status.Code(<-failed), codes.DataLoss)
	})
	t.Run("the host ends an endless async upload", func(t *testing.T) {
		for range 2 { // The second call shows that the first has not blocked the event loop.
			_, err := p.probe.Do(bounded(t), &message{Op: "upload_forever"})
			equal(t, "the code", status.Code(err), codes.OutOfRange)
		}
	})
}

func (p *session) testScopes(t *testing.T) {
	for _, op := range []string{"call_from_thread", "call_with_kept_client"} {
		for _, want := range []time.Duration{time.Hour, 5 * time.Hour} {
			ctx, cancel := context.WithTimeout(t.Context(), want)
			reply, err := p.probe.Do(ctx, &message{Op: op})
			cancel()
			must(t, err)
			equal(t, op+": the time left in the host's handler", time.Duration(reply.GetNumber()), want)
		}
	}
	t.Run("a detached call follows a cancellation", func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		go func() {
			_, _ = p.probe.Do(ctx, &message{Op: "call_after_cancellation", Inner: &message{Text: "goodbye"}}) // It is cancelled.
		}()
		p.output.await(t, "waiting to be cancelled")
		cancel()
		p.output.await(t, "the host said goodbye")
	})
}

func (p *session) testHandles(t *testing.T) {
	t.Run("the plugin's service", func(t *testing.T) {
		handle := p.do(t, &message{Op: "share_counter"}).GetInner().GetServices()["counter"]
		counter, closer, err := goplugin.OpenService(p.Plugin, probev1plugin.ProbeSpec, handle)
		must(t, err)
		_, err = counter.Do(bounded(t), new(message))
		must(t, err)
		var count int64
		must(t, counter.Down(bounded(t), new(message), func(m *message) error { count = m.GetNumber(); return nil }))
		equal(t, "the count", count, 1)
		must(t, closer.Close())
		p.output.await(t, "the counter was closed")
		if _, err := counter.Do(bounded(t), new(message)); !errors.Is(err, goplugin.ErrInvalidHandle) {
			t.Errorf("a call after Close: got %v, want ErrInvalidHandle", err)
		}
	})
	t.Run("the plugin's service comes back to it", func(t *testing.T) {
		handle := p.do(t, &message{Op: "share_counter"}).GetInner().GetServices()["counter"]
		services := map[string]*gopluginpb.ServiceHandle{"probe": handle}
		for i, op := range []string{"call_own", "call_own_async"} {
			reply := p.do(t, &message{Op: op, Services: services})
			equal(t, op+": the count", reply.GetNumber(), int64(i+1)*111)
			equal(t, op+": the implementation and its metadata", reply.GetText(), "Counter of apples")
		}
		_, err := p.probe.Do(bounded(t), &message{Op: "time_out_own", Services: services})
		equal(t, "the code of a call past its timeout", status.Code(err), codes.DeadlineExceeded)

		counter, closer, err := goplugin.OpenService(p.Plugin, probev1plugin.ProbeSpec, handle)
		must(t, err)
		reply, err := counter.Do(bounded(t), new(message))
		must(t, err)
		equal(t, "the count that the host then sees", reply.GetNumber(), 223)
		must(t, closer.Close())
		if _, err := p.probe.Do(bounded(t), &message{Op: "call_own", Services: services}); !errors.Is(err, goplugin.ErrInvalidHandle) {
			t.Errorf("opening it after Close: got %v, want ErrInvalidHandle", err)
		}
	})
	t.Run("the host's service", func(t *testing.T) {
		handle, lease, err := goplugin.ShareService(t.Context(), p.Plugin, probev1plugin.BindProbe(shout{}))
		must(t, err)
		reply := p.do(t, &message{Op: "call_shared", Inner: &message{Text: "hi"}, Services: map[string]*gopluginpb.ServiceHandle{"probe": handle}})
		equal(t, "the shared service's reply", reply.GetText(), "HI")
		select {
		case <-lease.Done():
		case <-bounded(t).Done():
			t.Error("the with block did not end the lease")
		}
	})
	t.Run("a lent reader ends with its call, unless it is kept", func(t *testing.T) {
		p.do(t, &message{Op: "lend_reader"})
		if _, err := readAll(t, p, <-p.host.lent); !errors.Is(err, goplugin.ErrInvalidHandle) {
			t.Errorf("reading after the call: got %v, want ErrInvalidHandle", err)
		}
		p.do(t, &message{Op: "lend_reader", Text: "keep"})
		text, err := readAll(t, p, <-p.host.lent)
		must(t, err)
		equal(t, "the kept reader's text", text, "lent")
	})
	t.Run("a list of responses that is cut short has its handles closed", func(t *testing.T) {
		err := p.probe.Down(bounded(t), &message{Op: "list_readers"}, func(*message) error { return nil })
		equal(t, "the code", status.Code(err), codes.Internal)
		for range 2 {
			p.output.await(t, "an unsent file was closed")
		}
	})
	t.Run("an async reader in a response", func(t *testing.T) {
		text, err := readAll(t, p, p.do(t, &message{Op: "share_async_reader", Data: []byte("streamed")}))
		must(t, err)
		equal(t, "the text", text, "streamed")
	})
	for _, op := range []string{"read_lines", "read_lines_async"} {
		handle, _, err := goplugin.ShareReader(t.Context(), p.Plugin, strings.NewReader("one\ntwo\nthree"))
		must(t, err)
		equal(t, op, p.do(t, &message{Op: op, Readers: []*gopluginpb.ReaderHandle{handle}}).GetText(), "one+two+three")
	}
}

type shout struct {
	probev1plugin.UnimplementedProbe
}

func (shout) Do(_ context.Context, req *message) (*message, error) {
	return &message{Text: strings.ToUpper(req.GetText())}, nil
}
