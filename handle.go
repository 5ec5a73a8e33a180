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
	"github.com/goplugin/goplugin/internal/runtime/broker"
	"github.com/goplugin/goplugin/internal/runtime/fault"
	"github.com/goplugin/goplugin/internal/runtime/handle"
)

// Lease is the sender's hold on a value that it has shared. One rule says when its handle ends.
//
// A handle in a request is lent. It lasts until the context given as its scope ends, and the value
// stays the sender's to close.
//
// A handle in a response is given. It outlasts the handler, even if its scope is the handler's
// context, and lasts until the receiver closes it. If the receiver never can, because the handler
// failed, the response did not reach its code or its process ended, the runtime closes the value. A
// field that the receiver's .proto lacks does not reach its code. A scope that does not end with the
// handler still revokes the handle.
//
// Either kind also ends when the receiver closes it, which closes a value that is an [io.Closer], when
// the sender calls Release, and with the process on either side. [os.Stdin], [os.Stdout] and
// [os.Stderr] are never closed.
type Lease struct {
	lease interface {
		Release()
		Done() <-chan struct{}
	}
}

// Release ends the lease, and may be called again. It does not close what was shared. It waits up to
// a second for a Read or a Write that is under way, and none starts afterwards.
func (l *Lease) Release() { l.lease.Release() }

// Done is closed when the lease has ended, for any reason.
func (l *Lease) Done() <-chan struct{} { return l.lease.Done() }

// ShareService lets the other side call an implementation. Put the handle in any field of a request
// or a response. [Lease] says how long it lasts.
func ShareService(scope context.Context, to Peer, binding Binding) (*gopluginpb.ServiceHandle, *Lease, error) {
	services, err := servicesOf(binding)
	if err != nil {
		return nil, nil, err
	}
	lease, err := handle.Share(scope, bridge.PeerOf(to), handle.Value{Services: services})
	if err != nil {
		return nil, nil, err
	}
	owner, id := lease.Ref()
	return &gopluginpb.ServiceHandle{Owner: owner, Id: id, Services: services.Names()}, &Lease{lease}, nil
}

// ShareReader lets the other side read r. Put the handle in any field of a request or a response.
// [Lease] says how long it lasts. Nothing is read ahead: each Read there is one Read of r.
func ShareReader(scope context.Context, to Peer, r io.Reader) (*gopluginpb.ReaderHandle, *Lease, error) {
	if r == nil {
		return nil, nil, errors.New("goplugin.ShareReader: the reader is nil")
	}
	lease, err := handle.Share(scope, bridge.PeerOf(to), handle.Value{Reader: r})
	if err != nil {
		return nil, nil, err
	}
	owner, id := lease.Ref()
	return &gopluginpb.ReaderHandle{Owner: owner, Id: id}, &Lease{lease}, nil
}

// ShareWriter lets the other side write to w. Put the handle in any field of a request or a response.
// [Lease] says how long it lasts. Nothing is buffered.
func ShareWriter(scope context.Context, to Peer, w io.Writer) (*gopluginpb.WriterHandle, *Lease, error) {
	if w == nil {
		return nil, nil, errors.New("goplugin.ShareWriter: the writer is nil")
	}
	lease, err := handle.Share(scope, bridge.PeerOf(to), handle.Value{Writer: w})
	if err != nil {
		return nil, nil, err
	}
	owner, id := lease.Ref()
	return &gopluginpb.WriterHandle{Owner: owner, Id: id}, &Lease{lease}, nil
}

