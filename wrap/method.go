package wrap

import (
	"context"
	"fmt"
	"reflect"
	"sync"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/internal/wrap/convert"
)

var (
	contextType = reflect.TypeFor[context.Context]()
	errorType   = reflect.TypeFor[error]()
)

// declaration is what generated code says about a method.
type declaration struct {
	name string
	// function takes the receiver first. It is invalid for a function type.
	function                reflect.Value
	keeps                   bool
	newRequest, newResponse func() protoreflect.Message
	invoke                  func(ctx context.Context, client *goplugin.Client, req any) (any, error)
}

func newMessage[M any]() protoreflect.Message { return messageOf(new(M)) }

func messageOf(message any) protoreflect.Message { return message.(proto.Message).ProtoReflect() }

// method is one method of a service, on both sides.
type method struct {
	declaration
	service *service
	path    string
	// in and out are the signature as it crosses, without the receiver.
	in, out []reflect.Type
	// fills is set for Read and ReadAt, whose signature crosses in another form: see read.go.
	fills bool
	// layout waits for the first call, because messages have no descriptors while their package is being initialized.
	layout func() (*layout, error)
}

func newMethod(s *service, d declaration) *method {
	m := &method{declaration: d, service: s, path: "/" + s.desc.ServiceName + "/" + d.name}
	signature, first := s.goType, 0
	if d.function.IsValid() {
		signature, first = d.function.Type(), 1
	}
	for i := first; i < signature.NumIn(); i++ {
		m.in = append(m.in, signature.In(i))
	}
	for i := range signature.NumOut() {
		m.out = append(m.out, signature.Out(i))
	}
	if m.fills = isRead(m.name, m.in, m.out); m.fills {
		m.in[0], m.out[0] = m.out[0], m.in[0]
	}
	m.layout = sync.OnceValues(m.compile)
	return m
}

// params returns the indexes of the parameters that are in the request.
func (m *method) params() []int {
	var indexes []int
	for i, t := range m.in {
		if t != contextType {
			indexes = append(indexes, i)
		}
	}
	return indexes
}

func (m *method) returnsError() bool { return len(m.out) > 0 && m.out[len(m.out)-1] == errorType }

// layout pairs a signature with its messages, whose fields are declared in the signature's order.
type layout struct {
	request, response tuple
	// failure is the response's field for the last result, if that is an error.
	failure protoreflect.FieldDescriptor
	// takesHandles says whether the arguments may hold handles.
	takesHandles bool
	// iterates is set for an iterator: see iterator.go.
	iterates bool
}

func (m *method) compile() (*layout, error) {
	request, response := m.newRequest().Descriptor().Fields(), m.newResponse().Descriptor().Fields()
	if request.Len() != len(m.params()) || response.Len() != len(m.out) {
		return nil, convert.Stale("the signature of %s does not fit its messages", m.name)
	}
	l, compiler := &layout{iterates: isIterator(m, request)}, &convert.Compiler{Omit: m.service.pkg.Omit}
	for i, t := range m.out {
		if m.returnsError() && i == len(m.out)-1 {
			l.failure = response.Get(i)
		} else if err := l.response.add(compiler, i, t, response.Get(i)); err != nil {
			return nil, err
		}
	}
	compiler = &convert.Compiler{Omit: compiler.Omit}
	for position, i := range m.params() {
		if err := l.request.add(compiler, i, m.in[i], request.Get(position)); err != nil {
			return nil, err
		}
	}
	l.takesHandles = compiler.Handles
	return l, nil
}

// tuple converts between arguments or results, and a message.
type tuple []member

type member struct {
	index int
	name  protoreflect.Name
	field *convert.Field
}

func (t *tuple) add(compiler *convert.Compiler, index int, goType reflect.Type, descriptor protoreflect.FieldDescriptor) error {
	field, err := compiler.Field(goType, descriptor)
	*t = append(*t, member{index, descriptor.Name(), field})
	return err
}

func (t tuple) encode(x *exchange, values []reflect.Value, message protoreflect.Message) error {
	for _, m := range t {
		value := values[m.index]
		if !value.CanAddr() {
			value = reflect.New(value.Type()).Elem()
			value.Set(values[m.index])
		}
		if err := m.field.Encode(x, value, message); err != nil {
			return fmt.Errorf("send %s: %w", m.name, err)
		}
	}
	return nil
}

func (t tuple) decode(x *exchange, message protoreflect.Message, values []reflect.Value) error {
	for _, m := range t {
		if err := m.field.Decode(x, message, values[m.index]); err != nil {
			return fmt.Errorf("receive %s: %w", m.name, err)
		}
	}
	return nil
}

func (t tuple) isZero(values []reflect.Value) bool {
	for _, m := range t {
		if !convert.IsZero(values[m.index]) {
			return false
		}
	}
	return true
}

// zeros returns a settable zero value of each type.
func zeros(types []reflect.Type) []reflect.Value {
	values := make([]reflect.Value, len(types))
	for i, t := range types {
		values[i] = reflect.New(t).Elem()
	}
	return values
}

// lastError returns the error that is the last of some results.
func lastError(results []reflect.Value) error {
	err, _ := results[len(results)-1].Interface().(error)
	return err
}

func setLastError(results []reflect.Value, err error) {
	results[len(results)-1] = reflect.ValueOf(&err).Elem()
}
