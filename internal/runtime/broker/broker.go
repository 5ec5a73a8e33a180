// Package broker offers and dials services by number, as hashicorp/go-plugin's GRPCBroker does.
package broker

import (
	"context"
	"errors"
	"fmt"
	"net"
	"runtime"
	"sync"
	"time"

	"google.golang.org/grpc"

	"github.com/goplugin/goplugin/internal/runtime/conn"
	"github.com/goplugin/goplugin/internal/runtime/fault"
	"github.com/goplugin/goplugin/internal/runtime/handshake"
	"github.com/goplugin/goplugin/internal/runtime/wait"
	"github.com/goplugin/goplugin/internal/runtime/wire"
)

const (
	// offerWait is how long hashicorp/go-plugin waits for an offer, too.
	offerWait = 5 * time.Second
	// crashLag is how long after a brokered connection the main connection may break, if a crash
	// broke both.
	crashLag = 100 * time.Millisecond
)

// Broker is one link's end of the broker's stream.
type Broker struct {
	link   *conn.Link
	offers *Numeric
	open   sync.Once
}

type brokerKey struct{}

// Of returns a link's broker.
func Of(link *conn.Link) *Broker {
	if known, ok := link.Values.Load(brokerKey{}); ok {
		return known.(*Broker)
	}
	known, loaded := link.Values.LoadOrStore(brokerKey{}, &Broker{link: link, offers: NewNumeric()})
	b := known.(*Broker)
	fail := func() { b.offers.Fail(link.Err()) }
	if !loaded && !link.OnClose(fail) {
		fail()
	}
	return b
}

// Open opens the stream, if this side is the host and has not done so.
func (b *Broker) Open() {
	if b.link.Other().Host {
		return
	}
	b.open.Do(func() { b.link.Go(b.run) })
}

func (b *Broker) run(ctx context.Context) {
	desc := &grpc.StreamDesc{ServerStreams: true, ClientStreams: true}
	stream, err := b.link.ControlStream(ctx, desc, wire.MethodBroker)
	if err == nil {
		err = b.offers.Run(ctx, stream)
	}
	err = b.link.Endpoint().Config().Errors.Decode(err, fault.Side{}, "")
	b.offers.Fail(fmt.Errorf("its broker has ended: %w", err))
}

// Serve is a plugin's end of the stream.
func (b *Broker) Serve(stream grpc.ServerStream) {
	// The failure is not final, since a host may come back with another stream.
	_ = b.offers.Run(stream.Context(), stream)
}

// occupy returns the broker of the process that takes calls, which is in use until release is
// called. During a restart it waits for the new process.
func occupy(ctx context.Context, peer *conn.Peer) (_ *Broker, release func(), _ error) {
	link, release, err := peer.Occupy(ctx)
	if err != nil {
		return nil, nil, err
	}
	if !link.Params().Traits.SideServices {
		release()
		return nil, nil, fault.Unsupported("the %s has no broker", link.Other())
	}
	b := Of(link)
	b.Open()
	return b, release, nil
}

// Offer is services on a listener of their own.
type Offer struct {
	// ID is the number that the other side dials.
	ID     uint32
	cancel context.CancelFunc
	done   chan struct{}
}

// Done is closed when the services are no longer served.
func (o *Offer) Done() <-chan struct{} { return o.done }

// Release stops serving the services.
func (o *Offer) Release() {
	o.cancel()
	<-o.done
}

// NewOffer serves services for as long as scope lasts. Unless chosen is nil, it is the offer's number.
func NewOffer(scope context.Context, to *conn.Peer, chosen *uint32, services *conn.Services) (*Offer, error) {
	b, release, err := occupy(scope, to)
	if err != nil {
		return nil, err
	}
	link, place := b.link, b.link.Terms().Place
	if runtime.GOOS == "windows" && link.Hello() == nil {
		place.Dir = "" // Foreign peers expect TCP there.
	}
	listener, err := place.Listen()
	if err != nil {
		release()
		return nil, fmt.Errorf("offer services to the %s: %w", link.Other(), err)
	}
	id, err := b.announce(chosen, listener.Addr())
	if err != nil {
		release()
		return nil, errors.Join(fmt.Errorf("offer services to the %s: %w", link.Other(), err), listener.Close())
	}
	params := conn.DispatcherParams{Services: services, Caller: link.Latest}
	if link.Other().Host {
		params.Host, params.Undrained = link.Peer(), true
	}
	server := link.Endpoint().NewDispatcher(params).NewServer(link.Params().Transport, false)
	stop := conn.Serve(server, listener)
	scope, cancel := context.WithCancel(scope)
	offer := &Offer{ID: id, cancel: cancel, done: make(chan struct{})}
	running := link.Go(func(life context.Context) {
		defer close(offer.done)
		defer b.offers.Withdraw(id)
		defer release()
		defer context.AfterFunc(life, cancel)()
		<-scope.Done()
		stop()
	})
	if !running { // The end of the link has released it.
		cancel()
		stop()
		return nil, link.Err()
	}
	return offer, nil
}

func (b *Broker) announce(chosen *uint32, addr net.Addr) (uint32, error) {
	if chosen == nil {
		return b.offers.Offer(addr)
	}
	return *chosen, b.offers.OfferAs(*chosen, addr)
}

// Dial connects to what the other side has offered under a number.
func Dial(ctx context.Context, from *conn.Peer, id uint32) (_ *conn.Peer, closeConn func(), _ error) {
	b, release, err := occupy(ctx, from)
	if err != nil {
		return nil, nil, err
	}
	client, err := b.dial(ctx, id)
	if err != nil {
		release()
		return nil, nil, fmt.Errorf("dial the %s: %w", b.link.Other(), err)
	}
	closed := make(chan struct{})
	closeConn = sync.OnceFunc(func() {
		_ = client.Close() // It fails only if it is repeated.
		release()
		close(closed)
	})
	running := b.link.Go(func(life context.Context) {
		select {
		case <-life.Done():
			closeConn()
		case <-closed:
		}
	})
	if !running {
		closeConn()
	}
	return b.link.Through(client), closeConn, nil
}

func (b *Broker) dial(ctx context.Context, id uint32) (*grpc.ClientConn, error) {
	ctx, cancel := context.WithTimeout(ctx, offerWait)
	defer cancel()
	offer, err := b.offers.Claim(ctx, id)
	if err != nil {
		return nil, err
	}
	if err := handshake.CheckLocal(offer.GetNetwork(), offer.GetAddress()); err != nil {
		return nil, err
	}
	// A call on a broken connection waits a moment, so that a crash can be reported as a crash.
	lost := func() { wait.For(b.link.Lost(), crashLag) }
	return b.link.Params().Transport.NewClient(offer.GetNetwork(), offer.GetAddress(), lost)
}
