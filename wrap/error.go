package wrap

import (
	"errors"
	"reflect"
	"slices"

	"google.golang.org/grpc/status"

	"github.com/goplugin/goplugin/internal/runtime/fault"
)

// A method that returns only an error fails its RPC, as any handler does, and the status has the
// generated message Error as a detail. An error that comes with results, or with writes to the
// arguments, is in the response. Each side then shows its interceptors a failure all the same.

// maxDetail is the size of the largest error that goes in a status, which travels in a header.
const maxDetail = 16 << 10

// besideResults is what interceptors see of an error that is in a response.
type besideResults struct {
	error
	// response is set on the handler's side.
	response any
}

func (e *besideResults) Unwrap() error { return e.error }

// asStatus returns the error with which an RPC fails, or nil if the response must be sent.
func (x *exchange) asStatus(own error, response []byte) error {
	detail := x.Signature.OnlyError(response)
	if detail == nil || len(detail.GetValue()) > maxDetail {
		return nil
	}
	encoded := status.Convert(own).Proto()
	encoded.Code = int32(fault.CodeOf(own)) //nolint:gosec // The runtime replaces a code that overflows.
	encoded.Message = fault.Clip(encoded.GetMessage(), len(encoded.GetMessage()))
	// An error that is passed on from another call may already have such a detail.
	encoded.Details = append(slices.DeleteFunc(encoded.Details, x.Signature.IsError), detail)
	return &statusError{own, status.FromProto(encoded)}
}

type statusError struct {
	error
	status *status.Status
}

func (e *statusError) Unwrap() error              { return e.error }
func (e *statusError) GRPCStatus() *status.Status { return e.status }

// receiveFailure is the inverse of asStatus. It returns results if the method itself has failed.
func (o *outgoing) receiveFailure(failure error) ([]reflect.Value, error) {
	received, ok := errors.AsType[*fault.Status](failure)
	if !ok {
		return nil, failure
	}
	details := received.GRPCStatus().Proto().GetDetails()
	i := slices.IndexFunc(details, o.Signature.IsError)
	if i < 0 {
		return nil, failure
	}
	if err := o.ReadResponse(o.Signature.ResponseOf(details[i], received.GRPCStatus())); err != nil {
		return nil, errors.Join(failure, o.failure(err))
	}
	results := fieldsOf(o.Results)
	own := o.method.errorIn(results)
	// On an ordinary gRPC connection, only the status knows the sentinels that the program named.
	isMatched := func(cause error) bool { return errors.Is(own, cause) }
	missed := slices.DeleteFunc(slices.Clone(received.Unwrap()), isMatched)
	switch {
	case own == nil:
		return nil, failure
	case failure != error(received): //nolint:errorlint // This asks whether an interceptor wrapped it.
		setLastError(results, &matchingError{failure, []error{own}})
	case len(missed) > 0:
		setLastError(results, &matchingError{own, missed})
	}
	return results, nil
}

// matchingError has the text of one error, and matches others too.
type matchingError struct {
	error
	others []error
}

func (e *matchingError) Unwrap() []error { return append([]error{e.error}, e.others...) }
