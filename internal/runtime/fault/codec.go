package fault

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"reflect"
	"slices"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/goplugin/goplugin/internal/plaintext"
	"github.com/goplugin/goplugin/internal/runtime/memory"
	"github.com/goplugin/goplugin/internal/runtime/wire"
)

// builtinSentinels need no registration. Their names are part of the wire format.
var builtinSentinels = map[string]error{
	"goplugin.drained":        ErrDrained,
	"goplugin.invalid_handle": ErrInvalidHandle,
	"io.unexpected_eof":       io.ErrUnexpectedEOF,
	"io.closed_pipe":          io.ErrClosedPipe,
	"io.short_write":          io.ErrShortWrite,
	"fs.not_exist":            fs.ErrNotExist,
	"fs.exist":                fs.ErrExist,
	"fs.permission":           fs.ErrPermission,
	"fs.closed":               fs.ErrClosed,
	"fs.invalid":              fs.ErrInvalid,
	"os.deadline_exceeded":    os.ErrDeadlineExceeded,
}

// Codec turns a handler's error into a gRPC status, and that status back into an error.
type Codec struct {
	Sentinels map[string]error
	// Discreet keeps what a crash or a panic reveals, here or in another plugin, from the caller.
	Discreet bool
	// Budget bounds what the details of a received error may decode to. It is nil in a plugin.
	Budget *memory.Budget
}

// encodedError is an error on its way out. It keeps the original, so that an outer layer can encode it again.
type encodedError struct {
	status   *status.Status
	original error
}

func (e *encodedError) Error() string              { return e.original.Error() }
func (e *encodedError) GRPCStatus() *status.Status { return e.status }
func (e *encodedError) Unwrap() error              { return e.original }

// Encode turns a handler's error into a status that says all that the caller may ask of it.
func (c Codec) Encode(err error) error {
	if err == nil {
		return nil
	}
	if again, ok := err.(*encodedError); ok { //nolint:errorlint // A wrapper has text of its own, which must be kept.
		err = again.original
	}
	message := statusOf(err).Proto()
	if message.GetCode() < 0 {
		message.Code = int32(codes.Unknown) // gRPC cannot carry so high a code.
	}
	detail := &wire.ErrorDetail{Sentinels: c.match(err), Panic: Recovered(err)}
	if conflict, ok := errors.AsType[*SchemaError](err); ok {
		detail.SchemaConflicts = conflict.Conflicts
	}
	if c.Discreet {
		detail.Panic = nil
		message.Message = conceal(message.GetMessage(), err)
	}
	message.Message = Clip(message.GetMessage(), maxErrorText)
	if proto.Size(detail) > 0 {
		if packed, err := anypb.New(detail); err == nil {
			message.Details = append(message.Details, packed)
		}
	}
	return &encodedError{status: status.FromProto(message), original: err}
}

// conceal replaces the parts of an error's text that quote a panic, or what a process printed.
func conceal(text string, err error) string {
	switch cause := err.(type) { //nolint:errorlint // This function walks the tree of errors itself.
	case *CrashError:
		return strings.ReplaceAll(text, cause.Error(), "plugin "+cause.Plugin+" crashed")
	case *PanicError:
		return strings.ReplaceAll(text, cause.Error(), MethodName(cause.Method)+" failed")
	case *LaunchError:
		return strings.ReplaceAll(text, cause.Error(), "plugin "+cause.Plugin+" did not start")
	case interface{ Unwrap() error }:
		return conceal(text, cause.Unwrap())
	case interface{ Unwrap() []error }:
		if failure, ok := cause.(*Status); ok && failure.recovered != nil {
			return strings.ReplaceAll(text, failure.text, "the call failed, and the server's log has the cause")
		}
		for _, member := range cause.Unwrap() {
			text = conceal(text, member)
		}
	}
	return text
}

func statusOf(err error) *status.Status {
	if st, ok := status.FromError(err); ok && st.Code() != codes.OK {
		return st
	}
	if errors.Is(err, ErrDrained) {
		return status.New(codes.Unavailable, err.Error())
	}
	for _, code := range []codes.Code{codes.DeadlineExceeded, codes.Canceled} {
		if errors.Is(err, codeError(code)) {
			return status.New(code, err.Error())
		}
	}
	if declaresUnsupported(err) {
		return status.New(codes.Unimplemented, err.Error())
	}
	return status.New(codes.Unknown, err.Error())
}

// Conclude is deferred by a handler. It recovers a panic, and encodes the handler's error.
func (c Codec) Conclude(err *error) {
	if value := recover(); value != nil {
		*err = Panicked(value)
	}
	defer func() {
		if value := recover(); value != nil { // The error's own methods can panic too, as on a nil pointer.
			*err = c.Encode(Panicked(value))
		}
	}()
	*err = c.Encode(*err)
}

// Decode is the inverse of Encode. It leaves alone any error that did not come straight from gRPC.
func (c Codec) Decode(err error, from Side, method string) error {
	carrier, ok := err.(interface{ GRPCStatus() *status.Status }) // An error that wraps a status is the caller's own.
	if !ok {
		return err
	}
	switch err.(type) { //nolint:errorlint // As above.
	case *Status, *CrashError, *PanicError:
		return err
	}
	if carrier.GRPCStatus().Code() == codes.OK {
		return err
	}
	message, detail := c.admit(carrier.GRPCStatus().Proto()), new(wire.ErrorDetail)
	message.Details = slices.DeleteFunc(message.Details, func(packed *anypb.Any) bool {
		return packed.MessageIs(detail) && packed.UnmarshalTo(detail) == nil
	})
	if p := detail.GetPanic(); p != nil {
		return &PanicError{Plugin: from.Plugin, Method: method, Value: p.GetValue(), Stack: p.GetStack()}
	}
	decoded := &Status{
		method: method, prefix: from.prefix(method), status: status.FromProto(message),
		text: plaintext.Line(message.GetMessage()),
	}
	decoded.causes = c.resolve(detail.GetSentinels())
	if conflicts := detail.GetSchemaConflicts(); len(conflicts) > 0 {
		decoded.causes = append(decoded.causes, &SchemaError{Plugin: from.Plugin, Conflicts: conflicts})
	}
	if reflect.TypeOf(err) != reflect.TypeOf(decoded.status.Err()) {
		decoded.causes = append(decoded.causes, err) // An interceptor returned a type of its own, which errors.As must still find.
	}
	return decoded
}

// match returns the names of the sentinels that err is.
func (c Codec) match(err error) []string {
	var names []string
	for _, set := range []map[string]error{builtinSentinels, c.Sentinels} {
		for name, sentinel := range set {
			if errors.Is(err, sentinel) {
				names = append(names, name)
			}
		}
	}
	slices.Sort(names)
	return names
}

// resolve returns the sentinels that have these names. io.EOF is never among them, since it would read as a clean end.
func (c Codec) resolve(names []string) []error {
	var matched []error
	for _, set := range []map[string]error{builtinSentinels, c.Sentinels} {
		for name, sentinel := range set {
			if sentinel != nil && slices.Contains(names, name) && !errors.Is(sentinel, io.EOF) {
				matched = append(matched, sentinel)
			}
		}
	}
	return matched
}
