package lane

import (
	"cmp"
	"context"
	"errors"
	"net"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/stats"
	"google.golang.org/grpc/status"

	"github.com/goplugin/goplugin/internal/runtime/memory"
	"github.com/goplugin/goplugin/internal/runtime/shm"
	"github.com/goplugin/goplugin/internal/runtime/transport"
	"github.com/goplugin/goplugin/internal/runtime/wire"
)

// servedLane is one lane on the side that answers.
type servedLane struct {
	server Server
	// ctx ends with the lane, which close brings about.
	ctx   context.Context
	close context.CancelFunc
	raw   net.Conn
	in    *inlet
	out   *outlet
	// tellEnded tells the caller that a call to which it may still be sending has ended.
	tellEnded func(call uint64)
	calls     uint64
	// running is the call whose handler has started and which has not been answered, or nil.
	running *servedCall
}

// answerCalls returns when the lane has ended, or after the last call that began before stop.
func (l *servedLane) answerCalls(stop context.Context) {
	head := new(wire.LaneCall)
	for stop.Err() == nil && l.ctx.Err() == nil {
		l.in.expect(shm.Single)
		err := l.in.next(head)
		if err != nil || l.in.headSize == 0 {
			return
		}
		l.in.expect(shm.Series)
		l.calls++
		l.out.open(l.calls)
		if l.isAbandoned(head) {
			return
		}
		l.answer(l.run(head))
	}
}

// isAbandoned reports whether a call has lain unread past its deadline, as when this process is
// paused, and its caller has gone. The clocks alone cannot tell, since they may differ.
func (l *servedLane) isAbandoned(head *wire.LaneCall) bool {
	if head.GetDeadline() == 0 || time.Now().UnixNano() < head.GetDeadline() {
		return false
	}
	_, err := l.out.send(l.calls, frame{blocking: true})
	return err != nil
}

// run makes a call the running one, and returns what its handler does.
func (l *servedLane) run(head *wire.LaneCall) (reply any, _ error) {
	config := &l.server.Config
	call := &servedCall{lane: l, number: l.calls, method: head.GetMethod()}
	l.running = call
	ctx, cancel := callContext(l.ctx, head)
	call.ctx, call.cancel = grpc.NewContextWithServerTransportStream(ctx, callTransport{call}), cancel
	if config.Budget != nil {
		err := call.openAccount(head)
		if err != nil {
			return nil, err
		}
	}
	if config.ServerStats != nil {
		call.ctx = config.ServerStats.TagRPC(call.ctx, &stats.RPCTagInfo{FullMethodName: call.method})
		call.trace = &trace{handlers: config.ServerStats, ctx: call.ctx}
		md, _ := metadata.FromIncomingContext(call.ctx)
		call.trace.begin(call.method, md, l.server.KindOf(call.method), l.raw)
	}
	return l.server.Handle(call, Call{Method: call.method, Bare: len(head.GetMetadata()) == 0})
}

// callContext gives a call its timeout and its metadata.
func callContext(ctx context.Context, head *wire.LaneCall) (context.Context, context.CancelFunc) {
	packed := head.GetMetadata()
	if len(packed) > 0 {
		inherited, _ := metadata.FromIncomingContext(ctx) // It is a copy.
		ctx = metadata.NewIncomingContext(ctx, unpack(inherited, packed))
	}
	timeout := time.Duration(head.GetTimeout())
	if timeout != 0 {
		return context.WithTimeout(ctx, timeout)
	}
	return context.WithCancel(ctx)
}

// openAccount admits a call to a host. A refusal is the only safe limit: a call that waited could
// be the one on which all the others depend.
func (c *servedCall) openAccount(head *wire.LaneCall) error {
	if len(head.GetMetadata()) > 0 && !isPlain(unpack(metadata.MD{}, head.GetMetadata())) {
		return status.Error(codes.Internal, "the call has metadata that gRPC would not deliver")
	}
	budget := c.lane.server.Config.Budget
	fits := budget.Admit(memory.CallCost)
	if !fits {
		return status.Error(codes.ResourceExhausted, budget.Exceeded("another call to the host").Error())
	}
	c.account = budget.Open(memory.CallCost, budget.NewOutbox())
	c.ctx = transport.WithAccount(c.ctx, c.account)
	return nil
}

// answer ends the running call with what its handler has returned, and makes the lane ready for
// the next call, or else closes it.
func (l *servedLane) answer(reply any, failure error) {
	call := l.running
	l.running = nil
	defer call.account.Outbox().Close()
	call.account.Close()
	trailer, failure := call.conclude(failure)
	// As in gRPC, a call that was cancelled by the end of its connection gets no answer. The caller
	// would mistake the handler's "context canceled" for the reason that the call failed.
	if l.ctx.Err() != nil {
		call.trace.end(cmp.Or(failure, call.contextError()))
		return
	}
	// A goroutine of the handler's that is still in RecvMsg has not seen the caller's end either.
	locked := call.receiving.TryLock()
	callerEnded := locked && l.in.hasEnded()
	// A caller that is still writing is not reading, so the answer must not wait for the connection.
	blocking := callerEnded && l.in.unread == 0
	failure, err := call.sendEnd(reply, failure, trailer, blocking)
	call.trace.trailer(trailer)
	call.trace.end(failure)
	if err == nil && !callerEnded {
		l.tellEnded(call.number)
	}
	if err != nil {
		l.close()
	}
	if !locked {
		call.receiving.Lock()
	}
	defer call.receiving.Unlock()
	for err == nil && !l.in.hasEnded() {
		err = l.in.next(nil)
	}
	if err == nil {
		err = l.in.skip()
	}
	// A stop interrupts reading, and the answer must still arrive.
	unwritten := l.out.drain()
	if err != nil || unwritten != nil {
		l.close()
	}
}

// conclude ends the call's context, and returns the trailer and the call's error.
func (c *servedCall) conclude(failure error) (metadata.MD, error) {
	c.cancel()
	c.mu.Lock()
	defer c.mu.Unlock()
	// The caller's timer may be late, but the caller must not get a result made after its deadline.
	if errors.Is(c.ctx.Err(), context.DeadlineExceeded) {
		return c.trailer, c.contextError()
	}
	return c.trailer, cmp.Or(c.failure, failure)
}

// sendEnd sends the call's last frame, with the reply unless that is nil. It returns the failure that
// the caller was told of, and the connection's error.
func (c *servedCall) sendEnd(reply any, failure error, trailer metadata.MD, blocking bool) (told, err error) {
	last := frame{flags: withEnd, blocking: blocking}
	if reply != nil && failure == nil {
		last.flags |= withMessage
		last.message = reply
	}
	var head *wire.LaneResult
	if failure != nil || len(trailer) > 0 {
		head = &wire.LaneResult{Status: wire.MarshalStatus(failure), Trailer: pack(trailer)}
	}
	err = c.send(last, head)
	unsendable := statusOf(err)
	if unsendable != nil && failure == nil {
		return c.sendEnd(nil, unsendable, trailer, blocking)
	}
	return failure, err
}
