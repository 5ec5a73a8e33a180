// Package codec encodes the messages of every carrier.
//
// An application's messages go through the codec that the program has registered with gRPC, such as
// vtprotobuf's. The runtime's own messages never do, since such a codec may refuse them.
package codec

import (
	"bytes"
	"fmt"
	"reflect"

	"google.golang.org/grpc/encoding"
	grpcproto "google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/protoadapt"

	"github.com/goplugin/goplugin/internal/runtime/memory"
	"github.com/goplugin/goplugin/internal/runtime/wait"
)

const (
	// prefixSize is the header that gRPC puts before each message.
	prefixSize = 5
	// smallReply is the size up to which a reply cannot cost much, and is not measured.
	smallReply = 1 << 10
)

// Codec is an [encoding.CodecV2]. The zero value is plain protobuf with no limit.
type Codec struct {
	// Format is nil for plain protobuf.
	Format encoding.CodecV2
	// Budget refuses a message that would not fit in it even alone, or is too deep.
	Budget *memory.Budget
}

// Message is what a server passes to gRPC in place of a request or a reply. A gRPC server has one
// codec for all of its calls, so what differs between calls travels with the message.
type Message struct {
	Value any
	// Format is nil for plain protobuf.
	Format  encoding.CodecV2
	Account *memory.Account
	// Inspect, if it is set, sees the bytes of Value once they are known to be within the limits.
	Inspect func(encoded []byte)
}

// Unwrap returns the value of a [*Message], and anything else as it is.
func Unwrap(v any) any {
	if message, ok := v.(*Message); ok {
		return message.Value
	}
	return v
}

// Registered returns the codec that gRPC would use for a content subtype. It returns nil for gRPC's
// own protobuf codec, which this package replaces in order to use its own buffers.
func Registered(subtype string) encoding.CodecV2 {
	if subtype == "" {
		subtype = grpcproto.Name
	}
	old := encoding.GetCodec(subtype)
	if old != nil {
		return bridge{old}
	}
	codec := encoding.GetCodecV2(subtype)
	if codec == nil && subtype != grpcproto.Name {
		return Registered(grpcproto.Name)
	}
	// If gRPC moves its codec, it passes for the program's own, which costs only some speed.
	t := reflect.TypeOf(codec)
	if t != nil && t.Kind() == reflect.Pointer && t.Elem().PkgPath() == "google.golang.org/grpc/encoding/proto" {
		return nil
	}
	return codec
}

// Name is empty, so that gRPC sends its plain content type.
func (Codec) Name() string { return "" }

// Marshal implements [encoding.CodecV2].
func (c Codec) Marshal(v any) (mem.BufferSlice, error) {
	_, data, err := c.MarshalAppend(nil, v)
	return data, err
}

// MarshalAppend appends a message to dst if there is room for it. Otherwise it returns the message
// in buffers that the caller must free.
func (c Codec) MarshalAppend(dst []byte, v any) ([]byte, mem.BufferSlice, error) {
	var outbox *memory.Outbox
	if message, ok := v.(*Message); ok {
		v, c.Format, outbox = message.Value, message.Format, message.Account.Outbox()
		if v == nil {
			return dst, nil, outbox.Add(0) // gRPC sends an empty message for a nil reply.
		}
	}
	if chunk, ok := v.(*Chunk); ok {
		defer chunk.encoded()
	}
	if encoded, ok := v.(*Encoded); ok {
		if c.Format == nil && encoded.message == nil {
			return dst, mem.BufferSlice{mem.SliceBuffer(encoded.Data)}, outbox.Add(len(encoded.Data))
		}
		v = encoded.ProtoReflect().Interface()
	}
	if c.Format == nil {
		return marshalProto(dst, v, outbox)
	}
	data, err := c.Format.Marshal(v)
	if err != nil {
		return dst, nil, err
	}
	err = outbox.Add(data.Len())
	if err != nil {
		data.Free()
		return dst, nil, err
	}
	return dst, data, nil
}

func marshalProto(dst []byte, v any, outbox *memory.Outbox) ([]byte, mem.BufferSlice, error) {
	message := asProto(v)
	if message == nil {
		return dst, nil, fmt.Errorf("proto: failed to marshal, message is %T, want proto.Message", v)
	}
	size, options := proto.Size(message), proto.MarshalOptions{UseCachedSize: true}
	err := outbox.Add(size)
	switch {
	case err != nil:
		return dst, nil, err
	case size <= cap(dst)-len(dst):
		dst, err = options.MarshalAppend(dst, message)
		return dst, nil, err
	case mem.IsBelowBufferPoolingThreshold(size):
		data, err := options.Marshal(message)
		return dst, mem.BufferSlice{mem.SliceBuffer(data)}, err
	}
	buffer := memory.Pool.Get(size)
	data, err := options.MarshalAppend((*buffer)[:0], message)
	if err != nil {
		memory.Pool.Put(buffer)
		return dst, nil, err
	}
	*buffer = data
	return dst, mem.BufferSlice{mem.NewBuffer(buffer, memory.Pool)}, nil
}

