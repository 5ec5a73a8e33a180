package fault

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"runtime/debug"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/goplugin/goplugin/internal/runtime/wait"
	"github.com/goplugin/goplugin/internal/runtime/wire"
)

// Bounds on the text in a status, which travels in a header.
const (
	maxErrorText = 1 << 20
	maxPanicText = 16 << 10
)

// Status is a gRPC status that [errors.Is] understands.
type Status struct {
	// method is the path of the call that failed, if the status came from the other side.
	method string
	// prefix names the other side and the method.
	prefix string
	status *status.Status
	causes []error
	// text is the status's message as Error gives it.
	text string
	// recovered is set if this side has recovered a panic, and not if a handler only passes one on.
	recovered *wire.Panic
}

func (e *Status) Error() string { return e.prefix + cmp.Or(e.text, e.status.Code().String()) }

// GRPCStatus lets [status.Code] read the error.
func (e *Status) GRPCStatus() *status.Status { return e.status }

// Unwrap returns the sentinels that the error matches.
func (e *Status) Unwrap() []error { return e.causes }

// Is matches the standard error that the status's code stands for, and an equal gRPC error.
func (e *Status) Is(target error) bool {
	return target != nil && errors.Is(codeError(e.status.Code()), target) || errors.Is(e.status.Err(), target)
}

// New is fmt.Errorf with a gRPC code.
func New(code codes.Code, format string, args ...any) error {
	err := fmt.Errorf(format, args...)
	return &Status{status: status.New(code, err.Error()), text: err.Error(), causes: []error{err}}
}

// Unsupported returns an error that is [errors.ErrUnsupported] on both sides.
func Unsupported(format string, args ...any) error { return New(codes.Unimplemented, format, args...) }

// Closed returns the error of a call to a side that the host has closed.
func Closed(other Side) error { return New(codes.Unavailable, "%s: %w", other, ErrClosed) }

// Drained returns the error of a call that the host has cut off by stopping a replaced process.
func Drained(other Side) error { return New(codes.Unavailable, "%s: the call %w", other, ErrDrained) }

// Panicked describes a recovered value. Call it from the deferred function, which still has the stack.
func Panicked(value any) error {
	p := &wire.Panic{Value: Clip(fmt.Sprint(value), maxPanicText), Stack: Clip(string(debug.Stack()), maxPanicText)}
	text := "panic: " + p.GetValue()
	return &Status{status: status.New(codes.Internal, text), text: text, recovered: p}
}

// Recovered returns the panic that err reports, if this side recovered that panic itself. Otherwise it returns nil.
func Recovered(err error) *wire.Panic {
	if failure, ok := errors.AsType[*Status](err); ok {
		return failure.recovered
	}
	return nil
}

// IsEOF reports a clean end. As in package io, an error that only wraps io.EOF is a failure.
func IsEOF(err error) bool { return err == io.EOF } //nolint:errorlint // See above.

// codeError returns the standard error that a code stands for, if there is one.
func codeError(code codes.Code) error {
	switch code {
	case codes.Canceled:
		return context.Canceled
	case codes.DeadlineExceeded:
		return context.DeadlineExceeded
	case codes.Unimplemented:
		return errors.ErrUnsupported
	default:
		return nil
	}
}

// Goexit returns the error of a handler that ended its goroutine instead of returning.
func Goexit() error { return New(codes.Internal, "the handler failed: %w", wait.ErrGoexit) }

// Guard runs a handler on a goroutine of its own. If the handler called
// runtime.Goexit on gRPC's goroutine, gRPC would never answer the call.
func Guard(handler func() error) error {
	var err error
	returned := false
	<-wait.Go(func() { err, returned = handler(), true })
	if !returned {
		return Goexit()
	}
	return err
}
