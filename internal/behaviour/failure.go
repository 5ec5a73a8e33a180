package behaviour

import (
	"errors"
	"io/fs"
	"maps"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/goplugin/goplugin"
	pb "github.com/goplugin/goplugin/internal/behaviour/behaviourv1"
)

// ErrNotFound is the suite's own sentinel.
var ErrNotFound = errors.New("not found")

// Sentinels is the option that registers [ErrNotFound].
var Sentinels = goplugin.Sentinels{"behaviour.not_found": ErrNotFound}

// sentinelsByName has every sentinel that a script can name, the runtime's own included.
var sentinelsByName = map[string]error{
	"behaviour.not_found":     ErrNotFound,
	"fs.not_exist":            fs.ErrNotExist,
	"goplugin.invalid_handle": goplugin.ErrInvalidHandle,
}

// scriptedError is a status that also matches sentinels.
type scriptedError struct {
	status    *status.Status
	sentinels []error
}

func (e scriptedError) Error() string              { return e.status.Message() }
func (e scriptedError) GRPCStatus() *status.Status { return e.status }
func (e scriptedError) Unwrap() []error            { return e.sentinels }

func errorOf(failure *pb.Failure) error {
	scripted := scriptedError{status: status.New(codes.Code(failure.GetCode()), failure.GetMessage())}
	for _, detail := range failure.GetDetails() {
		var err error
		if scripted.status, err = scripted.status.WithDetails(detail); err != nil {
			return err
		}
	}
	for _, name := range failure.GetSentinels() {
		scripted.sentinels = append(scripted.sentinels, sentinelsByName[name])
	}
	return scripted
}

// FailureOf describes the error of a call.
func FailureOf(err error) *pb.Failure {
	st := status.Convert(err)
	failure := &pb.Failure{Code: int32(st.Code()), Message: st.Message()}
	_, failure.Panicked = errors.AsType[*goplugin.PanicError](err)
	for _, detail := range st.Details() {
		if pair, ok := detail.(*pb.Pair); ok {
			failure.Details = append(failure.Details, pair)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(sentinelsByName)) {
		if errors.Is(err, sentinelsByName[name]) {
			failure.Sentinels = append(failure.Sentinels, name)
		}
	}
	return failure
}
