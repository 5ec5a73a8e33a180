package wrap

import (
	"context"
	"errors"

	"google.golang.org/grpc/codes"

	"github.com/goplugin/goplugin/internal/runtime/conn"
	"github.com/goplugin/goplugin/internal/runtime/fault"
	"github.com/goplugin/goplugin/internal/runtime/wait"
)

// A call ends with its context, and does not wait to learn whether the method returns ctx.Err() or
// context.Cause(ctx). Those are usually one value, which the caller then gets. If they are two, it
// gets an error that matches both.

// failureWithin returns what the caller should see for the failure of a call.
func failureWithin(ctx context.Context, failure error) error {
	ended := endBehind(ctx, failure)
	if ended == nil {
		return failure
	}
	if _, isBare := failure.(*fault.Status); isBare { //nolint:errorlint // An interceptor's own error is kept.
		failure = ended
	}
	return withCause(ctx, failure)
}

// ownErrorWithin returns what the caller should see for a method's own error.
func ownErrorWithin(ctx context.Context, own error) error {
	ended := endBehind(ctx, own)
	if ended == nil {
		return own
	}
	if errors.Is(ended, context.DeadlineExceeded) && fault.CodeOf(own) == codes.Canceled {
		own = ended // The deadline reached the other side as a cancellation.
	}
	return withCause(ctx, own)
}

// endBehind returns the error of ctx if its end explains err, and otherwise nil.
func endBehind(ctx context.Context, err error) error {
	isOverdue := conn.Overdue(ctx)
	if !isOverdue && ctx.Err() == nil {
		return nil
	}
	if code := fault.CodeOf(err); code != codes.Canceled && code != codes.DeadlineExceeded {
		return nil
	}
	if !isOverdue {
		return ctx.Err()
	}
	wait.For(ctx.Done(), deadlineLag) // The answer can beat the timer, which is what sets the cause.
	return context.DeadlineExceeded
}

// withCause adds the cause of ctx, which never crosses, to an error that its end explains.
func withCause(ctx context.Context, err error) error {
	cause := context.Cause(ctx)
	if cause == nil || errors.Is(ctx.Err(), cause) || errors.Is(err, cause) {
		return err
	}
	return &matchingError{err, []error{cause}}
}
