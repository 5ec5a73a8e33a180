package handle

import (
	"context"
	"log/slog"

	"github.com/goplugin/goplugin/internal/runtime/conn"
	"github.com/goplugin/goplugin/internal/runtime/fault"
	"github.com/goplugin/goplugin/internal/runtime/wait"
)

// Lease is one shared value, from [Share] until its handle ends.
type Lease struct {
	table *Table
	id    uint64
	value Value
	scope context.Context
	// unwatch stops watching the scope, and hold makes the handle a use of the plugin.
	unwatch func() bool
	hold    func() (unhold func())
	// turn is held during a Read or a Write.
	turn chan struct{}
	// ending is closed when the handle stops being valid, and ended when the value is left alone.
	ending, ended chan struct{}

	// The table's lock guards the fields below. The unexported methods need it, unless they say otherwise.

	// holder is the process that the handle belongs to, or nil if it has not been sent.
	holder *conn.Link
	// meantFor is the member of a group for which a call that carries the handle was chosen, or nil.
	meantFor *conn.Endpoint
	// requests counts the calls that are carrying the handle, and lent means that there has been one.
	requests int
	lent     bool
	// unhold ends the handle's use of the plugin, and unheld means that a call has taken that use over.
	unhold func()
	unheld bool
	// given means that the handle has been sent in a response. It outlives its scope if that scope
	// ended with the handler.
	given, outlives bool
	// reply is the running handler that shared the value, or else the call that gave it and that may
	// yet turn out to have lost it.
	reply *reply
	// losable means that only one response has carried the handle, and position says which.
	losable  bool
	position uint64
}

// Ref returns the fields of the handle's message.
func (l *Lease) Ref() (owner, id uint64) { return l.table.owner, l.id }

// Done is closed when the handle has ended, and the table is done with the value.
func (l *Lease) Done() <-chan struct{} { return l.ended }

// Release ends the handle without closing the value. No Read or Write starts after it has returned.
func (l *Lease) Release() { l.endAndWait(func() {}) }

// MakeIncidental sets [Value.Incidental].
func (l *Lease) MakeIncidental() {
	l.table.mu.Lock()
	defer l.table.mu.Unlock()
	l.value.Incidental = true
	l.unheld = false
	l.unhold()
}

// endAndWait takes the lock. It calls last, unless the handle had already ended.
func (l *Lease) endAndWait(last func()) {
	l.table.mu.Lock()
	live := l.remove()
	l.table.mu.Unlock()
	if live {
		l.finish(last)
	} else if !wait.Closed(l.ended) {
		wait.For(l.ended, releaseWait)
	}
}

// isLive takes the lock.
func (l *Lease) isLive() bool {
	l.table.mu.Lock()
	defer l.table.mu.Unlock()
	return !wait.Closed(l.ending) && !l.expired()
}

// expired reports whether the scope has ended, and has taken the handle with it.
func (l *Lease) expired() bool {
	if l.outlives || l.scope.Err() == nil {
		return false
	}
	if l.reply == nil || !l.reply.running {
		return true
	}
	if l.given {
		// A scope that ends while the handler's context is live is the sender's way to revoke.
		return l.reply.ctx.Err() == nil
	}
	// The handler may be about to return a handle that it has not lent.
	return l.holder != nil || l.requests > 0
}

func (l *Lease) endIfExpired() {
	if l.expired() {
		l.end(func() {})
	}
}

// assign gives the handle to a process, unless it belongs to another.
func (l *Lease) assign(to *conn.Link) {
	if l.holder == nil {
		l.holder = to
		l.table.watch(to)
	}
}

// holdAgain makes the handle a use of its holder's plugin, which in a group need not be the first.
func (l *Lease) holdAgain() (unhold func()) {
	if l.holder != nil {
		return l.holder.Endpoint().Activity().Hold()
	}
	return l.hold()
}

// arrive records that the receiver may have the handle whatever becomes of the response that gave it.
func (l *Lease) arrive() {
	l.losable = false
	if l.reply != nil && !l.reply.running {
		l.reply.forget(l)
	}
}

// orphan ends a handle that its receiver can no longer close.
func (l *Lease) orphan() {
	if l.given && !l.expired() {
		l.end(l.closeOrphan)
	} else {
		l.end(func() {})
	}
}

// closeOrphan runs without the lock.
func (l *Lease) closeOrphan() {
	defer func() {
		// As in any handler, a panic must not end the process.
		if value := recover(); value != nil {
			recovered := fault.Recovered(fault.Panicked(value))
			slog.Error("the Close method of a shared value panicked",
				"panic", recovered.GetValue(), "stack", recovered.GetStack())
		}
	}()
	_ = l.value.close() // Nobody is left to take the error.
}

// end makes the handle invalid at once, and calls last in the background.
func (l *Lease) end(last func()) {
	if !l.remove() {
		return
	}
	counted := l.table.running.Enter(true)
	go func() {
		if counted {
			defer l.table.running.Leave()
		}
		l.finish(last)
	}()
}

// remove makes the handle invalid, and reports whether it was valid until now.
func (l *Lease) remove() bool {
	if wait.Closed(l.ending) {
		return false
	}
	close(l.ending)
	l.unwatch()
	if l.reply != nil {
		l.reply.forget(l)
	}
	delete(l.table.leases, l.id)
	l.table.size.Add(-1)
	return true
}

// finish runs without the lock. It waits only briefly for a Read or a Write that is under way, since
// last may be what unblocks that operation.
func (l *Lease) finish(last func()) {
	defer close(l.ended)
	defer l.unhold()
	if l.value.Ended != nil {
		defer l.value.Ended()
	}
	select {
	case l.turn <- struct{}{}: // This is the usual case, and a timer would cost more than all the rest.
	default:
		ctx, cancel := context.WithTimeout(context.Background(), releaseWait)
		defer cancel()
		select {
		case l.turn <- struct{}{}:
		case <-ctx.Done():
		}
	}
	last()
}

// use runs without the lock. It runs an operation while no other runs, and reports false if the
// handle or ctx ended first.
func (l *Lease) use(ctx context.Context, operation func()) bool {
	select {
	case l.turn <- struct{}{}:
	case <-l.ending:
		return false
	case <-ctx.Done():
		return false
	}
	defer func() { <-l.turn }()
	if !l.isLive() {
		return false
	}
	operation()
	return true
}
