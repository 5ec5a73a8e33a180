package lane

import (
	"context"
	"errors"
	"strconv"
	"sync"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/goplugin/goplugin/internal/runtime/transport"
	"github.com/goplugin/goplugin/internal/runtime/wire"
)

// openingSize is the size of the two fields with which gRPC begins every response.
const openingSize = len(":status"+"200"+"content-type"+"application/grpc") + 2*fieldCost

// These errors have gRPC's words, since a handler or a caller sees them.
var (
	errHeaderSent     = status.Error(codes.Internal, "transport: SendHeader called multiple times")
	errHeaderTooLarge = status.Error(codes.Internal, "transport: trying to send header list size larger than the limit set by peer")
	errReset          = status.Error(codes.Internal, "stream terminated by RST_STREAM with error code: INTERNAL_ERROR")
)

// serverCall is the [grpc.ServerTransportStream] of a call on a lane. It makes grpc.SetHeader,
// grpc.SendHeader and grpc.SetTrailer work in the handler, and fails the call wherever gRPC would.
type serverCall struct {
	ctx    context.Context
	cancel context.CancelFunc
	method string
	// early takes a header that the handler sends before its result. It is nil in version 1.
	early *framer

	mu              sync.Mutex
	header, trailer metadata.MD
	// headerSent means that the header is final. Unless it went in an early frame, it is in result.
	headerSent bool
	// done means that result is final.
	done   bool
	result wire.LaneResult
}

func (c *serverCall) Method() string { return c.method }

// WriteStatus lets fault.GuardCall keep a handler on the lane's goroutine. It has nothing
// to do, because a lane itself answers the call of a handler that ends that goroutine.
func (*serverCall) WriteStatus(*status.Status) error { return nil }

func (c *serverCall) SetHeader(md metadata.MD) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.headerSent || c.done || c.ctx.Err() != nil {
		return errHeaderSent
	}
	c.header = metadata.Join(c.header, md)
	return nil
}

func (c *serverCall) SendHeader(md metadata.MD) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.ctx.Err() != nil:
		return status.FromContextError(c.ctx.Err()).Err()
	case c.done:
		return status.FromContextError(context.Canceled).Err()
	case c.headerSent:
		return errHeaderSent
	}
	c.header = metadata.Join(c.header, md)
	if err := c.sealHeader(); err != nil || c.done || c.early == nil {
		return err
	}
	// gRPC only queues a header, so its handlers learn of a broken connection from their context and not here.
	_ = c.early.write(&wire.LaneResult{HeaderOnly: true, HeaderSent: true, Header: c.result.GetHeader()}, nil)
	c.result.Header = nil
	return nil
}

func (c *serverCall) SetTrailer(md metadata.MD) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.done || c.ctx.Err() != nil {
		return errHeaderSent
	}
	c.trailer = metadata.Join(c.trailer, md)
	return nil
}

// sealHeader moves the header into the result, or aborts the call. It returns what gRPC's SendHeader would.
func (c *serverCall) sealHeader() error {
	c.headerSent = true
	if openingSize+fieldsSize(c.header) > transport.MaxHeaderSize {
		c.abort(errReset)
		return errHeaderTooLarge
	}
	if err := checkFields(c.header); err != nil {
		c.abort(status.Error(codes.Internal, err.Error()))
		return nil // In gRPC it is the client that finds the fault.
	}
	c.result.Header, c.result.HeaderSent = pack(c.header), true
	return nil
}

// abort ends the call without trailers, as the reset of a gRPC stream does.
func (c *serverCall) abort(err error) {
	c.result.Status, c.result.Aborted, c.done = wire.MarshalStatus(err), true, true
	c.cancel()
}

// finish returns the head and the body of the call's last frame, given what the handler returned.
func (c *serverCall) finish(response mem.BufferSlice, failure error) (*wire.LaneResult, mem.BufferSlice) {
	c.mu.Lock()
	defer c.mu.Unlock()
	// The caller's timer may be late, but it must not get a result that was made after its deadline.
	if err := c.ctx.Err(); !c.done && errors.Is(err, context.DeadlineExceeded) {
		c.abort(status.FromContextError(err).Err())
	}
	if !c.done && !c.headerSent && (failure == nil || len(c.header) > 0) {
		_ = c.sealHeader() // A failure has aborted the call.
	}
	if c.done {
		return &c.result, nil
	}
	c.done = true
	if failure != nil || len(c.trailer) > 0 {
		if err := c.sealTrailer(status.Convert(failure)); err != nil {
			c.abort(err)
		}
	}
	return &c.result, response
}

// sealTrailer moves the status and the trailer into the result, or returns the error that gRPC's caller would get instead.
func (c *serverCall) sealTrailer(st *status.Status) error {
	code := strconv.FormatUint(uint64(st.Code()), 10)
	size := fieldSize("grpc-status", len(code)) + fieldSize("grpc-message", escapedLength(st.Message()))
	if !c.headerSent {
		size += openingSize
	}
	encoded := wire.MarshalStatus(status.Error(st.Code(), st.Message()))
	if full := st.Proto(); len(full.GetDetails()) > 0 {
		delete(c.trailer, detailsKey)
		// gRPC drops details that it cannot encode.
		if withDetails, err := proto.Marshal(full); err == nil {
			encoded, size = withDetails, size+fieldSize(detailsKey, len(withDetails))
		}
	}
	if size+fieldsSize(c.trailer) > transport.MaxHeaderSize {
		return errReset
	}
	if err := checkFields(c.trailer); err != nil {
		return status.Error(codes.Internal, err.Error())
	}
	if _, err := strconv.ParseInt(code, 10, 32); err != nil {
		return status.Errorf(codes.Unknown, "transport: malformed grpc-status: %v", err)
	}
	c.result.Status, c.result.Trailer = encoded, pack(c.trailer)
	return nil
}

// escapedLength returns the length of a status's message once gRPC has percent-encoded it.
func escapedLength(message string) int {
	length := len(message)
	for _, b := range []byte(message) {
		if b < ' ' || b > '~' || b == '%' {
			length += 2
		}
	}
	return length
}