// Unmarshal implements [encoding.CodecV2].
func (c Codec) Unmarshal(data mem.BufferSlice, v any) error {
	whole := data.MaterializeToBuffer(memory.Pool)
	defer whole.Free()
	return c.unmarshal(whole.ReadOnlyData(), whole, v)
}

// UnmarshalBorrowed decodes data that the caller is about to overwrite.
func (c Codec) UnmarshalBorrowed(data []byte, v any) error { return c.unmarshal(data, nil, v) }

// unmarshal takes the buffer that holds data, or nil if data is borrowed.
func (c Codec) unmarshal(data []byte, buffer mem.Buffer, v any) error {
	var account *memory.Account
	var inspect func([]byte)
	if message, ok := v.(*Message); ok {
		v, c.Format, account, inspect = message.Value, message.Format, message.Account, message.Inspect
	}
	if account != nil {
		c.Budget = account.Budget()
	}
	if encoded, ok := v.(*Encoded); ok {
		if c.Format == nil && inspect == nil {
			encoded.Data, encoded.message = bytes.Clone(data), nil
			_, err := c.admit(encoded.Data, nil, account)
			return err
		}
		v = encoded.ProtoReflect().Interface()
	}
	// A registered codec's messages, such as gogo's, may be ones that protobuf cannot describe.
	message, _ := v.(proto.Message)
	if c.Format == nil {
		message = asProto(v)
		if message == nil {
			return fmt.Errorf("failed to unmarshal, message is %T, want proto.Message", v)
		}
	}
	cost, err := c.admit(data, message, account)
	if err != nil {
		return err
	}
	if inspect != nil {
		inspect(data)
	}
	if buffer == nil && c.Format != nil {
		buffer = mem.SliceBuffer(bytes.Clone(data)) // A registered codec may keep the bytes.
	}
	if cost.IsDeep() {
		return c.decodeDeep(data, buffer, v)
	}
	return c.decode(data, buffer, v)
}

// admit refuses data that is over a limit, and charges a request to its call's account. The message
// is nil if its type is unknown.
func (c Codec) admit(data []byte, message proto.Message, account *memory.Account) (memory.Cost, error) {
	if c.Budget == nil || account == nil && len(data) <= smallReply {
		return memory.Cost{}, nil
	}
	cost, err := c.Budget.Measure(data, message)
	if err != nil || account == nil {
		return cost, err
	}
	encoded := int64(len(data))
	fits := account.Decoding(encoded+prefixSize, cost.Bytes)
	if !fits {
		return cost, c.Budget.Exceeded(fmt.Sprintf("a message of %s that decodes to about %s",
			memory.Format(encoded), memory.Format(cost.Bytes)))
	}
	return cost, nil
}

func (c Codec) decode(data []byte, buffer mem.Buffer, v any) error {
	if c.Format != nil {
		return c.Format.Unmarshal(mem.BufferSlice{buffer}, v)
	}
	if chunk, ok := v.(*Chunk); ok {
		return chunk.decode(data, c.Budget.MaxHeader())
	}
	return proto.Unmarshal(data, asProto(v))
}

// decodeDeep decodes one message of a plugin at a time, on a goroutine that then ends. The
// receiver's own goroutine would keep its grown stack through several collections.
func (c Codec) decodeDeep(data []byte, buffer mem.Buffer, v any) (err error) {
	c.Budget.DeepStack.Lock()
	defer c.Budget.DeepStack.Unlock()
	<-wait.Go(func() {
		defer func() {
			value := recover() // A codec that the program has registered may panic.
			if value != nil {
				err = fmt.Errorf("the codec panicked: %v", value)
			}
		}()
		err = c.decode(data, buffer, v)
	})
	return err
}

func asProto(v any) proto.Message {
	switch v := v.(type) {
	case proto.Message:
		return v
	case protoadapt.MessageV1:
		return protoadapt.MessageV2Of(v)
	}
	return nil
}

// bridge adapts a codec that was registered with [encoding.RegisterCodec].
type bridge struct{ old encoding.Codec }

func (b bridge) Name() string { return b.old.Name() }

func (b bridge) Marshal(v any) (mem.BufferSlice, error) {
	data, err := b.old.Marshal(v)
	return mem.BufferSlice{mem.SliceBuffer(data)}, err
}

// Unmarshal passes a copy, since such a codec may keep the bytes.
func (b bridge) Unmarshal(data mem.BufferSlice, v any) error {
	return b.old.Unmarshal(data.Materialize(), v)
}
