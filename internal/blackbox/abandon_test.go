package blackbox_test

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/gopluginpb"
	"github.com/goplugin/goplugin/internal/testplugin/probev1/probev1plugin"
)

// openFiles counts this process's values from [shareFile] that have not been closed.
var openFiles atomic.Int64

type countedFile struct{ io.Reader }

func (countedFile) Close() error {
	openFiles.Add(-1)
	return nil
}

// shareFile returns a handle in the way that anyone would first write it.
func shareFile(ctx context.Context, text string) (*message, error) {
	openFiles.Add(1)
	handle, _, err := goplugin.ShareReader(ctx, goplugin.Caller(ctx), countedFile{strings.NewReader(text)})
	return &message{Text: text, Readers: readers(handle)}, err
}

// fileOps are the ops of [probe.Do] that these tests need.
var fileOps = map[string]func(*probe, context.Context, *message) (*message, error){
	"open-files": func(*probe, context.Context, *message) (*message, error) {
		return &message{Number: openFiles.Load()}, nil
	},
	"file": func(_ *probe, ctx context.Context, req *message) (*message, error) {
		ctx, cancel := context.WithTimeout(ctx, patience)
		defer cancel()
		resp, err := shareFile(ctx, req.GetText())
		resp.Data = make([]byte, req.GetNumber())
		return resp, err
	},
	"late-file": func(p *probe, ctx context.Context, _ *message) (*message, error) {
		_ = p.block(ctx) // The caller gives up.
		defer slog.Debug("shared")
		return shareFile(ctx, "late")
	},
	"stubborn": func(p *probe, ctx context.Context, req *message) (*message, error) {
		return req, p.block(context.WithoutCancel(ctx))
	},
	"share-stdout": func(_ *probe, ctx context.Context, _ *message) (*message, error) {
		handle, _, err := goplugin.ShareWriter(ctx, goplugin.Caller(ctx), os.Stdout)
		return &message{Writer: handle}, err
	},
}

// files streams a handle in each of 20 responses.
type files struct{ *probe }

func (files) Down(ctx context.Context, _ *message, send func(*message) error) error {
	for i := range 20 {
		resp, err := shareFile(ctx, fmt.Sprint("file ", i))
		if err == nil {
			err = send(resp)
		}
		if err != nil {
			return err
		}
	}
	slog.Debug("sent all")
	return nil
}

func (f files) Both(ctx context.Context, _ func() (*message, error), send func(*message) error) error {
	return f.Down(ctx, nil, send)
}

func init() {
	for name, op := range fileOps {
		moreOps[name] = op
	}
	programs["files"] = func() { probev1plugin.ServeProbe(files{newProbe()}) }
}

func (r *rig) awaitOpenFiles(client probev1plugin.Probe, want int64) {
	r.Helper()
	r.eventually("the files are closed", func() error {
		if got := r.do(client, &message{Op: "open-files"}).GetNumber(); got != want {
			return fmt.Errorf("%d are open, want %d", got, want)
		}
		return nil
	})
}

func (r *rig) readAndClose(from goplugin.Peer, handle *gopluginpb.ReaderHandle) string {
	r.Helper()
	reader, err := goplugin.OpenReader(r.ctx, from, handle)
	r.ok(err)
	data, err := io.ReadAll(reader)
	r.ok(err)
	r.ok(reader.Close())
	return string(data)
}

func TestReturnedHandleOutlastsItsHandler(t *testing.T) {
	onEveryCarrier(t, func(r *rig) {
		client, plugin := r.launch("")
		resp := r.do(client, &message{Op: "file", Text: "content"})
		r.awaitOpenFiles(client, 1)
		equal(r, r.readAndClose(plugin, resp.GetReaders()[0]), "content")
		r.awaitOpenFiles(client, 0)
	})
}

