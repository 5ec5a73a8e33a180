package goplugin

import (
	"context"
	"fmt"
	"io"
	"runtime"
	"time"

	"google.golang.org/grpc"

	"github.com/goplugin/goplugin/internal/runtime/handshake"
)

// offerWait is how long hashicorp/go-plugin waits for an offer, too.
const offerWait = 5 * time.Second

// BrokerOffer serves bindings on a listener of their own, for as long as scope
// lasts, and returns the number that the other side dials. It is the counterpart of
// hashicorp/go-plugin's GRPCBroker.Dial, which must come within five seconds.
// Between two goplugin peers, [ShareService] is much cheaper.
func BrokerOffer(scope context.Context, to Peer, bindings ...Binding) (uint32, *Lease, error) {
	services, err := newServiceSet(bindings...)
	if err != nil {
		return 0, nil, err
	}
	l, err := brokerLink(scope, to)
	if err != nil {
		return 0, nil, err
	}
	place := l.place
	if runtime.GOOS == "windows" && l.hello.Load() == nil {
		place.Dir = "" // Foreign peers expect TCP there.
	}
	listener, err := place.Listen()
	if err != nil {
		return 0, nil, fmt.Errorf("offer services to the %s: %w", l.other, err)
	}
	d := &dispatcher{endpoint: l.endpoint, services: services, caller: l.latest}
	if l.other.host {
		d.host = l.direct
	}
	server := d.newServer(l.config, false)
	scope, cancel := context.WithCancel(scope)
	done := make(chan struct{})
	lease := &Lease{done: done, release: func() { cancel(); <-done }}
	if !l.spawn(func() {
		defer close(done)
		defer context.AfterFunc(l.ctx, cancel)()
		context.AfterFunc(scope, server.Stop)
		_ = server.Serve(listener) // It closes the listener, and the caller's calls report any failure.
		cancel()
	}) {
		cancel()
		_ = listener.Close() // Nobody has been told of it.
		return 0, nil, l.err()
	}
	id, err := l.numeric.Offer(listener.Addr())
	if err != nil {
		lease.Release()
		return 0, nil, fmt.Errorf("offer services to the %s: %w", l.other, err)
	}
	return id, lease, nil
}

// BrokerDial connects to what the other side has offered under a number, waiting
// up to five seconds for the offer. It is the counterpart of hashicorp/go-plugin's
// GRPCBroker.AcceptAndServe. The connection ends with the closer or with the plugin's process.
func BrokerDial(ctx context.Context, from Peer, id uint32) (grpc.ClientConnInterface, io.Closer, error) {
	l, err := brokerLink(ctx, from)
	if err != nil {
		return nil, nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, offerWait)
	defer cancel()
	offer, err := l.numeric.Claim(ctx, id)
	if err != nil {
		return nil, nil, fmt.Errorf("dial the %s: %w", l.other, err)
	}
	if err := handshake.CheckLocal(offer.GetNetwork(), offer.GetAddress()); err != nil {
		return nil, nil, fmt.Errorf("dial the %s: %w", l.other, err)
	}
	// If a crash broke this connection, the main one is about to break too, and will explain it.
	conn, err := l.config.NewClient(offer.GetNetwork(), offer.GetAddress(), func() { await(l.lost.Done(), 100*time.Millisecond) })
	if err != nil {
		return nil, nil, err
	}
	unwatch := context.AfterFunc(l.ctx, func() { _ = conn.Close() })
	closer := closerFunc(func() error {
		if !unwatch() {
			return nil
		}
		return conn.Close()
	})
	// Not a Peer, whose capabilities would be those of the main connection.
	return struct{ grpc.ClientConnInterface }{&peer{endpoint: l.endpoint, route: l, via: conn}}, closer, nil
}

// brokerLink starts the broker of the process that a call would reach, so it waits out a restart.
func brokerLink(ctx context.Context, other Peer) (*link, error) {
	l, err := other.connection().route.enter(ctx)
	if err != nil {
		return nil, err
	}
	defer l.calls.Leave()
	if !l.protocol.traits().SideServices || l.protocol == (Protocol{}) {
		return nil, unsupported("the %s has no broker", l.other)
	}
	l.openBroker()
	return l, l.err()
}

type closerFunc func() error

func (f closerFunc) Close() error { return f() }
