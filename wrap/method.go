package wrap

import (
	"context"
	"io"
	"reflect"
	"slices"
	"sync"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/goplugin/goplugin/internal/wrap/convert"
)

var (
	contextType = reflect.TypeFor[context.Context]()
	errorType   = reflect.TypeFor[error]()
	closerType  = reflect.TypeFor[io.Closer]()
)

// declaration is what generated code says about a method.
type declaration struct {
	name string
	// function takes the receiver first. It is invalid for a function type.
	function reflect.Value
	keeps    bool
	// These are nil pointers. They have no descriptors while their package is being initialized.
	requestType, responseType proto.Message
}

func (d *declaration) request() protoreflect.MessageType { return d.requestType.ProtoReflect().Type() }
func (d *declaration) response() protoreflect.MessageType {
	return d.responseType.ProtoReflect().Type()
}

// method is one method of a service, on both sides.
type method struct {
	declaration
	service *service
	path    string
	// in and out are the signature as it crosses, without the receiver and the context.
	in, out []reflect.Type
	// contextAt is the position of the context among the parameters, or -1.
	contextAt int
	// fills is set for Read and ReadAt, whose signature crosses in another form: see read.go.
	fills bool
	// drains is set for Write and WriteAt, which must not change their argument, and so are spared
	// the cost of its capacity.
	drains bool
	// transfers is set for all of those and for WriteString, which can go the way of bulk.go.
	transfers bool
	// layout waits for the first call, which is when the messages have descriptors.
	layout func() (*layout, error)
}

func newMethod(s *service, d declaration) *method {
	m := &method{declaration: d, service: s, path: "/" + s.name + "/" + d.name}
	if d.function.IsValid() {
		m.in, m.out = slices.Collect(d.function.Type().Ins())[1:], slices.Collect(d.function.Type().Outs())
	} else {
		m.in, m.out = slices.Collect(s.goType.Ins()), slices.Collect(s.goType.Outs())
	}
	m.fills, m.drains = m.isTransfer("Read"), m.isTransfer("Write")
	m.transfers = m.fills || m.drains || m.name == "WriteString" && m.hasCount(reflect.TypeFor[string]())
	if m.fills {
		m.in[0], m.out[0] = m.out[0], m.in[0]
	}
	m.contextAt = slices.Index(m.in, contextType)
	if m.contextAt >= 0 {
		m.in = slices.Delete(m.in, m.contextAt, m.contextAt+1)
	}
	m.layout = sync.OnceValues(m.compile)
	return m
}

func (m *method) returnsError() bool { return len(m.out) > 0 && m.out[len(m.out)-1] == errorType }

func (m *method) closes() bool { return m.name == "Close" && len(m.in) == 0 }

// layout pairs a signature with its messages.
type layout struct {
	*convert.Signature
	// iterates is set for an iterator: see iterator.go.
	iterates bool
}

func (m *method) compile() (*layout, error) {
	pkg, request := m.service.pkg, m.request().Descriptor()
	var errorField protoreflect.FieldDescriptor
	if m.service.isBorrowed {
		errorField = pkg.errorField()
	}
	signature, err := pkg.compiler.Signature(m.in, m.out, request, m.response().Descriptor(), errorField)
	if err != nil {
		return nil, err
	}
	return &layout{Signature: signature, iterates: isIterator(m, request.Fields())}, nil
}

// apply calls the method on a value that has it. The arguments are without the context.
func (m *method) apply(ctx context.Context, value any, args []reflect.Value) []reflect.Value {
	function, _ := m.service.receiver(value)
	all := make([]reflect.Value, 0, len(args)+2)
	if m.function.IsValid() {
		function, all = m.function, append(all, function)
	}
	first := len(all)
	all = append(all, args...)
	if m.contextAt >= 0 {
		all = slices.Insert(all, first+m.contextAt, reflect.ValueOf(&ctx).Elem())
	}
	if function.Type().IsVariadic() {
		return function.CallSlice(all)
	}
	return function.Call(all)
}

// zeros returns a zero value of each type.
func zeros(types []reflect.Type) []reflect.Value {
	values := make([]reflect.Value, len(types))
	for i, t := range types {
		values[i] = reflect.Zero(t)
	}
	return values
}

func fieldsOf(tuple reflect.Value) []reflect.Value {
	values := make([]reflect.Value, tuple.NumField())
	for i := range values {
		values[i] = tuple.Field(i)
	}
	return values
}

func setFields(tuple reflect.Value, values []reflect.Value) {
	for i, value := range values {
		tuple.Field(i).Set(value)
	}
}

// errorIn returns the error that is the last of some results, if the method has such a result.
func (m *method) errorIn(results []reflect.Value) error {
	if !m.returnsError() {
		return nil
	}
	err, _ := results[len(results)-1].Interface().(error)
	return err
}

func setLastError(results []reflect.Value, err error) {
	results[len(results)-1] = reflect.ValueOf(&err).Elem()
}
