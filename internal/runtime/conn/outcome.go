package conn

import (
	"context"
	"errors"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/descriptorpb"

	"github.com/goplugin/goplugin/internal/runtime/fault"
	"github.com/goplugin/goplugin/internal/runtime/lane"
	"github.com/goplugin/goplugin/internal/runtime/transport"
	"github.com/goplugin/goplugin/internal/runtime/wire"
)

// outcome is what a failed call says about its process.
type outcome int

const (
	// answered means that the error is the call's own, and that the process goes on.
	answered outcome = iota
	// interrupted means that the process ended during the call, which may have run.
	interrupted
	// refused means that the process was ending and never ran the call, which is safe to send elsewhere.
	refused
)

// Decode turns gRPC's error for a call over the link into one that names the other side and matches its sentinels.
func (l *Link) Decode(err error, method string) error {
	return l.endpoint.config.Errors.Decode(transport.Explain(err), l.params.Other, method)
}

// explain turns the error of a call that has left the link into the one that its caller should see.
func (l *Link) explain(ctx context.Context, method string, err error) (outcome, error) {
	err = l.Decode(blameDeadline(ctx, err), method)
	failure, ok := err.(*fault.Status) //nolint:errorlint // decode has just made it.
	if !ok || ctx.Err() != nil || l.params.Gone == nil {
		return answered, err
	}
	result := l.outcomeOf(ctx, failure)
	if result == answered {
		return answered, err
	}
	// The exit status says more than "Unavailable: EOF", and is about to arrive.
	select {
	case <-l.params.Gone:
	case <-ctx.Done():
		if l.Err() == nil {
			return answered, l.Decode(status.FromContextError(ctx.Err()).Err(), method)
		}
	}
	return result, l.Err()
}

// blameDeadline replaces the cancellation that a deadline causes on the other side, which can arrive before ctx's own timer has fired.
func blameDeadline(ctx context.Context, err error) error {
	s := status.Convert(err)
	cancelled := s.Code() == codes.Canceled || s.Code() == codes.DeadlineExceeded && strings.Contains(s.Message(), "RST_STREAM")
	if cancelled && Overdue(ctx) {
		return status.FromContextError(context.DeadlineExceeded).Err()
	}
	return err
}

// Overdue reports whether the deadline of ctx has passed, and nothing cancelled it before then.
func Overdue(ctx context.Context) bool {
	return expiresWithin(ctx, 0) && !errors.Is(ctx.Err(), context.Canceled)
}

func (l *Link) outcomeOf(ctx context.Context, failure *fault.Status) outcome {
	if failure.Refused() {
		l.markLeaving() // A plugin that was built before it could say so shows in this way that it is stopping.
		if inboundOf(ctx).from(l) != nil {
			return answered // A nested call cannot wait for an exit that waits for the outer call.
		}
		return refused
	}
	switch {
	case !l.cutOff(failure.GRPCStatus().Code()):
		return answered
	case errors.Is(failure, lane.ErrUnsent):
		return refused
	}
	return interrupted
}

// cutOff reports whether a call that failed with a code did so because its process is going or gone.
func (l *Link) cutOff(code codes.Code) bool {
	return (code == codes.Unavailable || code == codes.Canceled || code == codes.Internal) && (l.lost.Err() != nil || l.Err() != nil)
}

// crashed reports whether a link that has ended did so without being closed.
func (l *Link) crashed() bool { return !errors.Is(l.Err(), fault.ErrClosed) }

// isIdempotent reads an RPC's idempotency_level, which works for any generator's clients.
func isIdempotent(path string) bool {
	service, name := wire.Split(path)
	descriptor, _ := protoregistry.GlobalFiles.FindDescriptorByName(protoreflect.FullName(service + "." + name))
	method, ok := descriptor.(protoreflect.MethodDescriptor)
	if !ok {
		return false
	}
	options, _ := method.Options().(*descriptorpb.MethodOptions)
	return options.GetIdempotencyLevel() != descriptorpb.MethodOptions_IDEMPOTENCY_UNKNOWN
}
