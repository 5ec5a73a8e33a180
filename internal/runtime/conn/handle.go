package conn

import (
	"cmp"
	"context"
	"io"
	"strconv"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/goplugin/goplugin/internal/runtime/codec"
	"github.com/goplugin/goplugin/internal/runtime/fault"
	"github.com/goplugin/goplugin/internal/runtime/wire"
)

// closeTimeout keeps a frozen peer from hanging the Close of a handle.
const closeTimeout = 30 * time.Second

// Shared is what a handle refers to. One of its fields is set.
type Shared struct {
	Reader   io.Reader
	Writer   io.Writer
	Services *Services
}

// close closes whatever can be closed, and returns the first error.
func (s Shared) close() (err error) {
	values := []any{s.Reader, s.Writer}
	if s.Services != nil {
		values = s.Services.impls
	}
	for _, value := range values {
		if closer, ok := value.(io.Closer); ok {
			err = cmp.Or(err, closer.Close())
		}
	}
	return err
}

// Lease is the sharing side's hold on something that it has shared.
type Lease struct {
	Release func()
	Done    <-chan struct{}
}

// Handle is any of the handle messages.
type Handle interface {
	GetOwner() uint64
	GetId() uint64
}

// Share lets the other side use a value for as long as scope lasts.
func (p *Peer) Share(scope context.Context, value Shared) (owner, id uint64, _ Lease, _ error) {
	if l := p.route.Latest(); l.Hello() == nil {
		return 0, 0, Lease{}, l.errForeignHandles()
	}
	entry := p.endpoint.handles.Add(scope, value)
	if p.endpoint.config.TracksIdleness {
		release := p.endpoint.activity.Hold()
		context.AfterFunc(entry.Context(), func() {
			defer release()
			<-entry.Done()
		})
	}
	// The check comes after the entry is added, so that an end which comes in between cannot miss the entry.
	if err := cmp.Or(p.route.Err(), scope.Err()); err != nil {
		entry.Release()
		return 0, 0, Lease{}, err
	}
	return p.endpoint.handles.Owner(), entry.ID, Lease{Release: entry.Release, Done: entry.Done()}, nil
}

// Owns reports whether this side shared a handle.
func (p *Peer) Owns(handle Handle) bool { return handle.GetOwner() == p.endpoint.handles.Owner() }

// OwnService returns the implementation of a service behind a handle that this side shared.
func OwnService[T any](p *Peer, handle Handle, service string) (impl T, err error) {
	if entry := p.endpoint.handles.Get(handle.GetId(), 0); entry != nil && entry.Value.Services != nil {
		if impl, ok := entry.Value.Services.services[service].Impl.(T); ok {
			return impl, nil
		}
	}
	return impl, errNoSuchHandle()
}

func (l *Link) errForeignHandles() error {
	return fault.Unsupported("handles need goplugin on both sides, and the %s does not use it; see goplugin.BrokerOffer", l.params.Other)
}

func errNoSuchHandle() error {
	return fault.New(codes.FailedPrecondition, "%w: it was released or closed, its scope ended, or the plugin has restarted "+
		"(to return a handle from a call, share it with context.WithoutCancel)", fault.ErrInvalidHandle)
}

// Opened is a handle that the other side shared.
type Opened struct {
	link *Link
	id   uint64
	// own makes the runtime's calls about the handle, and service the application's calls to it.
	own, service *Peer
	close        func() error
}

// Open finds the process that shared a handle. After a reload, that need not be the latest process.
func (p *Peer) Open(ctx context.Context, handle Handle) (*Opened, error) {
	latest := p.route.Latest()
	switch {
	case handle.GetOwner() == 0:
		return nil, fault.New(codes.InvalidArgument, "%w: the field is not set", fault.ErrInvalidHandle)
	case p.Owns(handle):
		return nil, fault.New(codes.InvalidArgument, "%w: this side shared it, so use the original", fault.ErrInvalidHandle)
	}
	l := p.endpoint.linkOwning(handle.GetOwner())
	switch {
	case l == nil && latest.Hello() == nil:
		return nil, latest.errForeignHandles()
	case l == nil:
		return nil, fault.New(codes.FailedPrecondition, "%w: it is not from a running process of the %s; "+
			"a handle ends with the process that shared it, and cannot be passed on", fault.ErrInvalidHandle, latest.params.Other)
	}
	path := handlePath(strconv.FormatUint(handle.GetId(), 10))
	o := &Opened{
		link: l, id: handle.GetId(),
		own:     &Peer{endpoint: p.endpoint, route: l, path: handlePath("")},
		service: &Peer{endpoint: p.endpoint, route: l, path: path, limit: p.limit},
	}
	borrow(l, o.id, o.service) // A client refers to that peer alone, and all else refers to it through o.
	o.close = sync.OnceValue(func() error {
		defer l.giveBack(o.id)
		// A deferred Close often comes after ctx has ended, and must still release the handle.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), closeTimeout)
		defer cancel()
		_, err := o.call(ctx, wire.MethodClose, &wire.HandleRequest{}, nil)
		return err
	})
	return o, nil
}

// Service returns the peer that calls a shared service.
func (o *Opened) Service() *Peer { return o.service }

// Close releases the handle on the side that shared it.
func (o *Opened) Close() error { return o.close() }

// call returns the response even if the operation failed, since the operation may have moved bytes.
// The response's data may be in into.
func (o *Opened) call(ctx context.Context, method string, req *wire.HandleRequest, into []byte) (*wire.HandleResponse, error) {
	req.Id = o.id
	resp := &codec.Chunk{Into: into}
	if err := o.own.InvokeOwn(ctx, method, req, resp); err != nil {
		return nil, err
	}
	return &resp.HandleResponse, o.link.Decode(wire.UnmarshalStatus(resp.GetStatus()), method)
}

// handlePath leads to what a process has shared under an id. The id is empty for the runtime's own calls, which have it in their requests.
type handlePath string

func (id handlePath) prepare(ctx context.Context, l *Link) (context.Context, grpc.ClientConnInterface) {
	if id != "" {
		ctx = metadata.AppendToOutgoingContext(ctx, wire.HandleKey, string(id))
	}
	return ctx, l.remote.Load().carrier
}

func (handlePath) gone(err error) error {
	return fault.New(status.Code(err), "%w: the process that shared it is gone: %w", fault.ErrInvalidHandle, err)
}