// OpenService returns a client of a shared service, and the closer that ends its handle. Until then
// the plugin is in use. A handle that comes back to its sender opens as the implementation itself.
func OpenService[T any](from Peer, spec *Spec[T], ref *gopluginpb.ServiceHandle) (T, io.Closer, error) {
	var none T
	if ref.GetOwner() != 0 && !slices.Contains(ref.GetServices(), spec.Service) {
		return none, nil, fault.New(codes.InvalidArgument, "%w: it is for %q, not %s",
			ErrInvalidHandle, ref.GetServices(), spec.Service)
	}
	if peer := bridge.PeerOf(from); handle.Owns(peer, ref) {
		impl, err := handle.OwnService[T](peer, ref, spec.Service)
		if err != nil {
			return none, nil, err
		}
		return impl, io.NopCloser(nil), nil
	}
	opened, err := open(context.Background(), from, ref)
	if err != nil {
		return none, nil, err
	}
	return spec.client(newPeer(opened.Service())), closerFunc(opened.Close), nil
}

// OpenReader returns the reader behind a handle. Its reads are bounded by ctx. Close it even after
// ctx has ended, or its sender keeps the value open. Each read is a round trip, so put a
// [bufio.Reader] in front of small reads.
func OpenReader(ctx context.Context, from Peer, ref *gopluginpb.ReaderHandle) (io.ReadCloser, error) {
	opened, err := open(ctx, from, ref)
	if err != nil {
		return nil, err
	}
	return opened.Reader(ctx), nil
}

// OpenWriter returns the writer behind a handle. Its writes are bounded by ctx. Close it even after
// ctx has ended, or its sender keeps the value open. Each write is a round trip, so put a
// [bufio.Writer] in front of small writes.
func OpenWriter(ctx context.Context, from Peer, ref *gopluginpb.WriterHandle) (io.WriteCloser, error) {
	opened, err := open(ctx, from, ref)
	if err != nil {
		return nil, err
	}
	return opened.Writer(ctx), nil
}

func open(ctx context.Context, from Peer, ref handle.Ref) (*handle.Opened, error) {
	opened, err := handle.Open(ctx, bridge.PeerOf(from), ref)
	if err != nil {
		return nil, err
	}
	opened.Hold(ctx)
	return opened, nil
}

// BrokerOffer serves bindings on a listener of their own, for as long as scope lasts, and returns the
// number that the other side dials. It is the counterpart of hashicorp/go-plugin's GRPCBroker.Dial,
// which must come within five seconds. Between two goplugin peers, [ShareService] is much cheaper.
func BrokerOffer(scope context.Context, to Peer, bindings ...Binding) (uint32, *Lease, error) {
	return brokerOffer(scope, to, nil, bindings)
}

// BrokerOfferAs is [BrokerOffer] under a number that the protocol fixes, as SPIRE's does for the host's
// services. It fails if another offer of this side still has that number. An offer ends with the
// plugin's process, so a host that restarts its plugin makes the offer in a start hook.
func BrokerOfferAs(scope context.Context, to Peer, id uint32, bindings ...Binding) (*Lease, error) {
	_, lease, err := brokerOffer(scope, to, &id, bindings)
	return lease, err
}

func brokerOffer(scope context.Context, to Peer, chosen *uint32, bindings []Binding) (uint32, *Lease, error) {
	services, err := servicesOf(bindings...)
	if err != nil {
		return 0, nil, err
	}
	offer, err := broker.NewOffer(scope, bridge.PeerOf(to), chosen, services)
	if err != nil {
		return 0, nil, err
	}
	return offer.ID, &Lease{offer}, nil
}

// BrokerDial connects to what the other side has offered under a number, waiting up to five seconds
// for the offer. It is the counterpart of hashicorp/go-plugin's GRPCBroker.AcceptAndServe. The
// connection ends with the closer or with the plugin's process.
func BrokerDial(ctx context.Context, from Peer, id uint32) (grpc.ClientConnInterface, io.Closer, error) {
	brokered, closeConn, err := broker.Dial(ctx, bridge.PeerOf(from), id)
	if err != nil {
		return nil, nil, err
	}
	return brokered, closerFunc(func() error {
		closeConn()
		return nil
	}), nil
}

type closerFunc func() error

func (f closerFunc) Close() error { return f() }
