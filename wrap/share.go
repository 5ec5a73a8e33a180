package wrap

import (
	"context"
	"crypto"
	"fmt"
	"io"
	"reflect"
	"sync/atomic"

	"google.golang.org/grpc"

	"github.com/goplugin/goplugin/internal/runtime/conn"
	"github.com/goplugin/goplugin/internal/runtime/handle"
	"github.com/goplugin/goplugin/internal/wrap/convert"
)

// goValue is a service with no methods, which this package lists in every handle. It tells the
// receiver that the handle may outlast the value's Close, and may come back as any interface.
var goValue = &grpc.ServiceDesc{ServiceName: "goplugin.wrap.v1.Value"}

// share is a value that this side serves.
type share struct {
	value any
	// closer is nil unless the value is behind a handle, and its declared type has a Close.
	closer *method
	lease  atomic.Pointer[handle.Lease]
	closed atomic.Bool
}

// Close closes the value when its handle is closed, or is lost, unless the receiver has done so.
func (s *share) Close() error {
	if s.closer == nil || s.closed.Swap(true) {
		return nil
	}
	return s.closer.errorIn(s.callClose(context.Background(), s.closer))
}

// callClose calls a method Close, whether or not it has been called before.
func (s *share) callClose(ctx context.Context, m *method) []reflect.Value {
	s.closed.Store(true)
	if lease := s.lease.Load(); lease != nil {
		lease.MakeIncidental()
	}
	if _, ok := s.value.(io.Closer); !ok {
		return m.apply(ctx, s.value, nil)
	}
	results := make([]reflect.Value, 1)
	setLastError(results, handle.CloseValue(s.value))
	return results
}

// sharedKey finds a value that one message holds twice, so that the receiver gets one proxy.
type sharedKey struct {
	declared reflect.Type
	value    any
}

// Share implements [convert.Side].
func (x *exchange) Share(value reflect.Value) (convert.Handle, error) {
	if x.peer == nil {
		return convert.Handle{}, errNoHandles()
	}
	s := x.pkg.byType[value.Type()]
	if s == nil {
		return convert.Handle{}, convert.Stale("%s has no service", value.Type())
	}
	if ref, ok := x.returning(value.Interface(), s); ok {
		return ref, nil
	}
	if _, isHash := value.Interface().(crypto.Hash); s.goType == reflect.TypeFor[crypto.SignerOpts]() && !isHash {
		// A signer knows its options by their type, and would sign with another scheme without a
		// word.
		return convert.Handle{}, fmt.Errorf("a proxy cannot stand for %s; name that type in goplugin wrap --register",
			value.Elem().Type())
	}
	if !value.Comparable() {
		return x.shareValue(s, value.Interface())
	}
	key := sharedKey{s.goType, value.Interface()}
	if known, ok := x.shared[key]; ok {
		return known, nil
	}
	ref, err := x.shareValue(s, key.value)
	if err != nil {
		return ref, err
	}
	if x.shared == nil {
		x.shared = map[sharedKey]convert.Handle{}
	}
	x.shared[key] = ref
	return ref, nil
}

// returning finds the handle of a value that is going back to its owner, such as a transaction to
// commit, which must arrive as the original.
func (x *exchange) returning(value any, declared *service) (convert.Handle, bool) {
	proxy, ok := value.(Proxy)
	if !ok || proxy.wrapClient().remote == nil {
		return convert.Handle{}, false
	}
	c := proxy.wrapClient()
	fits := c.remote.isGo || c.service == declared && !declared.isStream()
	isOwner := func(link *conn.Link) bool { return handle.IsFrom(link, c.remote.ref) }
	return c.remote.ref, fits && x.peer.LeadsTo(isOwner)
}

