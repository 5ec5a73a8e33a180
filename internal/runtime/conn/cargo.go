package conn

import (
	"sync"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/goplugin/goplugin/internal/runtime/broker"
)

// cargo is this side's handles in one message. A handle belongs to the process whose call
// carried it, and ends with that process. While its call still waits for a process, a handle survives the end of any.
type cargo struct {
	entries []*broker.Entry[Shared]
	// to is the link that the message was last sent over, or nil.
	to *Link
}

// load finds the handles in a message. The caller must deliver them.
func (e *Endpoint) load(message any) cargo {
	var c cargo
	if m, ok := message.(proto.Message); ok && !e.handles.Empty() {
		eachHandle(m.ProtoReflect(), func(handle Handle) {
			if handle.GetOwner() != e.handles.Owner() {
				return
			}
			if entry := e.handles.Hold(handle.GetId()); entry != nil {
				c.entries = append(c.entries, entry)
			}
		})
	}
	return c
}

func (c *cargo) deliver() {
	var user uint64
	if c.to != nil {
		user = c.to.id
	}
	for _, entry := range c.entries {
		entry.Deliver(user)
	}
	// The link may have closed, and ended its handles, before these were among them.
	if len(c.entries) > 0 && c.to != nil && c.to.Err() != nil {
		c.to.endHandles()
	}
}

// carry gives the handles in a message to the link's process.
func (l *Link) carry(message any) {
	c := l.endpoint.load(message)
	c.to = l
	c.deliver()
}

func eachHandle(message protoreflect.Message, visit func(Handle)) {
	descriptor := message.Descriptor()
	if !message.IsValid() || !mayHoldHandles(descriptor) {
		return
	}
	if isHandle(descriptor) {
		if handle, ok := message.Interface().(Handle); ok {
			visit(handle)
		}
		return
	}
	message.Range(func(field protoreflect.FieldDescriptor, value protoreflect.Value) bool {
		switch {
		case field.Message() == nil || !mayHoldHandles(field.Message()):
		case field.IsMap():
			value.Map().Range(func(_ protoreflect.MapKey, value protoreflect.Value) bool {
				eachHandle(value.Message(), visit)
				return true
			})
		case field.IsList():
			for i := range value.List().Len() {
				eachHandle(value.List().Get(i).Message(), visit)
			}
		default:
			eachHandle(value.Message(), visit)
		}
		return true
	})
}

func isHandle(message protoreflect.MessageDescriptor) bool {
	switch message.FullName() {
	case "goplugin.v1.ServiceHandle", "goplugin.v1.ReaderHandle", "goplugin.v1.WriterHandle":
		return true
	}
	return false
}

// holdsHandles caches mayHoldHandles for each descriptor.
var holdsHandles sync.Map

// mayHoldHandles spares the search of a message whose type has no field for a handle, at any depth.
func mayHoldHandles(message protoreflect.MessageDescriptor) bool {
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
