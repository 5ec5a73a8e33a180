package memory

import "sync"

// messageCost is what gRPC spends on keeping a message in its queue, beside the message's bytes.
const messageCost = 160

// Outbox counts the replies of one call that wait to be sent. The other side decides when that
// happens, so an outbox can outlast the call's handler. A nil Outbox has no limit.
type Outbox struct {
	budget *Budget

	mu sync.Mutex
	// costs has an element for each reply, oldest first.
	costs  []int64
	closed bool
}

// NewOutbox returns an empty outbox.
func (b *Budget) NewOutbox() *Outbox { return &Outbox{budget: b} }

// Add counts a reply of the given size, unless the reply does not fit.
func (o *Outbox) Add(size int) error {
	if o == nil {
		return nil
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.closed {
		return nil // The reply will not be sent.
	}
	cost := int64(capacityFor(size)) + messageCost
	fits := o.budget.Take(cost)
	if !fits {
		return o.budget.Exceeded("another reply that the plugin has not read")
	}
	o.costs = append(o.costs, cost)
	return nil
}

// Sent returns the oldest reply's share.
func (o *Outbox) Sent() {
	if o == nil {
		return
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	if len(o.costs) > 0 {
		o.budget.Give(o.costs[0])
		o.costs = o.costs[1:]
	}
}

// Close returns the share of every reply, since none of them will be sent.
func (o *Outbox) Close() {
	if o == nil {
		return
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, cost := range o.costs {
		o.budget.Give(cost)
	}
	o.costs, o.closed = nil, true
}
