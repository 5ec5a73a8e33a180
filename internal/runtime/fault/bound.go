package fault

import (
	"cmp"
	"fmt"

	spb "google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/goplugin/goplugin/internal/runtime/memory"
	"github.com/goplugin/goplugin/internal/runtime/wire"
)

const (
	// smallError is the size of an error that may wait to be sent without being counted. It is also
	// the room that is left for the other fields of an error's header.
	smallError = 1 << 10
	// maxQuotedText is how much of a refused error's text the refusal repeats.
	maxQuotedText = 512
)

// Fit keeps an encoded error within its caller's limit on headers, past which the caller would
// learn only that the call was reset. A limit of 0 means the highest. Fit cuts the text to an
// eighth of the limit, refuses details that do not fit, and counts a large error in the outbox.
func Fit(err error, limit int, outbox *memory.Outbox) error {
	limit = cmp.Or(limit, memory.MaxHeader)
	message := status.Convert(err).Proto()
	if len(message.GetMessage()) > limit/8 {
		message.Message = Clip(message.GetMessage(), limit/8)
		err = status.ErrorProto(message)
	}
	// gRPC's protocol sends the text with percent signs, and the whole status again in base 64.
	size := 3*len(message.GetMessage()) + proto.Size(message)*4/3
	if size <= smallError {
		return err
	}
	if size+smallError > limit {
		return status.ErrorProto(refuse(message, memory.HeaderExceeded("the details of an error", limit)))
	}
	refusal := outbox.Add(size)
	if refusal != nil {
		return status.ErrorProto(refuse(message, refusal))
	}
	return err
}

// admit returns a received status, or a refusal if its details are over a limit.
func (c Codec) admit(message *spb.Status) *spb.Status {
	err := checkDetails(message.GetDetails(), c.Budget)
	if err != nil {
		return refuse(message, err)
	}
	return message
}

// checkDetails measures what [status.Status.Details] would decode.
func checkDetails(details []*anypb.Any, budget *memory.Budget) error {
	if len(details) > wire.MaxDetails {
		return fmt.Errorf("an error's details are over the limit of %d; send the data in a message", wire.MaxDetails)
	}
	if budget == nil {
		return nil
	}
	var total int64
	for _, detail := range details {
		linked, err := protoregistry.GlobalTypes.FindMessageByURL(detail.GetTypeUrl())
		if err != nil {
			continue // A detail of an unknown type stays as it came.
		}
		cost, err := budget.Measure(detail.GetValue(), linked.Zero().Interface())
		if err != nil {
			return err
		}
		total += cost.Bytes
		if total > budget.Limit() {
			return budget.Exceeded("once decoded, the details of an error")
		}
	}
	return nil
}

// refuse returns the status that stands in for one that is over a limit.
func refuse(message *spb.Status, reason error) *spb.Status {
	text := fmt.Sprintf("%v (the error was %v: %s)",
		reason, codes.Code(message.GetCode()), Clip(message.GetMessage(), maxQuotedText))
	return &spb.Status{Code: int32(codes.ResourceExhausted), Message: text}
}
