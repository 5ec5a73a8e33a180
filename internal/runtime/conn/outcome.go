package conn

import (
	"context"
	"errors"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/descriptorpb"

	"github.com/goplugin/goplugin/internal/runtime/activity"
	"github.com/goplugin/goplugin/internal/runtime/fault"
	"github.com/goplugin/goplugin/internal/runtime/lane"
	"github.com/goplugin/goplugin/internal/runtime/transport"
	"github.com/goplugin/goplugin/internal/runtime/wire"
)

// timerRounding is how early a plugin may report a deadline. gRPC for Node and for Python keeps time
// in whole milliseconds.
const timerRounding = 5 * time.Millisecond

// outcome is what a failed call says about its process.
type outcome int

const (
	// answered means that the error is final, whatever becomes of the process.
	answered outcome = iota
	// interrupted means that the process ended during the call, which may have run.
	interrupted
	// undelivered means that the process ended before it had the call, which is safe to send elsewhere.
	undelivered
)

// Decode turns gRPC's error for a call over the link into an error that names the other side and
// matches its sentinels.
func (l *Link) Decode(err error, method string) error {
	return l.endpoint.config.Errors.Decode(transport.Explain(err), l.params.Other, method)
}

// explain turns the error of a call that has left the link into the error that its caller should see.
func (l *Link) explain(ctx context.Context, method string, err error) (outcome, error) {
	code := status.Code(err)
	if (code == codes.Canceled || code == codes.DeadlineExceeded) && Overdue(ctx) {
		// The deadline cancels the call on the other side, and that news can beat the context's own timer.
		return answered, l.contextError(context.DeadlineExceeded, method)
	}
	err = l.Decode(err, method)
	_, isStatus := err.(*fault.Status) //nolint:errorlint // Decode has just made it.
	// The end of a drained call lets its process stop, which may be over before the caller gets here.
	if !isStatus || l.params.Gone == nil || !l.cutOff(code) || errors.Is(err, fault.ErrDrained) {
		return answered, err
	}
	// The exit status says more than "Unavailable: EOF", and is about to arrive.
	select {
	case <-l.params.Gone:
	case <-ctx.Done():
	}
	switch {
	case ctx.Err() != nil && (l.Err() == nil || code == codes.Canceled):
		return answered, l.contextError(ctx.Err(), method)
	case errors.Is(err, lane.ErrUnsent):
		return undelivered, l.Err()
	}
	return interrupted, l.Err()
}

func (l *Link) contextError(err error, method string) error {
	return l.Decode(status.FromContextError(err).Err(), method)
}

// Overdue reports whether the deadline of ctx has passed, and nothing cancelled it before then.
func Overdue(ctx context.Context) bool {
	return expiresWithin(ctx, 0) && !errors.Is(ctx.Err(), context.Canceled)
}

// expiresWithin reads the clock, since the other side can report a deadline before the context's own
// timer has fired.
func expiresWithin(ctx context.Context, margin time.Duration) bool {
	deadline, ok := ctx.Deadline()
	return ok && time.Until(deadline) <= margin
}

// cutOff reports whether a call that failed with a code did so because its process is going or gone.
func (l *Link) cutOff(code codes.Code) bool {
	broken := code == codes.Unavailable || code == codes.Canceled || code == codes.Internal
	return broken && (l.lost.Err() != nil || l.Err() != nil)
}

// crashed reports whether a link that has ended did so without being stopped.
func (l *Link) crashed() bool {
	return !errors.Is(l.Err(), fault.ErrClosed) && !errors.Is(l.Err(), fault.ErrDrained)
}

// countAs returns the total that a call counts towards.
func countAs(ctx context.Context, err error, crashed bool) activity.Outcome {
	switch {
	case err == nil:
		return activity.Succeeded
	case crashed:
		return activity.Crashed
	case expiresWithin(ctx, 0), expiresWithin(ctx, timerRounding) && errors.Is(err, context.DeadlineExceeded):
		return activity.TimedOut
	case ctx.Err() != nil, errors.Is(err, fault.ErrDrained):
		return activity.Canceled
	}
	return activity.Failed
}

// isIdempotent reads an RPC's idempotency_level, which works for any generator's clients.
func isIdempotent(path string) bool {
	method := wire.FindMethod(path)
	if method == nil {
		return false
	}
	options, _ := method.Options().(*descriptorpb.MethodOptions)
	return options.GetIdempotencyLevel() != descriptorpb.MethodOptions_IDEMPOTENCY_UNKNOWN
}
