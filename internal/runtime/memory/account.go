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

	mu sync.Mutex
	// fixed is the call itself and its metadata.
	fixed int64
	// unread is what has arrived and is not decoded yet, and overhead is the cost of its frames.
	unread, overhead int64
	// decoded is the last message that the handler received.
	decoded         int64
	claimed, closed bool
}

// Open returns the account of a call for which fixed has already been taken.
func (b *Budget) Open(fixed int64) *Account { return &Account{budget: b, fixed: fixed} }

// Budget returns the budget that the account is part of.
func (a *Account) Budget() *Budget {
	if a == nil {
		return nil
	}
	return a.budget
}

// Arrived counts a frame of the call's data, and reports whether the frame fits.
func (a *Account) Arrived(size int64) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.closed {
		return true // gRPC discards the frame.
	}
	if !a.budget.Take(size + frameCost) {
		return false
	}
	a.unread, a.overhead = a.unread+size, a.overhead+frameCost
	return true
}

// Decoding exchanges the bytes of a message for the memory that it decodes to, and reports whether that fits.
// The message before it is taken to be finished with.
func (a *Account) Decoding(encoded, decoded int64) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.closed {
		return true
	}
	a.budget.Give(a.decoded)
	if a.decoded = 0; !a.budget.Take(decoded) {
		return false
	}
	a.decoded = decoded
	if encoded = min(encoded, a.unread); encoded > 0 {
		overhead := a.overhead * encoded / a.unread
		a.unread, a.overhead = a.unread-encoded, a.overhead-overhead
		a.budget.Give(encoded + overhead)
	}
	return true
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

// Close returns all that the call holds.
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
		a.budget.Give(a.fixed + a.unread + a.overhead + a.decoded)
	}
}
