package codec

import (
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// Encoded is a message whose user writes and reads protobuf's wire format itself, and counts what that
// decodes to. It holds no handle. It becomes a generated message only if something asks for its
// fields, as a codec of the program's own does.
type Encoded struct {
	Type protoreflect.MessageType
	// Data is out of date once message is set.
	Data    []byte
	message proto.Message
}

// ProtoReflect implements [proto.Message].
func (e *Encoded) ProtoReflect() protoreflect.Message {
	if e.message == nil {
		e.message = e.Type.New().Interface()
		if proto.Unmarshal(e.Data, e.message) != nil {
			// Whoever reads the message next meets the error, and not a part of the fields.
			e.message = e.Type.New().Interface()
			e.message.ProtoReflect().SetUnknown(e.Data)
		}
	}
	return e.message.ProtoReflect()
}

// Bytes returns the message in the wire format.
func (e *Encoded) Bytes() ([]byte, error) {
	if e.message != nil {
		return proto.Marshal(e.message)
	}
	return e.Data, nil
}
