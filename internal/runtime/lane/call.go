package lane

import (
	"cmp"
	"context"
	"errors"
	"sync"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
)

var errTooLate = status.Error(codes.Internal, "the header has been sent, or the call has ended")

// serverCall is the [grpc.ServerTransportStream] of a call on a lane. It makes grpc.SetHeader,
// grpc.SendHeader and grpc.SetTrailer succeed and fail as they do on gRPC. Their metadata goes
// nowhere, since a lane takes no call whose caller could read it.
type serverCall struct {
	ctx    context.Context
	method string

	mu         sync.Mutex
	headerSent bool
	// invalid is the fault of the first metadata that HTTP/2 could not have carried.
	invalid error
}

func (c *serverCall) Method() string { return c.method }

// SurvivesGoexit tells transport.GuardCall that a lane answers a handler that ends its goroutine.
func (*serverCall) SurvivesGoexit() {}

func (c *serverCall) SetHeader(md metadata.MD) error  { return c.addHeader(md, false) }
func (c *serverCall) SendHeader(md metadata.MD) error { return c.addHeader(md, true) }

func (c *serverCall) addHeader(md metadata.MD, send bool) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.headerSent || c.ctx.Err() != nil {
		return errTooLate
	}
	c.headerSent = send
	c.invalid = cmp.Or(c.invalid, checkResponseMetadata(md))
	return nil
}

func (c *serverCall) SetTrailer(md metadata.MD) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ctx.Err() != nil {
		return errTooLate
	}
	c.invalid = cmp.Or(c.invalid, checkResponseMetadata(md))
	return nil
}

// outcome returns the call's error, given that of its handler.
func (c *serverCall) outcome(failure error) error {
	// The caller's timer may be late, but the caller must not get a result made after its deadline.
	if errors.Is(c.ctx.Err(), context.DeadlineExceeded) {
		return status.FromContextError(context.DeadlineExceeded).Err()
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.invalid != nil {
		return c.invalid
	}
	return failure
}
