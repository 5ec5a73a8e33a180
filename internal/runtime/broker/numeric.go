package broker

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"

	"github.com/goplugin/goplugin/internal/runtime/wire"
)

// maxOffers bounds the offers that wait in each direction.
const maxOffers = 1024

// Stream is either end of hashicorp/go-plugin's broker stream.
type Stream interface {
	SendMsg(m any) error
	RecvMsg(m any) error
}

// Numeric exchanges listeners by number, as hashicorp/go-plugin's GRPCBroker does.
type Numeric struct {
	outgoing chan *wire.BrokerOffer

	mu       sync.Mutex
	lastID   uint32
	received []*wire.BrokerOffer
	changed  chan struct{}
	err      error
}

// NewNumeric returns a broker that holds offers until it has a stream.
func NewNumeric() *Numeric {
	return &Numeric{outgoing: make(chan *wire.BrokerOffer, maxOffers), changed: make(chan struct{})}
}

// Run carries offers until the stream fails, and returns why.
func (n *Numeric) Run(ctx context.Context, stream Stream) error {
	ctx, cancel := context.WithCancel(ctx)
	var sender sync.WaitGroup
	defer sender.Wait()
	defer cancel()
	sender.Go(func() {
		for {
			select {
			case offer := <-n.outgoing:
				if stream.SendMsg(offer) != nil {
					return // RecvMsg has the reason.
				}
			case <-ctx.Done():
				return
			}
		}
	})
	for {
		offer := new(wire.BrokerOffer)
		if err := stream.RecvMsg(offer); err != nil {
			return err
		}
		if len(offer.GetNetwork())+len(offer.GetAddress()) > 4096 {
			continue // No socket has such a name.
		}
		n.update(func() {
			if len(n.received) == maxOffers {
				n.received = slices.Delete(n.received, 0, 1)
			}
			n.received = append(n.received, &wire.BrokerOffer{ServiceId: offer.GetServiceId(), Network: offer.GetNetwork(), Address: offer.GetAddress()})
		})
	}
}

// Fail ends the wait for offers that have not come.
func (n *Numeric) Fail(err error) { n.update(func() { n.err = err }) }

func (n *Numeric) update(change func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	change()
	close(n.changed)
	n.changed = make(chan struct{})
}

// Offer announces a listener and returns its number.
func (n *Numeric) Offer(addr net.Addr) (uint32, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.err != nil {
		return 0, n.err
	}
	n.lastID++
	select {
	case n.outgoing <- &wire.BrokerOffer{ServiceId: n.lastID, Network: addr.Network(), Address: addr.String()}:
		return n.lastID, nil
	default:
		return 0, errors.New("the other side is not reading the broker stream")
	}
}

// Claim waits for the other side's offer with this number, and takes it.
func (n *Numeric) Claim(ctx context.Context, id uint32) (*wire.BrokerOffer, error) {
	for {
		n.mu.Lock()
		changed, err := n.changed, n.err
		if i := slices.IndexFunc(n.received, func(o *wire.BrokerOffer) bool { return o.GetServiceId() == id }); i >= 0 {
			offer := n.received[i]
			n.received = slices.Delete(n.received, i, i+1)
			n.mu.Unlock()
			return offer, nil
		}
		n.mu.Unlock()
		if err != nil {
			return nil, err
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return nil, fmt.Errorf("broker id %d was not offered, or was already dialled: %w", id, context.Cause(ctx))
		}
	}
}
