//go:build !goplugin_portable

package lane

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/goplugin/goplugin/internal/runtime/codec"
	"github.com/goplugin/goplugin/internal/runtime/memory"
	"github.com/goplugin/goplugin/internal/runtime/shm"
	"github.com/goplugin/goplugin/internal/runtime/transport"
	"github.com/goplugin/goplugin/internal/runtime/wire"
)

type handler = func(grpc.ServerStream, Call) (any, error)

func answerAtOnce(grpc.ServerStream, Call) (any, error) {
	return new(emptypb.Empty), nil
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// testHost serves lanes as a host does, to a pool that stands for its plugin.
type testHost struct {
	Server
	grpc *grpc.Server
	conn *grpc.ClientConn
}

func newTestHost(t *testing.T, required bool, handle handler) *testHost {
	t.Helper()
	dir, err := transport.NewDir("")
	check(t, err)
	t.Cleanup(func() { check(t, os.RemoveAll(dir)) })
	config := transport.Config{MaxMessage: 256 << 20, Budget: memory.NewBudget(1 << 30)}
	h := &testHost{grpc: transport.Config{MaxMessage: testLimit}.NewServer(true), Server: Server{
		Place: transport.Place{Dir: dir}, Config: config, Holdings: new(Holdings),
		Sharing: Sharing{Required: required, Exchange: func(secure io.ReadWriter, raw net.Conn) (*shm.Conn, error) {
			return shm.Offer(secure, raw, config.Budget, 0)
		}},
		Handle: handle,
	}}
	wire.RegisterStream(h.grpc, wire.MethodLanes, func(stream grpc.ServerStream) error { return h.Serve(context.Background(), stream) })
	listener, err := h.Place.Listen()
	check(t, err)
	go func() { _ = h.grpc.Serve(listener) }()
	t.Cleanup(h.stop)
	h.conn, err = transport.Config{MaxMessage: testLimit}.NewClient("unix", listener.Addr().String(), func() {})
	check(t, err)
	t.Cleanup(func() { _ = h.conn.Close() })
	return h
}

func (h *testHost) stop() {
	h.grpc.Stop()
	<-h.Holdings.Drain()
}

// newPool returns a pool with one lane.
func (h *testHost) newPool(t *testing.T, sharing Sharing) *Pool {
	t.Helper()
	pool := NewPool(h.conn, transport.Config{MaxMessage: h.Config.MaxMessage}, sharing, func() {})
	t.Cleanup(pool.Close)
	if pool.grow(); len(pool.idle) != 1 {
		t.Fatal("no lane opened")
	}
	return pool
}

var sharesMemory = Sharing{Exchange: shm.Accept}

func liveBytes() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // The second collection empties the pools of buffers.
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestRequestIsNotKeptWhileItsAnswerIsUnread(t *testing.T) {
	const size = 32 << 20
	for name, decodes := range map[string]bool{"decoded": true, "refused": false} {
		t.Run(name, func(t *testing.T) {
			h := newTestHost(t, true, func(stream grpc.ServerStream, _ Call) (any, error) {
				account := transport.AccountOf(stream.Context())
				defer account.Close()
				if decodes {
					if err := stream.RecvMsg(&codec.Message{Value: new(wrapperspb.BytesValue), Account: account}); err != nil {
						t.Error(err)
					}
					if used := account.Budget().Used(); used < size || used > size+size/2 {
						t.Errorf("a decoded request of %d bytes takes %d of the budget, want it counted once", size, used)
					}
				}
				return wrapperspb.Bytes(make([]byte, shm.RegionSize)), nil
			})
			l, before := h.newPool(t, sharesMemory).take(t.Context(), false), liveBytes()
			defer l.close()
			_, err := l.out.send(0, frame{
				flags: withMessage | withEnd, head: &wire.LaneCall{Method: "/a/b"},
				message: wrapperspb.Bytes(make([]byte, size)), blocking: true,
			})
			check(t, err)
			check(t, l.in.next(new(wire.LaneResult)))
			if held := liveBytes() - before; held > size/2 {
				t.Errorf("the host holds %d bytes for an unread answer of %d", held, shm.RegionSize)
			}
		})
	}
}

func TestNothingIsHeldAfterTheDrain(t *testing.T) {
	started := make(chan struct{})
	h := newTestHost(t, true, func(stream grpc.ServerStream, _ Call) (any, error) {
		ctx := stream.Context()
		transport.AccountOf(ctx).Close()
		close(started)
		<-t.Context().Done() // The drain must not wait for a handler.
		return new(emptypb.Empty), nil
	})
	pool := h.newPool(t, sharesMemory)
	go func() { _ = invoke(t.Context(), pool) }()
	<-started
	pool.grow()
	// This lane stays in its opening, with a region made for it.
	_, _ = pool.offer.connect(pool.config, Sharing{Exchange: func(secure io.ReadWriter, _ net.Conn) (*shm.Conn, error) {
		_, err := shm.Accept(struct {
			io.Reader
			io.Writer
		}{io.LimitReader(secure, 1), secure}, nil)
		if used := h.Config.Budget.Used(); used != 3*shm.RegionSize {
			t.Errorf("three lanes take %d bytes of the budget, want %d", used, 3*shm.RegionSize)
		}
		h.stop()
		return nil, err
	}})
	if used := h.Config.Budget.Used(); used != 0 {
		t.Errorf("%d bytes of the budget are in use after the drain, want 0", used)
	}
	check(t, os.Remove(h.Place.Dir)) // This fails if a socket is left.
	if _, _, err := h.listen(); status.Code(err) != codes.Unavailable {
		t.Errorf("listening after the drain: got %v, want the code Unavailable", err)
	}
}

// dial reports whether the host greets a new connection.
func dial(t *testing.T, o *offer) bool {
	t.Helper()
	conn, err := transport.Dial(t.Context(), "unix", o.GetAddress().GetAddress())
	check(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	_, err = io.ReadFull(conn, make([]byte, greetingSize))
	return err == nil
}

func TestLanesAreBoundedAcrossOffers(t *testing.T) {
	h := newTestHost(t, true, answerAtOnce)
	pools := []*Pool{h.newPool(t, sharesMemory), h.newPool(t, sharesMemory)}
	for _, pool := range pools {
		for range MaxLanes {
			pool.grow()
		}
	}
	if open := len(pools[0].idle) + len(pools[1].idle); open != MaxLanes {
		t.Errorf("two offers have %d lanes, want %d", open, MaxLanes)
	}
}

func TestUnfinishedOpeningsAreBounded(t *testing.T) {
	o, err := requestOffer(sharesMemory.announce(t.Context()), newTestHost(t, true, answerAtOnce).conn)
	check(t, err)
	for i := range maxOpening + 1 {
		if got, want := dial(t, o), i < maxOpening; got != want {
			t.Errorf("connection %d was greeted: got %t, want %t", i+1, got, want)
		}
	}
}

func TestRequestsForLanesThatAHostRefuses(t *testing.T) {
	h := newTestHost(t, true, answerAtOnce)
	plain := newTestHost(t, true, answerAtOnce)
	plain.Sharing.Exchange = nil
	_, err := requestOffer(sharesMemory.announce(t.Context()), plain.conn)
	if status.Code(err) != codes.FailedPrecondition {
		t.Errorf("a request for shared memory that the host lacks: got %v, want the code FailedPrecondition", err)
	}
	_, err = requestOffer(metadata.AppendToOutgoingContext(t.Context(), "key", strings.Repeat("x", smallFrame)), h.conn)
	if status.Code(err) != codes.ResourceExhausted {
		t.Errorf("a request with much metadata: got %v, want the code ResourceExhausted", err)
	}
}

func TestLanesOnSocketsAreWithinTheBudget(t *testing.T) {
	h := newTestHost(t, true, answerAtOnce)
	h.Config.Budget = memory.NewBudget(8 * 3 * socketCost)
	pool := h.newPool(t, Sharing{})
	for pool.failures == 0 {
		pool.grow()
	}
	idle, _ := pool.Stats()
	if idle != 3 || h.Config.Budget.Used() != 3*socketCost {
		t.Errorf("%d lanes take %d bytes of the budget, want 3 in an eighth of it", idle, h.Config.Budget.Used())
	}
	h.stop()
	if h.Config.Budget.Used() != 0 {
		t.Errorf("%d bytes of the budget are in use after the drain, want 0", h.Config.Budget.Used())
	}
}

// A plugin meets both kinds of caller when two hosts have attached to it.
func TestEachCallerGetsItsOwnKindOfLane(t *testing.T) {
	h := newTestHost(t, false, func(stream grpc.ServerStream, _ Call) (any, error) {
		ctx := stream.Context()
		if values := metadata.ValueFromIncomingContext(ctx, sharingKey); values != nil {
			t.Errorf("the handler sees %s: %q, want no such metadata", sharingKey, values)
		}
		return wrapperspb.String("answer"), nil
	})
	for wantShared, sharing := range []Sharing{{}, sharesMemory} {
		pool := h.newPool(t, sharing)
		reply := new(wrapperspb.StringValue)
		if check(t, pool.Invoke(t.Context(), "/a/b", new(emptypb.Empty), reply)); reply.GetValue() != "answer" {
			t.Errorf("the reply is %q, want %q", reply.GetValue(), "answer")
		}
		if got := pool.Shared(); got != uint64(wantShared) {
			t.Errorf("%d calls went through shared memory, want %d", got, wantShared)
		}
	}
}

// limitDescriptors lowers the process's limit for the rest of a test.
func limitDescriptors(t *testing.T, limit uint64) {
	t.Helper()
	var old syscall.Rlimit
	check(t, syscall.Getrlimit(syscall.RLIMIT_NOFILE, &old))
	check(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: limit, Max: old.Max}))
	t.Cleanup(func() { check(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &old)) })
}

