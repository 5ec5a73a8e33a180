package handle

import (
	"slices"
	"sync"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/goplugin/goplugin/internal/runtime/codec"
	"github.com/goplugin/goplugin/internal/runtime/wire"
)

// Ref is any of the handle messages.
type Ref interface {
	GetOwner() uint64
	GetId() uint64
}

// refsIn returns the handles in a message, at any depth. It keeps its own list of what is left to
// search, since recursion through a stranger's message would leave the caller with a huge stack.
func refsIn(root any) []Ref {
	m, ok := root.(proto.Message)
	if _, encoded := root.(*codec.Encoded); encoded || !ok || !mayHold(m.ProtoReflect().Descriptor()) {
		return nil
	}
	var refs []Ref
	for pending := []protoreflect.Message{m.ProtoReflect()}; len(pending) > 0; pending = pending[1:] {
		message := pending[0]
		if ref, ok := message.Interface().(Ref); ok && isHandle(message.Descriptor()) {
			refs = append(refs, ref)
		} else if message.IsValid() {
			pending = appendHolders(pending, message)
		}
	}
	return refs
}

// appendHolders adds the messages in a message's own fields, as far as they may hold handles.
func appendHolders(holders []protoreflect.Message, message protoreflect.Message) []protoreflect.Message {
	for field, value := range message.Range {
		switch {
		case field.Message() == nil || !mayHold(field.Message()):
		case field.IsMap():
			for _, element := range value.Map().Range {
				holders = append(holders, element.Message())
			}
		case field.IsList():
			for i := range value.List().Len() {
				holders = append(holders, value.List().Get(i).Message())
			}
		default:
			holders = append(holders, value.Message())
		}
	}
	return holders
}

func isHandle(message protoreflect.MessageDescriptor) bool {
	return slices.Contains(wire.HandleMessages, string(message.FullName()))
}

// holdsHandles caches mayHold for each descriptor, and returnsHandles caches it for each method.
var holdsHandles, returnsHandles sync.Map

// mayHold spares the search of a message whose type has no field for a handle, at any depth.
func mayHold(message protoreflect.MessageDescriptor) bool {
	if holds, known := holdsHandles.Load(message); known {
		return holds.(bool)
	}
	holds := reachesHandle(message, map[protoreflect.FullName]bool{})
	holdsHandles.Store(message, holds)
	return holds
}

func reachesHandle(message protoreflect.MessageDescriptor, seen map[protoreflect.FullName]bool) bool {
	if message == nil || seen[message.FullName()] {
		return false
	}
	seen[message.FullName()] = true
	for i := range message.Fields().Len() {
		if reachesHandle(message.Fields().Get(i).Message(), seen) {
			return true
		}
	}
	return isHandle(message)
}

// MayReturn implements [conn.Handles]. A method that has no descriptor here may return anything.
func (*Table) MayReturn(method string) bool {
	if returns, known := returnsHandles.Load(method); known {
		return returns.(bool)
	}
	descriptor := wire.FindMethod(method)
	if descriptor == nil {
		return true // This is not cached, since a proxy's callers may invent any number of names.
	}
	returns := mayHold(descriptor.Output())
	returnsHandles.Store(method, returns)
	return returns
}
