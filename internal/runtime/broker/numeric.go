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

	mu     sync.Mutex
	lastID uint32
	// standing has the numbers of this side's offers that have not been withdrawn.
	standing map[uint32]bool
	received []*wire.BrokerOffer
	changed  chan struct{}
	err      error
}

// NewNumeric returns a broker that holds offers until it has a stream.
func NewNumeric() *Numeric {
	return &Numeric{
		outgoing: make(chan *wire.BrokerOffer, maxOffers), standing: map[uint32]bool{}, changed: make(chan struct{}),
	}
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
			// A number is offered again only after its earlier listener has closed.
			n.received = slices.DeleteFunc(n.received, func(earlier *wire.BrokerOffer) bool {
				return earlier.GetServiceId() == offer.GetServiceId()
			})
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

// Offer announces a listener under the next number that is free, and returns that number.
func (n *Numeric) Offer(addr net.Addr) (uint32, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.lastID++
	for n.standing[n.lastID] {
		n.lastID++
	}
	return n.lastID, n.announce(n.lastID, addr)
}

// OfferAs announces a listener under a number that the two sides have agreed on.
func (n *Numeric) OfferAs(id uint32, addr net.Addr) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.standing[id] {
		return fmt.Errorf("broker id %d is taken; release that offer, or make the offers with chosen ids first", id)
	}
	return n.announce(id, addr)
}

// announce needs the lock.
func (n *Numeric) announce(id uint32, addr net.Addr) error {
	if n.err != nil {
		return n.err
	}
	select {
	case n.outgoing <- &wire.BrokerOffer{ServiceId: id, Network: addr.Network(), Address: addr.String()}:
		n.standing[id] = true
		return nil
	default:
		return errors.New("the other side is not reading the broker stream")
	}
}

// Withdraw frees the number of an offer.
func (n *Numeric) Withdraw(id uint32) {
	n.mu.Lock()
	defer n.mu.Unlock()
	delete(n.standing, id)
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
