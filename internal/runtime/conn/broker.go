package conn

import (
	"context"
	"fmt"
	"runtime"
	"time"

	"google.golang.org/grpc"

	"github.com/goplugin/goplugin/internal/runtime/fault"
	"github.com/goplugin/goplugin/internal/runtime/handshake"
	"github.com/goplugin/goplugin/internal/runtime/wait"
	"github.com/goplugin/goplugin/internal/runtime/wire"
)

const (
	// offerWait is how long hashicorp/go-plugin waits for an offer, too.
	offerWait = 5 * time.Second
	// crashLag is how long after a brokered connection the main connection may break, if a crash broke both.
	crashLag = 100 * time.Millisecond
)

// OpenBroker opens the stream of hashicorp/go-plugin's broker, if this side is the host and has not done so.
func (l *Link) OpenBroker() {
	if l.params.Other.Host {
		return
	}
	l.openBroker.Do(func() {
		l.Go(func(ctx context.Context) {
			stream, err := l.ControlStream(ctx, &grpc.StreamDesc{ServerStreams: true, ClientStreams: true}, wire.MethodBroker)
			if err == nil {
				err = l.numeric.Run(ctx, stream)
			}
			l.numeric.Fail(fmt.Errorf("its broker has ended: %w", l.endpoint.config.Errors.Decode(err, fault.Side{}, "")))
		})
	})
}

// ServeBroker is a plugin's end of the broker's stream.
func (l *Link) ServeBroker(stream grpc.ServerStream) {
	_ = l.numeric.Run(stream.Context(), stream) // The failure is not final, since a host may come back with another stream.
}

// brokerLink returns the link of the process that takes calls. During a restart it waits for the new process.
func (p *Peer) brokerLink(ctx context.Context) (*Link, error) {
	l, err := p.enter(ctx, &place{ctx: ctx})
	if err != nil {
		return nil, err
	}
	defer l.calls.Leave()
	if !l.params.Traits.SideServices {
		return nil, fault.Unsupported("the %s has no broker", l.params.Other)
	}
	l.OpenBroker()
	return l, l.Err()
}

// BrokerOffer serves services on a listener of their own for as long as scope lasts, and returns the number that the other side dials.
func (p *Peer) BrokerOffer(scope context.Context, services *Services) (uint32, Lease, error) {
	defer p.endpoint.activity.Hold()()
	l, err := p.brokerLink(scope)
	if err != nil {
		return 0, Lease{}, err
	}
	place := l.Terms().Place
	if runtime.GOOS == "windows" && l.Hello() == nil {
		place.Dir = "" // Foreign peers expect TCP there.
	}
	listener, err := place.Listen()
	if err != nil {
		return 0, Lease{}, fmt.Errorf("offer services to the %s: %w", l.params.Other, err)
	}
	params := DispatcherParams{Services: services, Caller: l.Latest}
	if l.params.Other.Host {
		params.Host, params.Undrained = l.direct, true
	}
	stop := serve(l.endpoint.NewDispatcher(params).NewServer(l.params.Transport, false), listener)
	scope, cancel := context.WithCancel(scope)
	done := make(chan struct{})
	lease := Lease{Done: done, Release: func() { cancel(); <-done }}
	release := l.hold()
	if !l.Go(func(life context.Context) {
		defer close(done)
		defer release()
		defer context.AfterFunc(life, cancel)()
		<-scope.Done()
		stop()
	}) {
		cancel()
		stop()
		return 0, Lease{}, l.Err()
	}
	id, err := l.numeric.Offer(listener.Addr())
	if err != nil {
		lease.Release()
		return 0, Lease{}, fmt.Errorf("offer services to the %s: %w", l.params.Other, err)
	}
	return id, lease, nil
}

// BrokerDial connects to what the other side has offered under a number.
func (p *Peer) BrokerDial(ctx context.Context, id uint32) (_ *Peer, closeConn func() error, _ error) {
	defer p.endpoint.activity.Hold()()
	l, err := p.brokerLink(ctx)
	if err != nil {
		return nil, nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, offerWait)
	defer cancel()
	offer, err := l.numeric.Claim(ctx, id)
	if err == nil {
		err = handshake.CheckLocal(offer.GetNetwork(), offer.GetAddress())
	}
	if err != nil {
		return nil, nil, fmt.Errorf("dial the %s: %w", l.params.Other, err)
	}
	// A call on a broken connection waits a moment, so that a crash can be reported as one.
	conn, err := l.params.Transport.NewClient(offer.GetNetwork(), offer.GetAddress(), func() { wait.For(l.Lost(), crashLag) })
	if err != nil {
		return nil, nil, err
	}
	unwatch := context.AfterFunc(l.life, func() { _ = conn.Close() })
	release := l.hold()
	return &Peer{endpoint: l.endpoint, route: l, path: brokeredPath{conn}}, func() error {
		defer release()
		if !unwatch() {
			return nil
		}
		return conn.Close()
	}, nil
}

// brokeredPath leads to services on a listener of their own.
type brokeredPath struct{ conn *grpc.ClientConn }

func (p brokeredPath) prepare(ctx context.Context, _ *Link) (context.Context, grpc.ClientConnInterface) {
	return ctx, p.conn
}

func (brokeredPath) gone(err error) error { return err }
