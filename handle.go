package goplugin

import (
	"cmp"
	"context"
	"io"
	"slices"
	"strconv"
	"sync"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/goplugin/goplugin/gopluginpb"
	"github.com/goplugin/goplugin/internal/runtime/wire"
)

// Lease is the sharing side's hold on something that it has shared. It ends when
// the first of these happens: Release is called, the context that gave the scope
// ends, the other side closes the handle, or the plugin's process ends.
type Lease struct {
	release func()
	done    <-chan struct{}
}

// Release ends the lease, and may be called again. It does not close what was
// shared. It waits up to a second for a Read or Write that is under way, and none starts afterwards.
func (l *Lease) Release() { l.release() }

// Done is closed when the lease has ended, for any reason.
func (l *Lease) Done() <-chan struct{} { return l.done }

// shared is what a handle refers to. One of the first three fields is set.
type shared struct {
	reader   io.Reader
	writer   io.Writer
	services *serviceSet
	closers  []io.Closer
}

func closersOf(values ...any) []io.Closer {
	var closers []io.Closer
	for _, value := range values {
		if closer, ok := value.(io.Closer); ok {
			closers = append(closers, closer)
		}
	}
	return closers
}

func share(scope context.Context, to Peer, value shared) (owner, id uint64, lease *Lease, err error) {
	p := to.connection()
	if l := p.route.latest(); l.hello.Load() == nil {
		return 0, 0, nil, errForeignHandles(l)
	}
	entry := p.handles.Add(scope, value)
	// Checked after adding, so that an end which comes in between cannot miss the entry.
	if err := cmp.Or(p.route.err(), scope.Err()); err != nil {
		entry.Release()
		return 0, 0, nil, err
	}
	return p.handles.Owner(), entry.ID, &Lease{release: entry.Release, done: entry.Done()}, nil
}

func errForeignHandles(l *link) error {
	return unsupported("handles need goplugin on both sides, and the %s does not use it; see goplugin.BrokerOffer", l.other)
}

func errNoSuchHandle() error {
	return newError(codes.FailedPrecondition, "%w: it was released or closed, its scope ended, or the plugin has restarted "+
		"(to return a handle from a call, share it with context.WithoutCancel)", ErrInvalidHandle)
}

// handleRef is any of the handle messages.
type handleRef interface {
	GetOwner() uint64
	GetId() uint64
}

// remote is a handle that the other side shared.
type remote struct {
	link  *link
	id    uint64
	close func() error
}

func open(ctx context.Context, from Peer, handle handleRef) (*remote, error) {
	l := from.connection().route.latest()
	switch hello := l.hello.Load(); {
	case handle.GetOwner() == 0:
		return nil, newError(codes.InvalidArgument, "%w: the field is not set", ErrInvalidHandle)
	case hello == nil:
		return nil, errForeignHandles(l)
	case handle.GetOwner() == l.handles.Owner():
		return nil, newError(codes.InvalidArgument, "%w: this side shared it, so use the original", ErrInvalidHandle)
	case handle.GetOwner() != hello.GetHandleOwner() || l.err() != nil:
		return nil, newError(codes.FailedPrecondition, "%w: it is not from the running %s; handles end with a restart or a reload, and cannot be passed on", ErrInvalidHandle, l.other)
	}
	r := &remote{link: l, id: handle.GetId()}
	r.close = sync.OnceValue(func() error {
		// A deferred Close often comes after ctx has ended, and must still release.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), closeTimeout)
		defer cancel()
		_, err := r.call(ctx, wire.MethodClose, &wire.HandleRequest{})
		return err
	})
	return r, nil
}

// closeTimeout keeps a frozen peer from hanging a Close.
const closeTimeout = 30 * time.Second

func (r *remote) Close() error { return r.close() }

// call returns the response even if the operation failed, since it may have moved bytes.
func (r *remote) call(ctx context.Context, method string, req *wire.HandleRequest) (*wire.HandleResponse, error) {
	req.Id = r.id
	resp, conn := new(wire.HandleResponse), r.conn(nil)
	if err := conn.invoke(ctx, method, req, resp, nil); err != nil {
		return nil, err
	}
	return resp, r.link.sentinels.decode(wire.UnmarshalStatus(resp.GetStatus()), r.link.other, method)
}

func (r *remote) conn(limit *limiter) *peer {
	return &peer{endpoint: r.link.endpoint, route: r.link, limit: limit, handle: strconv.FormatUint(r.id, 10)}
}

// ShareService lets the other side call an implementation, for as long as scope
// lasts. Put the handle in any field of a message. If the implementation is an
// [io.Closer], it is closed when the other side closes the handle.
//
// To return a handle from a call, give it a scope that outlasts the call, such as [context.WithoutCancel].
func ShareService(scope context.Context, to Peer, binding Binding) (*gopluginpb.ServiceHandle, *Lease, error) {
	services, err := newServiceSet(binding)
	if err != nil {
		return nil, nil, err
	}
	value := shared{services: services}
	for _, s := range binding.services {
		value.closers = append(value.closers, closersOf(s.impl)...)
	}
	owner, id, lease, err := share(scope, to, value)
	if err != nil {
		return nil, nil, err
	}
	return &gopluginpb.ServiceHandle{Owner: owner, Id: id, Services: services.names()}, lease, nil
}

// OpenService returns a client of a shared service, and the closer that releases
// it. A handle that comes back to the side that shared it opens as the implementation itself.
func OpenService[T any](from Peer, spec *Spec[T], handle *gopluginpb.ServiceHandle) (T, io.Closer, error) {
	var none T
	if handle.GetOwner() != 0 && !slices.Contains(handle.GetServices(), spec.Service) {
		return none, nil, newError(codes.InvalidArgument, "%w: it is for %q, not %s", ErrInvalidHandle, handle.GetServices(), spec.Service)
	}
	p := from.connection()
	if handle.GetOwner() == p.handles.Owner() {
		if entry := p.handles.Get(handle.GetId(), 0); entry != nil && entry.Value.services != nil {
			if impl, ok := entry.Value.services.services[spec.Service].impl.(T); ok {
				return impl, io.NopCloser(nil), nil
			}
		}
		return none, nil, errNoSuchHandle()
	}
	r, err := open(context.Background(), from, handle)
	if err != nil {
		return none, nil, err
	}
	return spec.client(r.conn(p.limit)), r, nil
}
