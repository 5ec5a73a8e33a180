package wrap

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"maps"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/goplugin/goplugin/internal/runtime/fault"
	"github.com/goplugin/goplugin/internal/wrap/convert"
)

// A method that returns only an error fails its RPC, as any handler does, so that interceptors and other
// languages see a failure. Every other error is a generated Error message: an error in a struct, or one that comes with results.

// sentinels returns every error that keeps its identity. The names are part of the wire format.
func (x *exchange) sentinels() map[string]error {
	known := errorCodec(x.peer).Known()
	known["io.eof"], known["fs.skip_dir"], known["fs.skip_all"] = io.EOF, fs.SkipDir, fs.SkipAll
	known["context.canceled"], known["context.deadline_exceeded"] = context.Canceled, context.DeadlineExceeded
	maps.Copy(known, x.pkg.Sentinels)
	return known
}

func fieldOf(message protoreflect.Message, name protoreflect.Name) protoreflect.FieldDescriptor {
	return message.Descriptor().Fields().ByName(name)
}

func (x *exchange) encodeError(err error, message protoreflect.Message) {
	message.Set(fieldOf(message, "message"), protoreflect.ValueOfString(convert.Escape(err.Error())))
	message.Set(fieldOf(message, "code"), protoreflect.ValueOfUint32(uint32(fault.CodeOf(err))))
	x.nameSentinels(err, message)
}

func (x *exchange) nameSentinels(err error, message protoreflect.Message) (found bool) {
	known := x.sentinels()
	for _, name := range slices.Sorted(maps.Keys(known)) {
		if errors.Is(err, known[name]) {
			message.Mutable(fieldOf(message, "sentinels")).List().Append(protoreflect.ValueOfString(name))
			found = true
		}
	}
	return found
}

// decodeError is the inverse of encodeError. If path is not empty, the error is that method's, and says so as a failed RPC does.
func (x *exchange) decodeError(message protoreflect.Message, path string) error {
	text := convert.Unescape(message.Get(fieldOf(message, "message")).String())
	code := cmp.Or(codes.Code(message.Get(fieldOf(message, "code")).Uint()), codes.Unknown)
	if path == "" || x.peer == nil {
		return x.withSentinels(fault.New(code, "%s", text), text, message)
	}
	return x.withSentinels(x.peer.Latest().Decode(status.Error(code, text), path), text, message)
}

// withSentinels makes err match the sentinels that a message names. If the sender had a
// bare sentinel, it returns that very value, because Go code compares io.EOF and its like with ==.
func (x *exchange) withSentinels(err error, text string, message protoreflect.Message) error {
	names := message.Get(fieldOf(message, "sentinels")).List()
	if names.Len() == 0 {
		return err
	}
	known, matching := x.sentinels(), &matchingError{error: err}
	for i := range names.Len() {
		if sentinel := known[names.Get(i).String()]; sentinel != nil {
			matching.sentinels = append(matching.sentinels, sentinel)
		}
	}
	for _, sentinel := range matching.sentinels {
		// One sentinel may wrap another and have its text, and then only the outer one matches both.
		losesOne := slices.ContainsFunc(matching.sentinels, func(other error) bool { return !errors.Is(sentinel, other) })
		if !losesOne && (text == "" || sentinel.Error() == text) {
			return sentinel
		}
	}
	return matching
}

type matchingError struct {
	error
	sentinels []error
}

func (e *matchingError) Unwrap() []error { return append([]error{e.error}, e.sentinels...) }

// toStatus returns the error with which an RPC fails. The sentinels that err matches go into detail, an empty Error message.
func (x *exchange) toStatus(err error, detail protoreflect.Message) error {
	if !x.nameSentinels(err, detail) {
		return err
	}
	packed, packErr := anypb.New(detail.Interface())
	if packErr != nil {
		return errors.Join(err, packErr)
	}
	encoded := status.Convert(err).Proto()
	encoded.Code, encoded.Message = int32(fault.CodeOf(err)), fault.Clip(encoded.GetMessage(), len(encoded.GetMessage()))
	// An error that is passed on from another call already has such a detail.
	encoded.Details = append(slices.DeleteFunc(encoded.Details, func(old *anypb.Any) bool { return old.MessageIs(detail.Interface()) }), packed)
	return &statusError{err, status.FromProto(encoded)}
}

type statusError struct {
	error
	status *status.Status
}

func (e *statusError) Unwrap() error              { return e.error }
func (e *statusError) GRPCStatus() *status.Status { return e.status }

// fromStatus is the inverse of toStatus, for a method whose layout has this field for its error.
func (x *exchange) fromStatus(err error, failure protoreflect.FieldDescriptor) error {
	if failure == nil {
		return err
	}
	received := status.Convert(err)
	for _, detail := range received.Details() {
		if message, ok := detail.(protoreflect.ProtoMessage); ok && message.ProtoReflect().Descriptor() == failure.Message() {
			return x.withSentinels(err, received.Message(), message.ProtoReflect())
		}
	}
	return err
}