func TestHandleInALostResponseIsClosed(t *testing.T) {
	onEveryCarrier(t, func(r *rig) {
		client, _ := r.launch("large-limit", goplugin.WithMaxMessageSize(4096))
		for range 10 {
			ctx, cancel := context.WithCancel(r.ctx)
			result := r.background(func() error { return errOf(client.Do(ctx, &message{Op: "late-file"})) })
			r.logs.await(r, "blocked")
			cancel()
			r.is(result(), context.Canceled)
			r.logs.await(r, "shared")
		}
		r.awaitOpenFiles(client, 0)
		r.says(errOf(client.Do(r.ctx, &message{Op: "file", Number: 8192})), "WithMaxMessageSize")
		r.awaitOpenFiles(client, 0)
	})
}

// Whichever way a race with the deadline goes, the caller has a handle that works or the file is closed.
func TestHandleThatRacesADeadline(t *testing.T) {
	onEveryCarrier(t, func(r *rig) {
		client, plugin := r.launch("")
		for i := range 200 {
			ctx, cancel := context.WithTimeout(r.ctx, time.Duration(i)*10*time.Microsecond)
			resp, err := client.Do(ctx, &message{Op: "file", Text: "content"})
			cancel()
			if err == nil {
				equal(r, r.readAndClose(plugin, resp.GetReaders()[0]), "content")
			} else {
				r.is(err, context.DeadlineExceeded)
			}
		}
		r.awaitOpenFiles(client, 0)
	})
}

func TestHandlesInUnreadStreamMessagesAreClosed(t *testing.T) {
	r := newRig(t)
	client, plugin := r.launch("files")
	for name, first := range map[string]func() *message{
		"Iterate": func() *message {
			for resp, err := range goplugin.Iterate(r.ctx, client.Down, &message{}) {
				r.ok(err)
				r.logs.await(r, "sent all")
				return resp
			}
			return nil
		},
		"Converse": func() *message {
			talk := goplugin.Converse(r.ctx, client.Both)
			resp, err := talk.Recv()
			r.ok(err)
			r.logs.await(r, "sent all")
			r.ok(talk.Close())
			return resp
		},
		"a break while the handler runs": func() (first *message) {
			r.is(client.Down(r.ctx, &message{}, func(resp *message) error {
				first = resp
				return errOtherOp
			}), errOtherOp)
			return first
		},
	} {
		t.Log(name)
		resp := first()
		r.awaitOpenFiles(client, 1)
		equal(r, r.readAndClose(plugin, resp.GetReaders()[0]), "file 0")
		r.awaitOpenFiles(client, 0)
		r.ok(plugin.Reload(r.ctx, self()))
		r.logs.count("sent all")
	}
}

func TestGivenValueIsClosedWhenItsReceiverEnds(t *testing.T) {
	r := newRig(t)
	given, lent, leases := &closer{}, &closer{}, make(chan *goplugin.Lease, 1)
	client, plugin := r.launch("", servingFunc(func(ctx context.Context, _ *message) (*message, error) {
		handle, lease, err := goplugin.ShareReader(ctx, goplugin.Caller(ctx), given)
		leases <- lease
		return &message{Readers: readers(handle)}, err
	}))
	r.do(client, callback(nil))
	handles, lease := r.shareReader(plugin, lent)
	r.do(client, &message{Readers: handles})
	r.kill(plugin.PID())
	receive(r, receive(r, leases).Done())
	receive(r, lease.Done())
	equal(r, given.closed.Load(), 1)
	equal(r, lent.closed.Load(), 0)
}

func TestScopesOfAHandler(t *testing.T) {
	r := newRig(t)
	own, revoke := context.WithCancel(r.ctx)
	defer revoke()
	value, leases := &closer{Reader: strings.NewReader("12345678")}, make(chan *goplugin.Lease, 2)
	client, _ := r.launch("", servingFunc(func(ctx context.Context, _ *message) (*message, error) {
		_, unsent, err := goplugin.ShareReader(ctx, goplugin.Caller(ctx), value)
		must(err)
		handle, revocable, err := goplugin.ShareReader(own, goplugin.Caller(ctx), value)
		leases <- unsent
		leases <- revocable
		return &message{Readers: readers(handle)}, err
	}))
	handles := r.do(client, callback(nil)).GetReaders()
	receive(r, receive(r, leases).Done())
	r.do(client, &message{Op: "read-some", Readers: handles})
	revoke()
	r.is(errOf(client.Do(r.ctx, &message{Op: "read-some", Readers: handles})), goplugin.ErrInvalidHandle)
	receive(r, receive(r, leases).Done())
	equal(r, value.closed.Load(), 0)
}

