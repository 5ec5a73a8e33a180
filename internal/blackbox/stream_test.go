package blackbox_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/internal/testplugin/probev1/probev1plugin"
)

func TestCallerErrorsEndTheCall(t *testing.T) {
	r := newRig(t)
	client, _ := r.launch("")
	for _, mine := range []error{errOtherOp, fmt.Errorf("truncated: %w", io.EOF)} {
		refuse := func(*message) error { return mine }
		broken := func() (*message, error) { return nil, mine }
		equal(r, client.Down(r.ctx, &message{Op: "block", Number: 1}, refuse), mine)
		r.contains(r.logs.await(r, "unblocked"), "context canceled")
		equal(r, errOf(client.Up(r.ctx, broken)), mine)
		equal(r, client.Both(r.ctx, broken, discard), mine)
		equal(r, client.Both(r.ctx, from(&message{}, &message{}), refuse), mine)
	}
}

func TestAbandonedUploadIsNoCleanEnd(t *testing.T) {
	r := newRig(t)
	client, _ := r.launch("")
	sent := 0
	_, err := client.Up(r.ctx, func() (*message, error) {
		if sent++; sent > 64 { // More than the flow-control window, so the handler is running.
			return nil, errOtherOp
		}
		return &message{Data: make([]byte, 128<<10)}, nil
	})
	equal(r, err, errOtherOp)
	r.contains(r.logs.await(r, "recv failed"), "canceled=true")
}

func TestServerEndsAnEndlessUpload(t *testing.T) {
	r := newRig(t)
	client, _ := r.launch("")
	resp, err := client.Up(r.ctx, func() (*message, error) { return &message{Op: "set", Text: "early"}, nil })
	r.ok(err)
	equal(r, resp.GetText(), "early")
}

func TestBlockedRecvDoesNotHoldTheCall(t *testing.T) {
	r := newRig(t)
	client, _ := r.launch("")
	unblock, calls := make(chan struct{}), make(chan int, 10)
	n := 0
	r.ok(client.Both(r.ctx, func() (*message, error) {
		n++
		if calls <- n; n > 1 {
			<-unblock
		}
		return &message{Op: "end"}, nil
	}, discard))
	before := len(calls)
	close(unblock)
	r.Cleanup(func() { equal(r, len(calls), before) })
	r.do(client, &message{})
}

func TestStreamMetadata(t *testing.T) {
	r := newRig(t)
	client, _ := r.launch("")
	var header, trailer metadata.MD
	ctx := goplugin.ContextWithCallOptions(goplugin.ContextWithCallOptions(r.ctx, grpc.Header(&header)), grpc.Trailer(&trailer))
	r.ok(client.Down(ctx, &message{Op: "headers"}, discard))
	equal(r, fmt.Sprint(header["head"], trailer["tail"]), "[h] [t]")
}

// localAndRemote runs a test of the adapters on both kinds of method value.
func localAndRemote(t *testing.T, test func(*rig, probev1plugin.Probe)) {
	t.Run("local", func(t *testing.T) { test(newRig(t), newProbe()) })
	t.Run("remote", func(t *testing.T) {
		r := newRig(t)
		client, _ := r.launch("")
		test(r, client)
	})
}

func TestIterate(t *testing.T) {
	localAndRemote(t, func(r *rig, client probev1plugin.Probe) {
		var got []int64
		var last error
		for item, err := range goplugin.Iterate(r.ctx, client.Down, &message{Number: 2, Op: "fail", Text: "sentinel"}) {
			if last = err; err == nil {
				got = append(got, item.GetNumber())
			}
		}
		equal(r, fmt.Sprint(got), "[0 1]")
		r.is(last, errNotFound)
		for item, err := range goplugin.Iterate(r.ctx, client.Down, &message{Number: 1 << 40}) {
			r.ok(err)
			if item.GetNumber() == 3 {
				break
			}
		}
	})
}

func TestConverse(t *testing.T) {
	localAndRemote(t, func(r *rig, client probev1plugin.Probe) {
		talk := goplugin.Converse(r.ctx, client.Both)
		for i := range int64(3) {
			r.ok(talk.Send(&message{Number: i}))
			resp, err := talk.Recv()
			r.ok(err)
			equal(r, resp.GetNumber(), i)
		}
		talk.CloseSend()
		r.says(talk.Send(&message{}), "after CloseSend")
		equal(r, errOf(talk.Recv()), io.EOF)
		r.ok(talk.Close())

		talk = goplugin.Converse(r.ctx, client.Both)
		r.ok(talk.Send(&message{Op: "fail", Text: "eof"}))
		err := errOf(talk.Recv())
		r.isNot(err, io.EOF)
		equal(r, talk.Send(&message{}), err)
		equal(r, talk.Close(), err)

		talk = goplugin.Converse(r.ctx, client.Both)
		r.ok(talk.Send(&message{Op: "block"}))
		r.ok(talk.Close())
		r.is(errOf(talk.Recv()), context.Canceled)

		// Nothing reads the responses, so the requests stop being taken.
		ctx, cancel := context.WithTimeout(r.ctx, 100*time.Millisecond)
		defer cancel()
		talk = goplugin.Converse(ctx, client.Both)
		for err = nil; err == nil; {
			err = talk.Send(&message{})
		}
		r.is(err, context.DeadlineExceeded)
		equal(r, status.Code(err), codes.DeadlineExceeded)
	})
}

// endsAtOnce is a connection whose streams the other side ends after one request.
type endsAtOnce struct {
	grpc.ClientConnInterface
	grpc.ClientStream
	requested chan struct{}
}

func (c endsAtOnce) NewStream(context.Context, *grpc.StreamDesc, string, ...grpc.CallOption) (grpc.ClientStream, error) {
	return c, nil
}

func (c endsAtOnce) SendMsg(any) error {
	close(c.requested)
	return nil
}

func (c endsAtOnce) RecvMsg(any) error {
	<-c.requested
	synctest.Wait() // The caller's recv is now blocked.
	return io.EOF
}

func TestConversationThatTheOtherSideEndsLosesNoTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, err := probev1plugin.DispenseProbe(endsAtOnce{requested: make(chan struct{})})
		must(err)
		start, talk := time.Now(), goplugin.Converse(t.Context(), client.Both)
		must(talk.Send(&message{}))
		if _, err := talk.Recv(); !errors.Is(err, io.EOF) || time.Since(start) > 0 {
			t.Errorf("got the error %v after %v on synctest's clock, want io.EOF at once", err, time.Since(start))
		}
		must(talk.Close())
	})
}
