package conn

import (
	"context"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/goplugin/goplugin/internal/runtime/broker"
	"github.com/goplugin/goplugin/internal/runtime/codec"
	"github.com/goplugin/goplugin/internal/runtime/fault"
	"github.com/goplugin/goplugin/internal/runtime/memory"
	"github.com/goplugin/goplugin/internal/runtime/transport"
	"github.com/goplugin/goplugin/internal/runtime/wire"
)

// HandleMethods serves the readers and writers that this side has shared, and the closing of any handle.
func (d *Dispatcher) HandleMethods() []grpc.MethodDesc {
	return []grpc.MethodDesc{
		d.handleMethod(wire.MethodRead, d.use(d.read)),
		d.handleMethod(wire.MethodWrite, d.use(write)),
		d.handleMethod(wire.MethodClose, closeHandle),
	}
}

// handleFunc serves a request about a handle. The entry is nil if the handle has ended.
type handleFunc func(context.Context, *broker.Entry[Shared], *wire.HandleRequest, *codec.Chunk) error

// handleMethod treats a shared value's methods as handlers: they are within the budget, and may panic or end their goroutine.
func (d *Dispatcher) handleMethod(path string, handle handleFunc) grpc.MethodDesc {
	_, name := wire.Split(path)
	return grpc.MethodDesc{MethodName: name, Handler: func(_ any, ctx context.Context, decode func(any) error, _ grpc.UnaryServerInterceptor) (any, error) {
		account := transport.AccountOf(ctx)
		if !account.Claim() {
			return nil, status.FromContextError(ctx.Err()).Err()
		}
		defer account.Close()
		if !d.endpoint.transfers.Enter(true) {
			return nil, errNoSuchHandle()
		}
		defer d.endpoint.transfers.Leave()
		req, resp := new(wire.HandleRequest), new(codec.Chunk)
		if err := decode(&codec.Message{Value: req, Account: account}); err != nil {
			return nil, err
		}
		return &codec.Message{Value: resp, Account: account}, transport.GuardCall(ctx, func() (err error) {
			defer d.endpoint.config.Errors.Conclude(&err)
			return handle(ctx, d.endpoint.handles.Get(req.GetId(), d.params.Caller().id), req, resp)
		})
	}}
}

// use runs one operation at a time on a value. The operation's error goes in the response, beside the bytes that it moved.
func (d *Dispatcher) use(op func(Shared, *wire.HandleRequest, *codec.Chunk) error) handleFunc {
	return func(ctx context.Context, entry *broker.Entry[Shared], req *wire.HandleRequest, resp *codec.Chunk) error {
		if entry == nil || !entry.Use(ctx, func() { resp.Status = wire.MarshalStatus(d.endpoint.config.Errors.Encode(op(entry.Value, req, resp))) }) {
			return errNoSuchHandle()
		}
		return nil
	}
}

func (d *Dispatcher) read(value Shared, req *wire.HandleRequest, resp *codec.Chunk) error {
	if value.Reader == nil {
		return fault.New(codes.InvalidArgument, "%w: it is not a reader", fault.ErrInvalidHandle)
	}
	buf := memory.Pool.Get(int(min(req.GetSize(), uint32(d.params.Caller().ChunkSize()))))
	clear(*buf) // A faulty reader must not pass on what another message has left there.
	n, err := value.Reader.Read(*buf)
	if resp.Pooled, resp.Data, resp.Eof = buf, (*buf)[:n], fault.IsEOF(err); resp.GetEof() {
		return nil
	}
	return err
}

func write(value Shared, req *wire.HandleRequest, resp *codec.Chunk) error {
	if value.Writer == nil {
		return fault.New(codes.InvalidArgument, "%w: it is not a writer", fault.ErrInvalidHandle)
	}
	n, err := value.Writer.Write(req.GetData())
	resp.Written = uint32(n)
	return err
}

// closeHandle succeeds for a lease that has already ended, since either side may be the first to end it.
func closeHandle(_ context.Context, entry *broker.Entry[Shared], _ *wire.HandleRequest, _ *codec.Chunk) (err error) {
	if entry != nil {
		entry.Finish(func() { err = entry.Value.close() })
	}
	return err
}
