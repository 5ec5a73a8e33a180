package wrap

import (
	"context"
	"io"
	"reflect"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/gopluginpb"
	"github.com/goplugin/goplugin/internal/runtime/conn"
	"github.com/goplugin/goplugin/internal/runtime/fault"
	"github.com/goplugin/goplugin/internal/runtime/handle"
	"github.com/goplugin/goplugin/internal/wrap/convert"
)

// exchange is one side of one call. It turns errors, interfaces and functions into messages and back.
type exchange struct {
	pkg *Package
	// peer is nil on an ordinary gRPC connection.
	peer *conn.Peer
	// ctx bounds the use of received handles by methods that take no context.
	ctx context.Context
	// owns means that this side ends the handles that it receives. Otherwise their sender does.
	owns     bool
	sent     shares
	received []*ownership
	// failed is for the [Client] of each handle that is received.
	failed func(error)
}

func errNoHandles() error {
	return fault.Unsupported("interfaces and functions can cross only between a host and its plugin, not over an ordinary gRPC connection")
}

// Send implements [convert.References].
func (x *exchange) Send(value reflect.Value, into protoreflect.Message) (err error) {
	if value.Type() == errorType {
		x.encodeError(value.Interface().(error), into)
		return nil
	}
	if x.peer == nil {
		return errNoHandles()
	}
	s := &share{value: reflect.New(value.Type()).Elem()}
	s.value.Set(value)
	switch ref := into.Interface().(type) {
	case *gopluginpb.ReaderHandle:
		ref.Owner, ref.Id, err = x.sent.add(x.peer, s, handle.Value{Reader: sharedStream{s}})
	case *gopluginpb.WriterHandle:
		ref.Owner, ref.Id, err = x.sent.add(x.peer, s, handle.Value{Writer: sharedStream{s}})
	case *gopluginpb.ServiceHandle:
		err = x.sendService(s, ref)
	}
	return err
}

func (x *exchange) sendService(s *share, ref *gopluginpb.ServiceHandle) (err error) {
	if s.service, err = x.pkg.serviceOf(s.value.Type()); err != nil {
		return err
	}
	// A value that goes back to its owner, such as a transaction to commit, must arrive as the original.
	if p, ok := s.value.Interface().(proxy); ok {
		if c := p.wrapClient(); c.handle != nil && c.service == s.service && handle.IsFrom(x.peer.Latest(), c.handle) {
			proto.Merge(ref, c.handle)
			return nil
		}
	}
	services, err := conn.NewServices(conn.Service{Desc: s.service.desc, Impl: s})
	if err != nil {
		return err
	}
	ref.Services = services.Names()
	ref.Owner, ref.Id, err = x.sent.add(x.peer, s, handle.Value{Services: services})
	return err
}

func (p *Package) serviceOf(t reflect.Type) (*service, error) {
	if s := p.services[t]; s != nil {
		return s, nil
	}
	return nil, convert.Stale("%s has no service", t)
}

// Receive implements [convert.References].
func (x *exchange) Receive(message protoreflect.Message, into reflect.Value) error {
	if into.Type() == errorType {
		into.Set(reflect.ValueOf(x.decodeError(message, "")))
		return nil
	}
	if x.peer == nil {
		return errNoHandles()
	}
	var value any
	var err error
	switch ref := message.Interface().(type) {
	case *gopluginpb.ReaderHandle:
		value, err = x.receiveReader(ref, into.Type())
	case *gopluginpb.WriterHandle:
		value, err = x.receiveWriter(ref, into.Type())
	case *gopluginpb.ServiceHandle:
		value, err = x.receiveService(ref, into.Type())
	}
	if err != nil {
		return err
	}
	if value == nil || !reflect.TypeOf(value).AssignableTo(into.Type()) {
		return convert.Stale("%s does not fit %s", into.Type(), message.Descriptor().FullName())
	}
	into.Set(reflect.ValueOf(value))
	return nil
}

func (x *exchange) receiveService(ref *gopluginpb.ServiceHandle, t reflect.Type) (any, error) {
	s, err := x.pkg.serviceOf(t)
	if err != nil {
		return nil, err
	}
	if handle.Owns(x.peer, ref) {
		own, err := handle.OwnService[*share](x.peer, ref, s.desc.ServiceName)
		if err != nil {
			return nil, err
		}
		return own.value.Interface(), nil
	}
	opened, err := handle.Open(context.Background(), x.peer, ref)
	if err != nil {
		return nil, err
	}
	c := &Client{service: s, peer: x.peer, client: s.dispense(opened.Service()), ctx: x.ctx, handle: ref, failed: x.failed}
	if x.owns {
		c.release = own(x, c, opened, s.closer != nil)
	}
	if t.Kind() == reflect.Func {
		return reflect.MakeFunc(t, func(args []reflect.Value) []reflect.Value { return c.call(s.methods["Call"], args) }).Interface(), nil
	}
	return s.newClient(c), nil
}

// dispense returns the runtime's client for the service, which applies the call options in a context.
func (s *service) dispense(peer *conn.Peer) *goplugin.Client {
	client, _ := s.clients.Dispense(peer) // It fails only for a goplugin.Peer.
	return client
}

func (x *exchange) receiveReader(ref handle.Ref, t reflect.Type) (any, error) {
	opened, err := handle.Open(context.Background(), x.peer, ref)
	if err != nil {
		return nil, err
	}
	r := &remoteReader{reader: opened.Reader(x.ctx), close: opened.Close}
	if x.owns {
		r.close = own(x, r, opened, t.Implements(closerType))
	}
	if t.Implements(closerType) {
		return remoteReadCloser{r}, nil
	}
	r.endsAtEOF = x.owns
	return r, nil
}

func (x *exchange) receiveWriter(ref handle.Ref, t reflect.Type) (any, error) {
	opened, err := handle.Open(context.Background(), x.peer, ref)
	if err != nil {
		return nil, err
	}
	w := &remoteWriter{writer: opened.Writer(x.ctx), close: opened.Close}
	if x.owns {
		w.close = own(x, w, opened, t.Implements(closerType))
	}
	if t.Implements(closerType) {
		return remoteWriteCloser{w}, nil
	}
	return w, nil
}

var closerType = reflect.TypeFor[io.Closer]()
