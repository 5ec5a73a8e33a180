package wire

import (
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
)

// MarshalStatus serializes an error's gRPC status. It returns nil only for nil.
func MarshalStatus(err error) []byte {
	if err == nil {
		return nil
	}
	data, marshalErr := proto.Marshal(status.Convert(err).Proto())
	if marshalErr != nil {
		return MarshalStatus(status.Errorf(codes.Internal, "cannot send the error %q", err))
	}
	return data
}

// UnmarshalStatus is the inverse of [MarshalStatus].
func UnmarshalStatus(data []byte) error {
	if len(data) == 0 {
		return nil
	}
	message := status.New(codes.Unknown, "").Proto()
	if err := proto.Unmarshal(data, message); err != nil || message.GetCode() == int32(codes.OK) {
		return status.Error(codes.Internal, "the peer sent a malformed status")
	}
	return status.ErrorProto(message)
}