func (x *exchange) shareValue(s *service, value any) (convert.Handle, error) {
	shared := &share{value: value, closer: s.closer()}
	list, large := s.extrasFor(shared)
	list = append(list, conn.Service{Desc: goValue, Impl: shared})
	var offered handle.Value
	if s.isStream() {
		offered = x.streamValue(s, value)
	} else {
		list = append(list, conn.Service{Desc: s.desc, Impl: shared})
	}
	if large != nil {
		offered.Ended = large.end
	}
	lease, ref, err := x.lease(offered, list...)
	shared.lease.Store(lease)
	return ref, err
}

// lease makes a handle. One that a host gives is counted against its budget until the handle ends,
// since the plugin decides when that is.
func (x *exchange) lease(value handle.Value, list ...conn.Service) (_ *handle.Lease, _ convert.Handle, err error) {
	value.Services, err = conn.NewServices(list...)
	if err != nil {
		return nil, convert.Handle{}, err
	}
	if x.scope == nil {
		x.scope, x.endScope = context.WithCancel(context.Background())
	}
	value.Incidental = !x.keeps
	if budget := x.Budget; x.serves && budget != nil {
		if !budget.Admit(convert.HandleCost) {
			return nil, convert.Handle{}, budget.Exceeded("another interface or function for the plugin to hold")
		}
		ended := value.Ended
		value.Ended = func() {
			budget.Give(convert.HandleCost)
			if ended != nil {
				ended()
			}
		}
	}
	lease, err := handle.Share(x.scope, x.peer, value)
	if err != nil {
		return nil, convert.Handle{}, err
	}
	x.leases = append(x.leases, lease)
	owner, id := lease.Ref()
	return lease, convert.Handle{Owner: owner, ID: id, Services: value.Services.Names()}, nil
}

// argumentEnder returns the function that ends a caller's handles, and waits briefly for a Read or
// a Write that is under way. The function does not refer to the values, so that they can be
// collected.
func (x *exchange) argumentEnder() func() {
	ended, endScope := make([]<-chan struct{}, len(x.leases)), x.endScope
	for i, lease := range x.leases {
		ended[i] = lease.Done()
	}
	return func() {
		if endScope != nil {
			endScope()
		}
		for _, done := range ended {
			<-done
		}
	}
}

// discard closes the results of a handler whose response will not be sent.
func (in *incoming) discard() {
	for _, lease := range in.leases {
		lease.Release()
	}
	if in.kept != nil {
		in.kept.cancel()
	}
	if in.Signature.ReturnsHandles {
		in.closeWithin(in.Results, map[any]bool{})
	}
}

// closeWithin goes through the value itself, since a conversion that fails has seen only a part.
func (in *incoming) closeWithin(value reflect.Value, seen map[any]bool) {
	switch kind := value.Kind(); {
	case !value.CanInterface() || value.IsZero():
	case kind == reflect.Interface:
		in.closeResult(value, seen)
	case kind == reflect.Struct:
		for field, part := range value.Fields() {
			if !in.pkg.compiler.Omits(value.Type(), field) {
				in.closeWithin(part, seen)
			}
		}
	case kind != reflect.Pointer && kind != reflect.Array && kind != reflect.Slice && kind != reflect.Map:
	case value.Type().Elem().Kind() <= reflect.Complex128:
	case kind != reflect.Array && isSeen(seen, sharedKey{value.Type(), value.UnsafePointer()}):
	case kind == reflect.Pointer:
		in.closeWithin(value.Elem(), seen)
	default:
		for _, element := range value.Seq2() {
			in.closeWithin(element, seen)
		}
	}
}

func (in *incoming) closeResult(value reflect.Value, seen map[any]bool) {
	s := in.pkg.byType[value.Type()]
	if s == nil || in.peer == nil || value.Comparable() && isSeen(seen, value.Interface()) {
		return
	}
	if _, isTheCallers := in.returning(value.Interface(), s); !isTheCallers {
		_ = (&share{value: value.Interface(), closer: s.closer()}).Close() // Nobody is left to take the error.
	}
}

// isSeen also adds the key.
func isSeen(seen map[any]bool, key any) bool {
	before := seen[key]
	seen[key] = true
	return before
}
