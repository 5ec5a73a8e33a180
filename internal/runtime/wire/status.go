package wire

import (
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
)

// MaxDetails bounds the details of an error.
const MaxDetails = 10_000

// MarshalStatus serializes an error's gRPC status. It returns nil only for nil.
func MarshalStatus(err error) []byte {
	if err == nil {
		return nil
	}
	message := status.Convert(err).Proto()
	message.Message = strings.ToValidUTF8(message.GetMessage(), "\uFFFD")
	data, marshalErr := proto.Marshal(message)
	if marshalErr != nil {
		message.Details = nil // As on gRPC, the code and the text arrive without them.
		data, _ = proto.Marshal(message)
	}
	return data
}

// UnmarshalStatus is the inverse of [MarshalStatus]. Of too many details it keeps only enough for
// the error to be refused, since each use of a status copies them all.
func UnmarshalStatus(data []byte) error {
	if len(data) == 0 {
		return nil
	}
	message := status.New(codes.Unknown, "").Proto()
	err := proto.Unmarshal(data, message)
	if err != nil || message.GetCode() == int32(codes.OK) {
		return status.Error(codes.Internal, "the peer sent a malformed status")
	}
	message.Details = message.GetDetails()[:min(len(message.GetDetails()), MaxDetails+1)]
	return status.ErrorProto(message)
}
