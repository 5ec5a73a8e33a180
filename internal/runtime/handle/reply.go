package handle

import (
	"context"

	"github.com/goplugin/goplugin/internal/runtime/conn"
)

// callKey names a call by its caller, and by the number that the caller gave it.
type callKey struct {
	caller *conn.Link
	number uint64
}

type replyKey struct{}

// reply follows the handles that one handler shares and gives. The table's lock guards it.
type reply struct {
	table *Table
	call  callKey
	// ctx is the handler's, and running is true until the handler has returned.
	ctx     context.Context
	running bool
	// responses counts those that the handler has sent.
	responses uint64
	leases    map[*Lease]bool
}

// Reply implements [conn.Handles].
func (t *Table) Reply(ctx context.Context, caller *conn.Link, number uint64) (context.Context, conn.Reply) {
	r := &reply{table: t, call: callKey{caller, number}, ctx: ctx, running: true}
	return context.WithValue(ctx, replyKey{}, r), r
}

// Lost implements [conn.Handles].
func (t *Table) Lost(caller *conn.Link, number, received uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if r := t.replies[callKey{caller, number}]; r != nil {
		r.loseFrom(received)
	}
}

// Give implements [conn.Reply].
func (r *reply) Give(response any) error {
	refs := r.table.refsIn(response)
	r.table.mu.Lock()
	defer r.table.mu.Unlock()
	position := r.responses
	r.responses++
	// A handle that stands twice in one response has still been carried only once.
	seen := map[*Lease]bool{}
	for _, l := range r.table.leasesOf(refs) {
		if !seen[l] {
			seen[l] = true
			r.give(l, position)
		}
	}
	// A caller that abandons a call cancels it first, so either this check or Lost sees each handle.
	if err := r.ctx.Err(); err != nil && len(seen) > 0 {
		r.loseFrom(position)
		return err
	}
	return nil
}

func (r *reply) give(l *Lease, position uint64) {
	if l.given || l.expired() || l.holder != nil && l.holder != r.call.caller {
		l.arrive()
		return
	}
	r.adopt(l)
	l.given = true
	l.outlives = l.scope.Err() != nil
	// The receiver may already have a handle that was lent to it.
	l.losable = l.holder == nil && l.requests == 0
	l.position = position
	l.assign(r.call.caller)
}

// Unsent implements [conn.Reply].
func (r *reply) Unsent() {
	r.table.mu.Lock()
	defer r.table.mu.Unlock()
	r.loseFrom(r.responses - 1)
}

// End implements [conn.Reply]. The handler's context has just been cancelled, so a scope that is
// still live is one of the sender's own.
func (r *reply) End(failed bool) {
	r.table.mu.Lock()
	defer r.table.mu.Unlock()
	r.running = false
	for l := range r.leases {
		l.outlives = l.given && l.scope.Err() != nil
		if !l.losable {
			r.forget(l)
		}
		if failed && !l.given && !l.lent && l.expired() {
			// The handle was meant for a response that the failure has replaced.
			l.end(l.closeOrphan)
		}
		l.endIfExpired()
	}
}

// loseFrom closes the values in the response at a position, and in all later responses.
func (r *reply) loseFrom(position uint64) {
	for l := range r.leases {
		if l.losable && l.position >= position {
			l.orphan()
		}
	}
}

func (r *reply) adopt(l *Lease) {
	if l.reply != nil {
		l.reply.forget(l)
	}
	if len(r.leases) == 0 {
		r.leases = map[*Lease]bool{}
		if r.call.number != 0 {
			r.table.replies[r.call] = r
		}
	}
	r.leases[l] = true
	l.reply = r
}

func (r *reply) forget(l *Lease) {
	l.reply = nil
	delete(r.leases, l)
	if len(r.leases) == 0 {
		delete(r.table.replies, r.call)
	}
}
