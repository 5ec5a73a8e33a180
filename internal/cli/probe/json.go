package probe

import (
	"encoding/json"
	"fmt"
	"strings"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protopath"
	"google.golang.org/protobuf/reflect/protorange"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/dynamicpb"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	// An Any may hold these, whether or not the plugin's own files import them.
	_ "google.golang.org/genproto/googleapis/rpc/errdetails"
	_ "google.golang.org/protobuf/types/known/apipb"
	_ "google.golang.org/protobuf/types/known/durationpb"
	_ "google.golang.org/protobuf/types/known/emptypb"
	_ "google.golang.org/protobuf/types/known/fieldmaskpb"
	_ "google.golang.org/protobuf/types/known/structpb"
	_ "google.golang.org/protobuf/types/known/timestamppb"
)

// Decode reads a message from protobuf's JSON.
func (s *Schema) Decode(descriptor protoreflect.MessageDescriptor, text []byte) (proto.Message, error) {
	message := dynamicpb.NewMessage(descriptor)
	if err := (protojson.UnmarshalOptions{Resolver: types{s}}).Unmarshal(text, message); err != nil {
		fields := make([]string, descriptor.Fields().Len())
		for i := range fields {
			fields[i] = descriptor.Fields().Get(i).JSONName()
		}
		return nil, fmt.Errorf("not a %s, whose fields are %v: %w", descriptor.FullName(), fields, err)
	}
	return message, nil
}

// Encode writes a message in protobuf's JSON. An Any whose type is unknown becomes
// {"@type": URL, "value": BASE64}.
//
// Some messages have no JSON, such as one with a Timestamp that is out of range. Encode then
// returns the whole message in that same form, together with the reason as an error.
func (s *Schema) Encode(message proto.Message) (json.RawMessage, error) {
	message = s.withExtensions(message)
	options := protojson.MarshalOptions{Resolver: types{s}, AllowPartial: true}
	text, err := options.Marshal(message)
	if err != nil {
		options.Resolver = typesOrBytes{types{s}}
		text, err = options.Marshal(s.wrapUnknown(message))
	}
	if err == nil {
		return text, nil
	}
	packed, isAny := message.(*anypb.Any)
	if !isAny {
		packed = new(anypb.Any)
		_ = anypb.MarshalFrom(packed, message, proto.MarshalOptions{AllowPartial: true}) // The message was read from these bytes.
	}
	text, _ = json.Marshal(map[string]any{"@type": packed.GetTypeUrl(), "value": packed.GetValue()}) // A string and bytes cannot fail.
	return text, err
}

// Misses reports whether a message has fields that the schema does not describe, and that
// [Schema.Encode] therefore leaves out.
func (s *Schema) Misses(message proto.Message) bool {
	whole := s.withExtensions(message)
	known := whole.ProtoReflect().New().Interface()
	data, err := proto.MarshalOptions{AllowPartial: true}.Marshal(whole)
	options := proto.UnmarshalOptions{Resolver: types{s}, AllowPartial: true, DiscardUnknown: true}
	return err == nil && options.Unmarshal(data, known) == nil && proto.Size(known) < len(data)
}

// withExtensions reads a message again, with the schema's extensions. gRPC knows only this
// program's own, and leaves the plugin's as unknown fields, which JSON would drop.
func (s *Schema) withExtensions(message proto.Message) proto.Message {
	again := message.ProtoReflect().New().Interface()
	data, err := proto.MarshalOptions{AllowPartial: true}.Marshal(message)
	if err != nil || (proto.UnmarshalOptions{Resolver: types{s}, AllowPartial: true}).Unmarshal(data, again) != nil {
		return message
	}
	return again
}

// wrapUnknown returns a copy of a message in which each Any of an unknown type holds its own bytes
// as a BytesValue. protojson writes that as a "value" in base64, if [typesOrBytes] resolves the
// type.
func (s *Schema) wrapUnknown(message proto.Message) proto.Message {
	message = proto.Clone(message)
	wrap := func(values protopath.Values) error {
		m, ok := values.Index(-1).Value.Interface().(protoreflect.Message)
		if !ok || m.Descriptor().FullName() != "google.protobuf.Any" {
			return nil
		}
		url, value := m.Descriptor().Fields().ByName("type_url"), m.Descriptor().Fields().ByName("value")
		if url == nil || value == nil || !m.Has(url) {
			return nil
		}
		if _, err := (types{s}).FindMessageByURL(m.Get(url).String()); err != nil {
			m.Set(value, protoreflect.ValueOfBytes(protowire.AppendBytes(protowire.AppendTag(nil, 1, protowire.BytesType), m.Get(value).Bytes())))
		}
		return nil
	}
	_ = protorange.Options{Resolver: types{s}}.Range(message.ProtoReflect(), wrap, nil) // wrap never fails.
	return message
}

// types resolves the types that a message names, in an Any or as an extension.
type types struct{ schema *Schema }

func (t types) FindMessageByName(name protoreflect.FullName) (protoreflect.MessageType, error) {
	descriptor, err := t.schema.find(name)
	if err != nil {
		return nil, err
	}
	if message, ok := descriptor.(protoreflect.MessageDescriptor); ok {
		return dynamicpb.NewMessageType(message), nil
	}
	return nil, protoregistry.NotFound
}

func (t types) FindMessageByURL(url string) (protoreflect.MessageType, error) {
	name := protoreflect.FullName(url[strings.LastIndex(url, "/")+1:])
	message, err := t.FindMessageByName(name)
	if err != nil {
		// The plugin cannot be asked once a call has timed out, or it has crashed.
		if own, ownErr := protoregistry.GlobalTypes.FindMessageByName(name); ownErr == nil && strings.HasPrefix(string(name), "google.") {
			return own, nil
		}
	}
	return message, err
}

func (t types) FindExtensionByName(name protoreflect.FullName) (protoreflect.ExtensionType, error) {
	descriptor, err := t.schema.find(name)
	if err != nil {
		return nil, err
	}
	if field, ok := descriptor.(protoreflect.FieldDescriptor); ok && field.IsExtension() {
		return dynamicpb.NewExtensionType(field), nil
	}
	return nil, protoregistry.NotFound
}

func (t types) FindExtensionByNumber(message protoreflect.FullName, field protoreflect.FieldNumber) (protoreflect.ExtensionType, error) {
	t.schema.mu.Lock()
	defer t.schema.mu.Unlock()
	l := t.schema.linker
	if l.remote != nil {
		// An extension that cannot be looked up stays an unknown field, as in any program.
		if files, _ := l.remote.filesExtending(message, field); len(files) > 0 {
			l.add(files...)
			_ = l.link(files[0].GetName())
		}
	}
	return dynamicpb.NewTypes(&l.linked).FindExtensionByNumber(message, field)
}

// typesOrBytes takes every unknown type for a BytesValue.
type typesOrBytes struct{ types }

func (t typesOrBytes) FindMessageByURL(url string) (protoreflect.MessageType, error) {
	if message, err := t.types.FindMessageByURL(url); err == nil {
		return message, nil
	}
	return new(wrapperspb.BytesValue).ProtoReflect().Type(), nil
}
