package goplugin

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"runtime/debug"
	"slices"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/goplugin/goplugin/internal/runtime/wire"
)

// Bounds on the text in a status, which travels in a header.
const (
	maxErrorText = 1 << 20
	maxPanicText = 16 << 10
)

// callError is a gRPC status that [errors.Is] understands.
type callError struct {
	// prefix names the other side and the method.
	prefix string
	status *status.Status
	causes []error
	// refused means that the plugin was stopping, and did not run the call.
	refused bool
	// own is what this side has to add to the status. An error that a handler only passes on has none.
	own *wire.ErrorDetail
}

func (e *callError) Error() string {
	if e.status.Message() == "" {
		return e.prefix + e.status.Code().String()
	}
	return e.prefix + e.status.Message()
}

func (e *callError) GRPCStatus() *status.Status { return e.status }
func (e *callError) Unwrap() []error            { return e.causes }

func (e *callError) Is(target error) bool {
	return target != nil && errors.Is(codeError(e.status.Code()), target) || errors.Is(e.status.Err(), target)
}

// newError is fmt.Errorf with a gRPC code.
func newError(code codes.Code, format string, args ...any) *callError {
	err := fmt.Errorf(format, args...)
	return &callError{status: status.New(code, err.Error()), causes: []error{err}}
}

func unsupported(format string, args ...any) error {
	return newError(codes.Unimplemented, format, args...)
}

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

// panicked describes a recovered value. Call it from the deferred function, which still has the stack.
func panicked(value any) error {
	p := &wire.Panic{Value: clip(fmt.Sprint(value), maxPanicText), Stack: clip(string(debug.Stack()), maxPanicText)}
	return &callError{status: status.New(codes.Internal, "panic: "+p.GetValue()), own: &wire.ErrorDetail{Panic: p}}
}

// encodedError is an error on its way out. It keeps the original, so that an outer layer can encode it again.
type encodedError struct {
	status   *status.Status
	original error
}

func (e *encodedError) Error() string              { return e.original.Error() }
func (e *encodedError) GRPCStatus() *status.Status { return e.status }
func (e *encodedError) Unwrap() error              { return e.original }

// encode turns a handler's error into a status that says all that the caller may ask of it.
func (s Sentinels) encode(err error) error {
	if err == nil {
		return nil
	}
	if again, ok := err.(*encodedError); ok { //nolint:errorlint // A wrapper has text of its own.
		err = again.original
	}
	st, ok := status.FromError(err)
	if !ok || st.Code() == codes.OK {
		st = status.New(codes.Unknown, err.Error())
		for _, code := range []codes.Code{codes.Unimplemented, codes.Canceled, codes.DeadlineExceeded} {
			if errors.Is(err, codeError(code)) {
				st = status.New(code, err.Error())
			}
		}
	}
	message := st.Proto()
	message.Message = clip(message.GetMessage(), maxErrorText)
	detail := &wire.ErrorDetail{Sentinels: s.match(err)}
	if failure, ok := errors.AsType[*callError](err); ok {
		detail.Panic, detail.Refused = failure.own.GetPanic(), failure.own.GetRefused()
	}
	if len(detail.GetSentinels()) > 0 || detail.GetPanic() != nil || detail.GetRefused() {
		if packed, err := anypb.New(detail); err == nil {
			message.Details = append(message.Details, packed)
		}
	}
	return &encodedError{status: status.FromProto(message), original: err}
}

// decode is the inverse of encode. It leaves alone any error that is not gRPC's own.
func (s Sentinels) decode(err error, from side, method string) error {
	carrier, ok := err.(interface{ GRPCStatus() *status.Status }) // A wrapper is the caller's own.
	if !ok {
		return err
	}
	switch err.(type) { //nolint:errorlint // As above.
	case *callError, *CrashError, *PanicError:
		return err
	}
	if carrier.GRPCStatus().Code() == codes.OK {
		return err
	}
	message, detail := carrier.GRPCStatus().Proto(), new(wire.ErrorDetail)
	message.Details = slices.DeleteFunc(message.Details, func(packed *anypb.Any) bool {
		return packed.MessageIs(detail) && packed.UnmarshalTo(detail) == nil
	})
	if p := detail.GetPanic(); p != nil {
		return &PanicError{Plugin: from.plugin, Method: method, Value: p.GetValue(), Stack: p.GetStack()}
	}
	if from != (side{}) && codes.Code(message.GetCode()) == codes.ResourceExhausted &&
		strings.Contains(message.GetMessage(), "larger than max") && !strings.HasSuffix(message.GetMessage(), sizeRemedy) {
		message.Message += sizeRemedy
	}
	decoded := &callError{prefix: from.prefix(method), status: status.FromProto(message), refused: detail.GetRefused()}
	decoded.causes = s.resolve(detail.GetSentinels())
	if reflect.TypeOf(err) != reflect.TypeOf(decoded.status.Err()) {
		decoded.causes = append(decoded.causes, err) // An interceptor's own type.
	}
	return decoded
}

const sizeRemedy = "; raise the limit with goplugin.WithMaxMessageSize, or stream the data"

// asRemote decodes an error from a connection that is not a [Peer], which has done so itself.
func asRemote(err error) error { return Sentinels(nil).decode(err, side{}, "") }

// side is the other end of a connection, as errors name it. The zero value is an ordinary gRPC server.
type side struct {
	plugin string
	host   bool
}

func (s side) String() string {
	if s.host {
		return "host"
	}
	return "plugin " + s.plugin
}

func (s side) prefix(method string) string {
	switch {
	case s == side{}:
		return ""
	case wire.IsInternal(method):
		return s.String() + ": "
	}
	return s.String() + ": " + methodName(method) + ": "
}

// clip bounds text, and makes it the valid UTF-8 that protobuf requires.
func clip(text string, size int) string {
	if len(text) > size {
		text = text[:size] + "..."
	}
	return strings.ToValidUTF8(text, "\uFFFD")
}
