package goplugin

import (
	"context"
	"errors"
	"io"
	"slices"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"

	"github.com/goplugin/goplugin/gopluginpb"
	"github.com/goplugin/goplugin/internal/bridge"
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
	owner, id, lease, err := bridge.PeerOf(to).Share(scope, conn.Shared{Services: services})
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
	p := bridge.PeerOf(from)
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

// ShareReader lets the other side read r, for as long as scope lasts. Put the
// handle in any field of a message. Nothing is read ahead: each Read there is
// one Read of r. If r is an [io.Closer], the other side's Close closes it.
func ShareReader(scope context.Context, to Peer, r io.Reader) (*gopluginpb.ReaderHandle, *Lease, error) {
	if r == nil {
		return nil, nil, errors.New("goplugin.ShareReader: the reader is nil")
	}
	owner, id, lease, err := bridge.PeerOf(to).Share(scope, conn.Shared{Reader: r})
	if err != nil {
		return nil, nil, err
	}
	return &gopluginpb.ReaderHandle{Owner: owner, Id: id}, &Lease{lease}, nil
}

// ShareWriter lets the other side write to w, for as long as scope lasts. Nothing
// is buffered. If w is an [io.Closer], the other side's Close closes it.
func ShareWriter(scope context.Context, to Peer, w io.Writer) (*gopluginpb.WriterHandle, *Lease, error) {
	if w == nil {
		return nil, nil, errors.New("goplugin.ShareWriter: the writer is nil")
	}
	owner, id, lease, err := bridge.PeerOf(to).Share(scope, conn.Shared{Writer: w})
	if err != nil {
		return nil, nil, err
	}
	return &gopluginpb.WriterHandle{Owner: owner, Id: id}, &Lease{lease}, nil
}

// OpenReader returns the reader behind a handle. Its reads are bounded by ctx.
// Each is a round trip, so put a [bufio.Reader] in front of small ones.
func OpenReader(ctx context.Context, from Peer, handle *gopluginpb.ReaderHandle) (io.ReadCloser, error) {
	opened, err := bridge.PeerOf(from).Open(ctx, handle)
	if err != nil {
		return nil, err
	}
	return opened.Reader(ctx), nil
}

// OpenWriter returns the writer behind a handle. Its writes are bounded by ctx.
// Each is a round trip, so put a [bufio.Writer] in front of small ones.
func OpenWriter(ctx context.Context, from Peer, handle *gopluginpb.WriterHandle) (io.WriteCloser, error) {
	opened, err := bridge.PeerOf(from).Open(ctx, handle)
	if err != nil {
		return nil, err
	}
	return opened.Writer(ctx), nil
}

// BrokerOffer serves bindings on a listener of their own, for as long as scope
// lasts, and returns the number that the other side dials. It is the counterpart of
// hashicorp/go-plugin's GRPCBroker.Dial, which must come within five seconds.
// Between two goplugin peers, [ShareService] is much cheaper.
func BrokerOffer(scope context.Context, to Peer, bindings ...Binding) (uint32, *Lease, error) {
	services, err := servicesOf(bindings...)
	if err != nil {
		return 0, nil, err
	}
	id, lease, err := bridge.PeerOf(to).BrokerOffer(scope, services)
	if err != nil {
		return 0, nil, err
	}
	return id, &Lease{lease}, nil
}

// BrokerDial connects to what the other side has offered under a number, waiting
// up to five seconds for the offer. It is the counterpart of hashicorp/go-plugin's
// GRPCBroker.AcceptAndServe. The connection ends with the closer or with the plugin's process.
func BrokerDial(ctx context.Context, from Peer, id uint32) (grpc.ClientConnInterface, io.Closer, error) {
	brokered, closeConn, err := bridge.PeerOf(from).BrokerDial(ctx, id)
	if err != nil {
		return nil, nil, err
	}
	return brokered, closerFunc(closeConn), nil
}

type closerFunc func() error

func (f closerFunc) Close() error { return f() }