func TestLanesOfAllPoolsTakeAnEighthOfTheDescriptors(t *testing.T) {
	const limit = 256
	var pools []*Pool
	for range 4 {
		pools = append(pools, newTestHost(t, true, answerAtOnce).newPool(t, sharesMemory))
	}
	limitDescriptors(t, limit)
	sockets := 0
	for _, pool := range pools {
		for pool.failures == 0 {
			pool.grow()
		}
		idle, _ := pool.Stats()
		sockets += 2 * idle // Both ends are in this process.
	}
	if sockets > limit/8 || sockets < limit/16 {
		t.Errorf("the lanes have %d sockets, want about %d and no more", sockets, limit/8)
	}
}

func TestLanesLeaveTheLastDescriptorsToTheProgram(t *testing.T) {
	const limit = 256
	pool := newTestHost(t, true, answerAtOnce).newPool(t, sharesMemory)
	limitDescriptors(t, limit)
	for range limit * 3 / 4 {
		file, err := os.Open(os.DevNull)
		check(t, err)
		t.Cleanup(func() { _ = file.Close() })
	}
	pool.grow()
	if pool.failures != 1 {
		t.Error("a lane opened while three quarters of the descriptors were in use")
	}
}

func TestSlowCallerGetsWhatArrivedBeforeThePoolClosed(t *testing.T) {
	const count = 500
	for name, sharing := range map[string]Sharing{"a socket": {}, "shared memory": sharesMemory} {
		for _, ends := range []bool{false, true} {
			sharing := sharing
			h := newTestHost(t, true, func(stream grpc.ServerStream, _ Call) (any, error) {
				for range count {
					check(t, stream.SendMsg(wrapperspb.Bytes(make([]byte, 100))))
				}
				call := stream.(*servedCall)
				if ends {
					_, err := call.sendEnd(nil, nil, nil, false)
					check(t, err)
				}
				check(t, call.lane.out.drain())
				call.lane.tellEnded(call.number)
				<-stream.Context().Done()
				return nil, nil
			})
			if sharing.Exchange != nil {
				// The caller makes the region here, as a host does, since its maker frees it on closing.
				h.Sharing.Exchange, sharing.Exchange = shm.Accept, h.Sharing.Exchange
			}
			pool, finished := h.newPool(t, sharing), make(chan error, 1)
			stream, err := pool.NewStream(t.Context(), &grpc.StreamDesc{ServerStreams: true}, "/a/b",
				grpc.OnFinish(func(err error) { finished <- err }))
			check(t, err)
			for stream.(*clientCall).lane.ended.Load() == 0 {
				runtime.Gosched()
			}
			pool.Close()
			closing, received := <-finished, -1
			for ; err == nil; received++ {
				err = stream.RecvMsg(new(wrapperspb.BytesValue))
			}
			want := map[bool]error{false: closing, true: io.EOF}[ends]
			if received != count || !errors.Is(err, want) {
				t.Errorf("on %s: got %d messages and %v, want %d and %v", name, received, err, count, want)
			}
		}
	}
}
