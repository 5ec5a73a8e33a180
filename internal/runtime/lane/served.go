package lane

import (
	"context"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/metadata"

	"github.com/goplugin/goplugin/internal/runtime/memory"
	"github.com/goplugin/goplugin/internal/runtime/transport"
	"github.com/goplugin/goplugin/internal/runtime/wire"
)

// succeeded is the head of every response that has a message.
var succeeded = new(wire.LaneResult)

// servedLane is one lane on the side that answers.
type servedLane struct {
	server Server
	frames *framer
	// running is the call whose handler has started and which has not been answered, or nil.
	running *serverCall
}

// answerCalls returns when the lane has ended, or after the last call that began before stop.
func (l *servedLane) answerCalls(ctx, stop context.Context) {
	call := new(wire.LaneCall)
	for stop.Err() == nil {
		size, err := l.frames.begin(call)
		if err != nil {
			return
		}
		err = l.admit(ctx, call, size)
		if err != nil {
			return
		}
	}
}

// admit reads a call's request and serves it. It returns an error only if the lane has ended. A
// host declines a call that its budget has no room for, or that gRPC would not deliver as it is,
// and leaves the refusal to gRPC.
func (l *servedLane) admit(ctx context.Context, call *wire.LaneCall, size int) error {
	budget := l.server.Config.Budget
	if budget != nil {
		var account *memory.Account
		if len(call.GetMetadata()) == 0 || isPlain(unpack(metadata.MD{}, call.GetMetadata())) {
			account = openAccount(budget, int64(size))
		}
		if account == nil {
			_, err := l.frames.r.Discard(size)
			if err != nil {
				return err
			}
			return l.decline()
		}
		defer account.Outbox().Close()
		defer account.Close()
		ctx = transport.WithAccount(ctx, account)
	}
	request, err := l.frames.readChunks(size)
	if err != nil {
		return err
	}
	return l.serve(ctx, call, request)
}

// openAccount returns nil if there is no room for a call. As in gRPC, the request's bytes count
// only until they are decoded.
func openAccount(budget *memory.Budget, size int64) *memory.Account {
	fits := budget.Admit(memory.CallCost + size)
	if !fits {
		return nil
	}
	budget.Give(size)
	account := budget.Open(memory.CallCost, budget.NewOutbox())
	fits = account.Arrived(size)
	if !fits {
		account.Close()
		return nil
	}
	return account
}

func (l *servedLane) decline() error { return l.frames.write(&wire.LaneResult{Declined: true}, nil) }

// serve runs and answers one call. It returns an error only if the lane has ended.
func (l *servedLane) serve(laneCtx context.Context, call *wire.LaneCall, request mem.BufferSlice) error {
	// The budget stops counting the request once it is decoded, or the handler has returned. So the
	// request must not be kept while the handler runs, or while the answer waits to be read.
	freeRequest := func() {
		request.Free()
		request = nil
	}
	defer freeRequest()
	ctx, cancel := callContext(laneCtx, call)
	defer cancel()
	// A call can lie unread past its deadline, as when the plugin is paused. It is declined and not
	// failed, so that a host whose clock differs, and which still waits, is answered through gRPC.
	late := call.GetDeadline() != 0 && time.Now().UnixNano() >= call.GetDeadline()
	told := Call{Method: call.GetMethod(), Bare: len(call.GetMetadata()) == 0}
	if late || ctx.Err() != nil || !l.server.Serves(ctx, told) {
		return l.decline()
	}
	l.running = &serverCall{ctx: ctx, method: call.GetMethod()}
	ctx = grpc.NewContextWithServerTransportStream(ctx, l.running)
	reply, err := l.server.Handle(ctx, told, func(message any) error {
		defer freeRequest()
		return l.frames.decode(request, message)
	})
	freeRequest()
	var response mem.BufferSlice
	if err == nil {
		response, err = l.frames.encode(reply)
		defer response.Free()
	}
	return l.answer(laneCtx, response, err)
}

// answer ends the running call with a response or a failure. It returns an error only if the lane
// has ended.
func (l *servedLane) answer(laneCtx context.Context, response mem.BufferSlice, failure error) error {
	failure = l.running.outcome(failure)
	l.running = nil
	// As in gRPC, a call that was cancelled by the end of its connection gets no answer. The caller
	// would mistake the handler's "context canceled" for the reason that the call failed.
	if laneCtx.Err() != nil {
		return laneCtx.Err()
	}
	if failure != nil {
		return l.frames.write(&wire.LaneResult{Status: wire.MarshalStatus(failure)}, nil)
	}
	return l.frames.write(succeeded, response)
}

// callContext gives a call its timeout and its metadata.
func callContext(ctx context.Context, call *wire.LaneCall) (context.Context, context.CancelFunc) {
	packed := call.GetMetadata()
	if len(packed) > 0 {
		inherited, _ := metadata.FromIncomingContext(ctx)
		ctx = metadata.NewIncomingContext(ctx, unpack(inherited.Copy(), packed))
	}
	timeout := time.Duration(call.GetTimeout())
	if timeout != 0 {
		return context.WithTimeout(ctx, timeout)
	}
	return context.WithCancel(ctx)
}
