package memory

import "sync"

const (
	// CallCost is what a running call is charged for its goroutines and for gRPC's state.
	CallCost = 32 << 10
	// frameCost is what gRPC spends on keeping a frame, beside the frame's bytes.
	frameCost = 64
)

// Account is one call's share of a budget. A nil Account has no limit.
type Account struct {
	budget *Budget
	outbox *Outbox

	mu              sync.Mutex
	held            holdings
	claimed, closed bool
}

// holdings is the memory that a call holds.
type holdings struct {
	// fixed is the call itself and its metadata.
	fixed int64
	// unread is what has arrived and is not decoded yet, and overhead is the cost of its frames.
	unread, overhead int64
	// reserved is set aside for unread data.
	reserved int64
	// decoded is the last message that the handler received.
	decoded int64
}

// total caps the overhead, because gRPC merges frames that cost more than they hold.
func (h holdings) total() int64 {
	return h.fixed + h.decoded + max(h.reserved, h.unread+min(h.overhead, h.unread))
}

// Open returns the account of a call for which fixed has already been taken.
func (b *Budget) Open(fixed int64, outbox *Outbox) *Account {
	return &Account{budget: b, outbox: outbox, held: holdings{fixed: fixed}}
}

// Budget returns the budget that an account which is not nil is part of.
func (a *Account) Budget() *Budget { return a.budget }

// Outbox returns where the call's replies are counted.
func (a *Account) Outbox() *Outbox {
	if a == nil {
		return nil
	}
	return a.outbox
}

// update changes the holdings, unless they grow by more than take allows.
func (a *Account) update(take func(int64) bool, change func(*holdings)) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.closed {
		return true // The call has ended, and gRPC discards whatever comes for it.
	}
	next := a.held
	change(&next)
	growth := next.total() - a.held.total()
	if growth <= 0 {
		a.budget.Give(-growth)
	} else if !take(growth) {
		return false
	}
	a.held = next
	return true
}

// ReserveWindow sets aside what the other side may send to a stream without waiting. A stream can
// be refused when it opens, whereas data that has arrived can be refused only by ending the plugin.
func (a *Account) ReserveWindow() error {
	if a == nil {
		return nil
	}
	fits := a.update(a.budget.Admit, func(h *holdings) { h.reserved = a.budget.Window() })
	if !fits {
		return a.budget.Exceeded("another stream to the host")
	}
	return nil
}

// Arrived counts a frame of the call's data, and reports whether the frame fits.
func (a *Account) Arrived(size int64) bool {
	return a == nil || a.update(a.budget.Take, func(h *holdings) {
		h.unread += size
		h.overhead += frameCost
	})
}

// Decoding exchanges the bytes of a message for the memory that it decodes to, and reports whether
// there is room for both. The previous message's share is returned, on the assumption that the
// handler is done with that message.
func (a *Account) Decoding(encoded, decoded int64) bool {
	fits := a.update(a.budget.Take, func(h *holdings) { h.decoded = decoded })
	if !fits {
		return false
	}
	return a.update(a.budget.Take, func(h *holdings) {
		read := min(encoded, h.unread)
		if read > 0 {
			h.overhead -= int64(float64(h.overhead) * float64(read) / float64(h.unread))
			h.unread -= read
		}
	})
}

// Claim keeps the account open until [Account.Close], since a handler can hold
// its request long after the call was cancelled. It reports false if the call has already ended.
func (a *Account) Claim() bool {
	if a == nil {
		return true
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.claimed = true
	return !a.closed
}

// Ended closes the account of a call that has ended, unless a handler has claimed it.
func (a *Account) Ended() {
	a.mu.Lock()
	defer a.mu.Unlock()
	if !a.claimed {
		a.close()
	}
}

// Close returns all that the call holds, other than its outbox.
func (a *Account) Close() {
	if a == nil {
		return
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.close()
}

func (a *Account) close() {
	if !a.closed {
		a.closed = true
		a.budget.Give(a.held.total())
	}
}