func TestStandardStreamsAreNeverClosed(t *testing.T) {
	r := newRig(t)
	client, plugin := r.launch("")
	for _, stream := range []*os.File{os.Stdout, os.Stderr} {
		handle, _, err := goplugin.ShareWriter(r.ctx, plugin, stream)
		r.ok(err)
		r.do(client, &message{Op: "write", Writer: handle})
		r.ok(errOf(stream.Write(nil)))
	}
	writer, err := goplugin.OpenWriter(r.ctx, plugin, r.do(client, &message{Op: "share-stdout"}).GetWriter())
	r.ok(err)
	r.ok(writer.Close())
	r.do(client, &message{Op: "stdout", Data: []byte("still open\n")})
	r.logs.await(r, "still open")
}

func TestHandlerKeepsItsPlaceUntilItReturns(t *testing.T) {
	for name, giveUp := range map[string]func(*rig, probev1plugin.Probe){
		"unary": func(r *rig, client probev1plugin.Probe) {
			ctx, cancel := context.WithCancel(r.ctx)
			result := r.background(func() error { return errOf(client.Do(ctx, &message{Op: "stubborn"})) })
			r.logs.await(r, "blocked")
			cancel()
			r.is(result(), context.Canceled)
		},
		"between a stream's messages": func(r *rig, client probev1plugin.Probe) {
			r.is(client.Down(r.ctx, &message{Op: "stubborn", Number: 1}, func(*message) error {
				r.logs.await(r, "blocked")
				return errOtherOp
			}), errOtherOp)
		},
	} {
		t.Run(name, func(t *testing.T) {
			onEveryCarrier(t, func(r *rig) {
				client, plugin := r.launch("", goplugin.WithMaxConcurrentCalls(1))
				giveUp(r, client)
				for range 20 {
					ctx, cancel := context.WithTimeout(r.ctx, 5*time.Millisecond)
					r.is(errOf(client.Do(ctx, &message{Op: "stubborn"})), context.DeadlineExceeded)
					cancel()
				}
				r.openGate(plugin.PID())
				equal(r, r.do(client, &message{Op: "most"}).GetNumber(), 1)
				r.do(client, &message{})
			})
		})
	}
}

func TestPlaceOfAStuckHandlerEndsWithItsProcess(t *testing.T) {
	r := newRig(t)
	client, plugin := r.launch("", goplugin.WithMaxConcurrentCalls(1), quickRestart(1))
	ctx, cancel := context.WithCancel(r.ctx)
	result := r.background(func() error { return errOf(client.Do(ctx, &message{Op: "stuck"})) })
	r.logs.await(r, "blocked")
	cancel()
	r.is(result(), context.Canceled)
	r.kill(plugin.PID())
	r.do(client, &message{})
}

func TestNestingEndsWithTheHandlerOrTheHook(t *testing.T) {
	r := newRig(t)
	kept := make(chan context.Context, 2)
	keep := func(ctx context.Context) { kept <- context.WithoutCancel(ctx) }
	client, plugin := r.launch("", goplugin.WithMaxConcurrentCalls(1),
		goplugin.WithStartHook(func(ctx context.Context, _ goplugin.Peer) error {
			keep(ctx)
			return nil
		}),
		servingFunc(func(ctx context.Context, _ *message) (*message, error) {
			keep(ctx)
			return &message{}, nil
		}))
	r.do(client, callback(nil))
	inFlight := r.block(r.ctx, client.Do)
	for range 2 {
		ctx, cancel := context.WithTimeout(receive(r, kept), 100*time.Millisecond)
		r.is(errOf(client.Do(ctx, &message{})), context.DeadlineExceeded)
		cancel()
	}
	r.openGate(plugin.PID())
	r.ok(inFlight())
}
