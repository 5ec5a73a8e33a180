package conn

import (
	"context"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/encoding"

	"github.com/goplugin/goplugin/internal/runtime/codec"
	"github.com/goplugin/goplugin/internal/runtime/fault"
	"github.com/goplugin/goplugin/internal/runtime/memory"
)

// servedCall is one call that this side is serving.
type servedCall struct {
	ctx     context.Context
	path    string
	method  boundMethod
	caller  *Link
	format  encoding.CodecV2
	account *memory.Account
	// drift has no Drift unless the method's messages differ between the two sides.
	drift drifting
	// reply is nil unless the responses can hold handles.
	reply Reply
}

func (c *servedCall) wrap(message any) *codec.Message {
	return &codec.Message{Value: message, Format: c.format, Account: c.account}
}

// receive decodes a request.
func (c *servedCall) receive(req any, decode func(any) error) error {
	if c.drift.Drift == nil {
		return decode(c.wrap(req))
	}
	// The handles in a request are lent, so they end whether or not they are seen.
	_, err := c.drift.receive(c.drift.Request, c.wrap(req), decode)
	return err
}

// respond returns a response as the carrier takes it.
func (c *servedCall) respond(response any) (any, error) {
	if c.reply != nil {
		if err := c.reply.Give(response); err != nil {
			return nil, err
		}
	}
	if c.drift.Drift != nil {
		unseen, err := c.drift.checkSent(c.drift.Response, response)
		if err != nil {
			return nil, c.unsent(err)
		}
		c.caller.endpoint.config.Handles.Unseen(c.caller, unseen)
	}
	if _, encoded := response.(*grpc.PreparedMsg); encoded {
		return response, nil
	}
	return c.wrap(response), nil
}

// unsent takes the result of sending a response, and returns that result.
func (c *servedCall) unsent(err error) error {
	if err != nil && c.reply != nil {
		c.reply.Unsent()
	}
	return err
}

// runUnary returns the response as the carrier takes it.
func (c *servedCall) runUnary(decode func(any) error) (any, error) {
	if c.method.unary == nil {
		return nil, fault.Unsupported("the method is a stream here; regenerate both sides from one .proto file")
	}
	receive := func(req any) error { return c.receive(req, decode) }
	response, err := c.method.unary(c.method.impl, c.ctx, receive, c.caller.endpoint.interceptors.UnaryServer)
	if err != nil {
		return nil, err
	}
	return c.respond(response)
}

func (c *servedCall) runStream(stream grpc.ServerStream) error {
	if c.method.unary != nil {
		// gRPC does not know a shared service, so it offers every call to that service as a stream.
		response, err := c.runUnary(stream.RecvMsg)
		if err != nil {
			return err
		}
		return c.unsent(stream.SendMsg(response))
	}
	desc := c.method.stream
	if desc.ClientStreams {
		if err := c.account.ReserveWindow(); err != nil {
			return fault.New(codes.ResourceExhausted, "%w", err)
		}
	}
	handler := desc.Handler
	if desc.ServerStreams {
		handler = func(impl any, stream grpc.ServerStream) error {
			return streamResult(c.ctx, desc.Handler(impl, stream))
		}
	}
	intercept := c.caller.endpoint.interceptors.StreamServer
	if intercept == nil {
		return handler(c.method.impl, serverStream{stream, c})
	}
	info := &grpc.StreamServerInfo{
		FullMethod: c.path, IsClientStream: desc.ClientStreams, IsServerStream: desc.ServerStreams,
	}
	return intercept(c.method.impl, serverStream{stream, c}, info, handler)
}

type serverStream struct {
	grpc.ServerStream
	call *servedCall
}

func (s serverStream) Context() context.Context { return s.call.ctx }
func (s serverStream) RecvMsg(m any) error      { return s.call.receive(m, s.ServerStream.RecvMsg) }

func (s serverStream) SendMsg(m any) error {
	response, err := s.call.respond(m)
	if err != nil {
		return err
	}
	return s.call.unsent(s.ServerStream.SendMsg(response))
}
