package wrap

import (
	"context"
	"io"
	"reflect"
	"runtime"

	"github.com/goplugin/goplugin/internal/runtime/conn"
	"github.com/goplugin/goplugin/internal/runtime/fault"
	"github.com/goplugin/goplugin/internal/runtime/handle"
	"github.com/goplugin/goplugin/internal/wrap/convert"
)

// A stream is an io.Reader or an io.Writer, with or without Close. Its bytes move as those of any
// reader's or writer's handle do, in every language. Between Go programs its other methods are
// RPCs, and a buffer that a handle would not pass on as it is goes the way of bulk.go.

var readerType = reflect.TypeFor[io.Reader]()

// isStream tells a stream's service from the others that are borrowed, which have no proxies.
func (s *service) isStream() bool { return s.isBorrowed && s.newProxy != nil }

// streamCloser returns the RPC for a stream's Close.
func (p *Package) streamCloser() *method {
	return p.named(convert.StreamsPackage + ".Closer").methods["Close"]
}

func (x *exchange) streamValue(s *service, value any) handle.Value {
	shared := sharedStream{value: value, pkg: x.pkg, peer: x.peer}
	if s.goType.Implements(readerType) {
		return handle.Value{Reader: shared}
	}
	return handle.Value{Writer: shared}
}

// sharedStream sends a stream's errors as those of any method are sent.
type sharedStream struct {
	value any
	pkg   *Package
	peer  *conn.Peer
}

func (s sharedStream) Read(p []byte) (int, error) {
	n, err := s.value.(io.Reader).Read(p)
	if fault.IsEOF(err) {
		return n, err
	}
	return n, s.describe(err)
}

func (s sharedStream) Write(p []byte) (int, error) {
	n, err := s.value.(io.Writer).Write(p)
	return n, s.describe(err)
}

// describe borrows the messages of Close, whose only result is an error.
func (s sharedStream) describe(own error) error {
	if own == nil {
		return nil
	}
	m, x := s.pkg.streamCloser(), new(exchange)
	l, err := m.layout()
	if err != nil {
		return err
	}
	x.init(m, l, s.peer)
	x.Results.Field(0).Set(reflect.ValueOf(own))
	data, err := x.WriteResponse(func() (convert.Handle, error) { return convert.Handle{}, nil })
	defer x.argumentEnder()()
	if err != nil {
		return err
	}
	if described := x.asStatus(own, data); described != nil && len(x.leases) == 0 {
		return described
	}
	return own
}

// rebuild is the inverse of [sharedStream.describe].
func (c *Client) rebuild(failure error) error {
	if failure == nil || fault.IsEOF(failure) {
		return failure
	}
	o := &outgoing{method: c.service.pkg.streamCloser()}
	l, err := o.method.layout()
	if err != nil {
		return err
	}
	o.init(o.method, l, c.peer)
	o.ctx = context.Background()
	results, err := o.receiveFailure(failure)
	if err != nil {
		return c.explain(err)
	}
	return o.method.errorIn(results)
}

// callStream takes the parameters and the results of Read, Write or Close.
func (c *Client) callStream(name string, values []reflect.Value) {
	defer runtime.KeepAlive(c)
	c.remote.origin.settle()
	var n int
	var err error
	switch name {
	case "Read":
		n, err = c.readStream(values[0].Bytes())
		values[1].SetInt(int64(n))
	case "Write":
		n, err = c.remote.opened.Writer(c.ctx).Write(values[0].Bytes())
		values[1].SetInt(int64(n))
	default:
		err = c.remote.close()
	}
	if err != nil {
		values[len(values)-1].Set(reflect.ValueOf(c.rebuild(err)))
	}
}

// readStream ends a result from another language at its end, if nothing else can.
func (c *Client) readStream(p []byte) (int, error) {
	r := c.remote
	endsAtEOF := r.isOwned && !r.isGo && c.service.closer() == nil
	if endsAtEOF && r.ended.Load() {
		return 0, io.EOF
	}
	n, err := r.opened.Reader(c.ctx).Read(p)
	if endsAtEOF && fault.IsEOF(err) {
		_ = r.close() // It fails only if the other side is gone, and then so is the handle.
	}
	return n, err
}
