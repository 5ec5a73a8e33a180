package goplugin

import (
	"context"
	"io"

	"google.golang.org/grpc"
)

// BrokerOffer serves bindings on a listener of their own, for as long as scope
// lasts, and returns the number that the other side dials. It is the counterpart of
// hashicorp/go-plugin's GRPCBroker.Dial, which must come within five seconds.
// Between two goplugin peers, [ShareService] is much cheaper.
func BrokerOffer(scope context.Context, to Peer, bindings ...Binding) (uint32, *Lease, error) {
	services, err := servicesOf(bindings...)
	if err != nil {
		return 0, nil, err
	}
	id, lease, err := to.connection().BrokerOffer(scope, services)
	if err != nil {
		return 0, nil, err
	}
	return id, &Lease{lease}, nil
}

// BrokerDial connects to what the other side has offered under a number, waiting
// up to five seconds for the offer. It is the counterpart of hashicorp/go-plugin's
// GRPCBroker.AcceptAndServe. The connection ends with the closer or with the plugin's process.
func BrokerDial(ctx context.Context, from Peer, id uint32) (grpc.ClientConnInterface, io.Closer, error) {
	brokered, closeConn, err := from.connection().BrokerDial(ctx, id)
	if err != nil {
		return nil, nil, err
	}
	return brokered, closerFunc(closeConn), nil
}

type closerFunc func() error

func (f closerFunc) Close() error { return f() }
