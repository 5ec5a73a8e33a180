// Package lane carries calls beside gRPC, without its goroutine hand-offs.
//
// A lane is a connection, under the same TLS as gRPC, that carries one call at a time. A call is a
// series of frames in each direction, and a unary call is a stream of one message. The goroutine
// that wants a message reads it, and the handler runs on the goroutine that read the call. A gRPC
// stream opens the lanes, carries their cancellations, and closes them when it ends. Two peers that
// both offer shared memory move each lane there after its greeting: see package shm.
//
// A call has the same messages, code, details, metadata, deadline, cancellation, flow control and
// stats events as on gRPC. A [Pool] leaves to gRPC any call for which it cannot promise that, and any
// call that finds no lane free.
//
// docs/reference/extensions.md specifies the frames.
package lane

import (
	"errors"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/goplugin/goplugin/internal/runtime/memory"
)

// version names the frame. A peer that does not list it gets every call through gRPC.
const version = 3

// Versions returns the versions of the frame that this package speaks.
func Versions() []uint32 { return []uint32{version} }

// Speaks reports whether this package speaks any of a peer's versions.
func Speaks(versions []uint32) bool { return slices.Contains(versions, version) }

const (
	greetingSize = 9
	// prefixSize covers a frame's flags, and the lengths of its head and of its body.
	prefixSize = 9
	// smallFrame is the size of the buffers that a lane keeps.
	smallFrame = 4 << 10
)

// flags say what a frame has.
type flags byte

const (
	// withMessage means that the body is a message.
	withMessage flags = 1 << iota
	// withEnd marks a side's last frame of a call.
	withEnd
	// withHeader sends a response's header ahead of the first message.
	withHeader
)

// callError is the failure of a call whose connection has not broken.
type callError struct{ status error }

func (e callError) Error() string { return e.status.Error() }

// statusOf returns the status of a [callError], or nil for any other error.
func statusOf(err error) error {
	if err == nil {
		return nil
	}
	failure, _ := errors.AsType[callError](err)
	return failure.status
}

func exhausted(err error) error { return callError{status.Error(codes.ResourceExhausted, err.Error())} }

func codecError(what string, err error) error {
	if memory.IsExceeded(err.Error()) {
		return exhausted(err)
	}
	return callError{status.Errorf(codes.Internal, "%s: %v", what, err)}
}
