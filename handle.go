package goplugin

import (
	"context"
	"io"
	"slices"

	"google.golang.org/grpc/codes"

	"github.com/goplugin/goplugin/gopluginpb"
	"github.com/goplugin/goplugin/internal/runtime/conn"
	"github.com/goplugin/goplugin/internal/runtime/fault"
)

// Lease is the sharing side's hold on something that it has shared. It ends when
// the first of these happens: Release is called, the context that gave the scope
// ends, the other side closes the handle, or the process that a call carried the handle to ends.
type Lease struct{ lease conn.Lease }

// Release ends the lease, and may be called again. It does not close what was
// shared. It waits up to a second for a Read or Write that is under way, and none starts afterwards.
func (l *Lease) Release() { l.lease.Release() }

// Done is closed when the lease has ended, for any reason.
func (l *Lease) Done() <-chan struct{} { return l.lease.Done }

// ShareService lets the other side call an implementation, for as long as scope
// lasts. Put the handle in any field of a message. If the implementation is an
// [io.Closer], it is closed when the other side closes the handle.
//
// To return a handle from a call, give it a scope that outlasts the call, such as [context.WithoutCancel].
func ShareService(scope context.Context, to Peer, binding Binding) (*gopluginpb.ServiceHandle, *Lease, error) {
	services, err := servicesOf(binding)
	if err != nil {
		return nil, nil, err
	}
	owner, id, lease, err := to.connection().Share(scope, conn.Shared{Services: services})
	if err != nil {
		return nil, nil, err
	}
	return &gopluginpb.ServiceHandle{Owner: owner, Id: id, Services: services.Names()}, &Lease{lease}, nil
}

// OpenService returns a client of a shared service, and the closer that releases
// it. A handle that comes back to the side that shared it opens as the implementation itself.
func OpenService[T any](from Peer, spec *Spec[T], handle *gopluginpb.ServiceHandle) (T, io.Closer, error) {
	var none T
	if handle.GetOwner() != 0 && !slices.Contains(handle.GetServices(), spec.Service) {
		return none, nil, fault.New(codes.InvalidArgument, "%w: it is for %q, not %s", ErrInvalidHandle, handle.GetServices(), spec.Service)
	}
	p := from.connection()
	if p.Owns(handle) {
		impl, err := conn.OwnService[T](p, handle, spec.Service)
		if err != nil {
			return none, nil, err
		}
		return impl, io.NopCloser(nil), nil
	}
	opened, err := p.Open(context.Background(), handle)
	if err != nil {
		return none, nil, err
	}
	return spec.client(opened.Service()), closerFunc(opened.Close), nil
}
