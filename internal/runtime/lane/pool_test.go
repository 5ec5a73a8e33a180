package lane

import (
	"context"
	"errors"
	"net"
	"runtime"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/goplugin/goplugin/internal/runtime/transport"
	"github.com/goplugin/goplugin/internal/runtime/wire"
)

// congested is a connection whose streams cannot send, as when the plugin is frozen and gRPC's window is full.
type congested struct{ *grpc.ClientConn }

func (c congested) NewStream(ctx context.Context, desc *grpc.StreamDesc, method string, opts ...grpc.CallOption) (grpc.ClientStream, error) {
	stream, err := c.ClientConn.NewStream(ctx, desc, method, opts...)
	return congestedStream{stream}, err
}

type congestedStream struct{ grpc.ClientStream }

func (s congestedStream) SendMsg(any) error {
	<-s.Context().Done()
	return s.Context().Err()
}

// newTestPool returns a pool with one lane, on which no cancellation gets through to the handler.
func newTestPool(t *testing.T, handler func(context.Context)) *Pool {
	t.Helper()
	return newStreamPool(t, func(stream grpc.ServerStream) { handler(stream.Context()) })
}

func newStreamPool(t *testing.T, handler func(grpc.ServerStream)) *Pool {
	t.Helper()
	config := transport.Config{MaxMessage: testLimit}
	lanes := Server{
		Config:   config,
		Holdings: new(Holdings),
		Handle: func(stream grpc.ServerStream, _ Call) (any, error) {
			handler(stream)
			return new(emptypb.Empty), nil
		},
	}
	server := config.NewServer(true)
	wire.RegisterStream(server, wire.MethodLanes, func(stream grpc.ServerStream) error { return lanes.Serve(t.Context(), stream) })
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	conn, err := config.NewClient("tcp", listener.Addr().String(), func() {})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	pool := NewPool(congested{conn}, config, Sharing{}, func() { t.Error("the lane broke") })
	t.Cleanup(pool.Close)
	if pool.grow(); len(pool.idle) != 1 {
		t.Fatal("no lane opened")
	}
	return pool
}

func invoke(ctx context.Context, pool *Pool, opts ...grpc.CallOption) error {
	return pool.Invoke(ctx, "/a/b", new(emptypb.Empty), new(emptypb.Empty), opts...)
}

func TestCallerDoesNotWaitForItsCancellationToBeSent(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	pool := newTestPool(t, func(ctx context.Context) {
		cancel()
		<-ctx.Done()
	})
	if err := invoke(ctx, pool); status.Code(err) != codes.Canceled {
		t.Errorf("the cancelled call: got %v, want the code Canceled", err)
	}
}

func TestCallThatReadsMetadataIsLeftToGRPC(t *testing.T) {
	pool := newTestPool(t, func(context.Context) { t.Error("the handler ran") })
	for _, option := range []grpc.CallOption{grpc.Header(new(metadata.MD)), grpc.Trailer(new(metadata.MD))} {
		err := invoke(t.Context(), pool, option)
		if status.Code(err) != codes.Unimplemented {
			t.Errorf("a call with a %T: got %v, want the answer of the gRPC server, which lacks the method", option, err)
		}
	}
}

func TestSweepsCloseIdleLanes(t *testing.T) {
	pool := newTestPool(t, func(context.Context) {})
	for range 4 {
		pool.grow()
	}
	pool.mu.Lock()
	pool.sweeper.Stop() // The test sweeps by itself.
	pool.sweeper = nil
	pool.mu.Unlock()
	sweep := func(times, want int) {
		t.Helper()
		for range times {
			pool.sweep()
		}
		idle, _ := pool.Stats()
		if idle != want {
			t.Errorf("%d lanes are idle, want %d", idle, want)
		}
	}
	first, second := pool.take(t.Context(), false), pool.take(t.Context(), false)
	sweep(spareSweeps, 0)
	pool.put(first, true)
	pool.put(second, true)
	sweep(spareSweeps-1, 2)
	sweep(lastSweeps-spareSweeps, 1)
	err := invoke(t.Context(), pool)
	if err != nil {
		t.Errorf("a call on the last lane: %v", err)
	}
	sweep(lastSweeps-1, 1)
	sweep(1, 0)
	pool.grow()
	sweep(0, 1)
}

func TestEarlierFramesAreLeftToGRPC(t *testing.T) {
	if Speaks([]uint32{1, 2}) || Speaks(nil) || !Speaks(Versions()) {
		t.Errorf("want lanes only with a peer that lists %v", Versions())
	}
}

// A caller's clock may be far behind, as that of package synctest is.
func TestLateCallRunsIfItsCallerStillWaits(t *testing.T) {
	pool := newTestPool(t, func(context.Context) {})
	call, _ := pool.newCall(t.Context(), "/a/b", nil, nil)
	head := &wire.LaneCall{Method: "/a/b", Timeout: int64(time.Hour), Deadline: 1}
	err := errors.Join(call.start(frame{flags: withEnd, head: head}), call.RecvMsg(new(emptypb.Empty)))
	if err != nil {
		t.Errorf("a call that is read after its deadline: got %v, want its response", err)
	}
}

func TestDistantDeadlineIsCarried(t *testing.T) {
	ctx, cancel := context.WithDeadline(t.Context(), time.Now().AddDate(1000, 0, 0))
	defer cancel()
	if err := invoke(ctx, newTestPool(t, func(context.Context) {})); err != nil {
		t.Errorf("a call with a deadline in 1,000 years: got %v, want no error", err)
	}
}

func TestFrozenCallerDoesNotKeepAHandlerPastItsDeadline(t *testing.T) {
	failure := make(chan error, 1)
	pool := newStreamPool(t, func(stream grpc.ServerStream) { failure <- stream.RecvMsg(new(emptypb.Empty)) })
	l := pool.take(t.Context(), false)
	_, err := l.out.send(0, frame{head: &wire.LaneCall{Method: "/a/b", Timeout: int64(time.Millisecond)}})
	if err != nil {
		t.Fatal(err)
	}
	err = <-failure
	if status.Code(err) != codes.DeadlineExceeded {
		t.Errorf("the handler's RecvMsg: got %v, want the code DeadlineExceeded", err)
	}
}

func TestReaderThatAHandlerLeavesBehindSparesTheNextCall(t *testing.T) {
	left := make(chan error)
	pool := newStreamPool(t, func(stream grpc.ServerStream) {
		go func() { left <- stream.RecvMsg(new(emptypb.Empty)) }()
		runtime.Gosched()
	})
	for range 50 {
		call, _ := pool.newCall(t.Context(), "/a/b", &grpc.StreamDesc{ClientStreams: true}, nil)
		if call == nil {
			continue // The lane is not back yet, and the next has not opened.
		}
		err := errors.Join(call.start(frame{head: &call.lane.head}), call.RecvMsg(new(emptypb.Empty)))
		if err != nil {
			t.Fatal(err)
		}
		err = <-left
		if status.Code(err) != codes.Canceled {
			t.Fatalf("the reader that was left behind: got %v, want the code Canceled", err)
		}
	}
	_, carried := pool.Stats()
	if carried < 10 {
		t.Errorf("lanes carried %d of 50 calls, want most", carried)
	}
}
