package transport

// This file has what the runtime assumes of grpc-go beyond its documented API. A program may be
// built with any later version, so each assumption says what happens once it is false.

import (
	"context"
	"fmt"
	"net"
	"reflect"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"github.com/goplugin/goplugin/internal/runtime/fault"
	"github.com/goplugin/goplugin/internal/runtime/memory"
)

// Explain improves an error with which gRPC has enforced one of our limits. gRPC marks such an
// error only by its words. If those change, the call still fails, and Explain leaves its error be.
func Explain(err error) error {
	carrier, ok := err.(interface{ GRPCStatus() *status.Status })
	if !ok {
		return err
	}
	code, text := carrier.GRPCStatus().Code(), carrier.GRPCStatus().Message()
	tooLarge := code == codes.ResourceExhausted && strings.Contains(text, "larger than max")
	switch {
	case code == codes.Internal && memory.IsExceeded(text):
		code = codes.ResourceExhausted // gRPC calls every error of a codec Internal.
	case tooLarge && !strings.Contains(text, sizeRemedy):
		text += sizeRemedy
	default:
		return err
	}
	explained := carrier.GRPCStatus().Proto()
	explained.Code, explained.Message = int32(code), text
	return status.ErrorProto(explained)
}

// GuardCall is [fault.Guard] for the handler of the call in ctx. The handler must not panic.
//
// A goroutine for each handler adds about 8% to a small call on gRPC. So the handler runs on the
// calling goroutine if gRPC's stream has a method that sends the status. Without that method, calls
// only pay for the goroutine.
func GuardCall(ctx context.Context, handler func() error) error {
	switch stream := grpc.ServerTransportStreamFromContext(ctx).(type) {
	case interface{ SurvivesGoexit() }: // A lane answers such a call by itself.
		return handler()
	case interface{ WriteStatus(*status.Status) error }:
		returned := false
		defer func() {
			if !returned {
				_ = stream.WriteStatus(status.Convert(fault.Goexit())) // It fails if the call has ended.
			}
		}()
		err := handler()
		returned = true
		return err
	default:
		return fault.Guard(handler)
	}
}

var errUncounted = status.Errorf(codes.Internal,
	"the host refuses calls that it cannot count against its memory budget, and cannot count them with gRPC %s; "+
		"upgrade goplugin in the host, or build the host with the gRPC that goplugin's go.mod names", grpc.Version)

// LocalAddr is how [findStream] finds the meter, since gRPC shows a call nothing else of its
// connection.
func (m *meter) LocalAddr() net.Addr { return meterAddr{m.Conn.LocalAddr(), m} }

type meterAddr struct {
	net.Addr
	meter *meter
}

// findStream returns the meter and the HTTP/2 stream of the call that gRPC is opening, and a
// context that shows the connection's real address.
//
// It assumes that the call's peer has the address that the connection gave, and that gRPC opens a
// call before it reads past the call's headers. If either is false, the call is refused, as are
// the later calls on its connection. No call runs uncounted.
func findStream(ctx context.Context) (_ context.Context, _ *meter, stream uint32, _ error) {
	caller, ok := peer.FromContext(ctx)
	if !ok {
		return nil, nil, 0, errUncounted
	}
	addr, ok := caller.LocalAddr.(meterAddr)
	if !ok {
		return nil, nil, 0, errUncounted
	}
	stream = addr.meter.opening.Swap(0)
	if stream == 0 {
		addr.meter.outOfStep.Store(true)
	}
	if addr.meter.outOfStep.Load() {
		return nil, nil, 0, errUncounted
	}
	shown := *caller
	shown.LocalAddr = addr.Addr
	return peer.NewContext(ctx, &shown), addr.meter, stream, nil
}

// Prepared returns the bytes of a message that was encoded ahead, which gRPC shows only to its own
// streams. If gRPC keeps them elsewhere, sending such a message on a lane fails, and says why.
func Prepared(message *grpc.PreparedMsg) (mem.BufferSlice, error) {
	field := reflect.ValueOf(message).Elem().FieldByName("encodedData")
	if !field.IsValid() || field.Type() != reflect.TypeFor[mem.BufferSlice]() {
		return nil, fmt.Errorf("a PreparedMsg of gRPC %s needs goplugin.WithoutDirectLane", grpc.Version)
	}
	data := *(*mem.BufferSlice)(field.Addr().UnsafePointer())
	data.Ref()
	return data, nil
}

// ForPreparing returns ctx with the values that package grpc itself has put in the context of a
// stream, among which [grpc.PreparedMsg.Encode] finds a codec. If it finds none, it fails.
func ForPreparing(ctx context.Context, stream grpc.ClientStream) context.Context {
	return preparingContext{ctx, stream.Context()}
}

type preparingContext struct {
	context.Context
	stream context.Context
}

func (c preparingContext) Value(key any) any {
	value := c.Context.Value(key)
	if value == nil && reflect.TypeOf(key).PkgPath() == reflect.TypeFor[grpc.PreparedMsg]().PkgPath() {
		return c.stream.Value(key)
	}
	return value
}
