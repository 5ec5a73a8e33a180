// Package handle owns the life of handles, for generated code and for package wrap.
//
// A handle in a request is lent: it lasts until the scope that its sender chose has ended, and the
// value stays the sender's to close. A handle in a response is given: it outlasts the handler, and
// lasts until the receiver closes it. If the receiver never can, because the handler failed, the
// response did not reach its code or its process ended, the value is closed here. Either kind also
// ends when the receiver closes it, when the sender releases its lease, and with the process on
// either side.
package handle

import (
	"cmp"
	"context"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/goplugin/goplugin/internal/runtime/conn"
	"github.com/goplugin/goplugin/internal/runtime/fault"
	"github.com/goplugin/goplugin/internal/runtime/transport"
	"github.com/goplugin/goplugin/internal/runtime/wait"
)

// releaseWait bounds the wait for a Read or a Write that is under way when its handle ends.
const releaseWait = time.Second

// Table holds what one side has shared. It implements [conn.Handles].
type Table struct {
	owner uint64
	// running counts the methods of shared values that the table is calling.
	running transport.Calls
	// size is the length of leases, so that a call with no handle does not need the lock.
	size atomic.Int64

	// mu also guards the state of each lease and each reply.
	mu     sync.Mutex
	lastID uint64
	leases map[uint64]*Lease
	// replies has the numbered calls that may still turn out to have lost a handle.
	replies map[callKey]*reply
	// watched has the open links that hold, or have held, a handle.
	watched map[*conn.Link]bool
}

// NewTable returns an empty table with a new owner.
func NewTable() *Table {
	return &Table{
		// Ids start at random too, so that an id from an earlier process is not found in this one.
		owner: rand.Uint64() | 1, lastID: rand.Uint64() >> 1,
		leases: map[uint64]*Lease{}, replies: map[callKey]*reply{}, watched: map[*conn.Link]bool{},
	}
}

func tableOf(peer *conn.Peer) *Table { return peer.Endpoint().Config().Handles.(*Table) }

// Owner implements [conn.Handles]. It is never zero.
func (t *Table) Owner() uint64 { return t.owner }

// Share lets the other side use a value.
func Share(scope context.Context, to *conn.Peer, value Value) (*Lease, error) {
	if link := to.Latest(); link.Hello() == nil {
		return nil, errForeign(link)
	}
	hold := to.Endpoint().Activity().Hold
	if value.Incidental {
		hold = func() func() { return func() {} }
	}
	lease := tableOf(to).add(scope, value, hold)
	// These checks come after the lease is added, so that an end in between cannot miss the lease.
	err := to.Err()
	if err == nil && !lease.isLive() {
		err = cmp.Or(scope.Err(), errEnded())
	}
	if err != nil {
		lease.Release()
		return nil, err
	}
	return lease, nil
}

func (t *Table) add(scope context.Context, value Value, hold func() (unhold func())) *Lease {
	l := &Lease{
		table: t, value: value, scope: scope, hold: hold, unhold: hold(),
		turn: make(chan struct{}, 1), ending: make(chan struct{}), ended: make(chan struct{}),
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.lastID++
	l.id = t.lastID
	t.leases[l.id] = l
	t.size.Add(1)
	if r, ok := scope.Value(replyKey{}).(*reply); ok && r.table == t && r.running {
		r.adopt(l)
	}
	l.unwatch = context.AfterFunc(scope, func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		l.endIfExpired()
	})
	return l
}

// find returns a live lease, or nil. A handle belongs to the first process that is sent it or uses
// it, so that no second process can pick up a half-read stream. The user is nil for the owner.
func (t *Table) find(id uint64, user *conn.Link) *Lease {
	t.mu.Lock()
	defer t.mu.Unlock()
	l := t.leases[id]
	if l == nil || l.expired() {
		return nil
	}
	if user == nil {
		return l
	}
	l.assign(user)
	if l.holder != user {
		return nil
	}
	l.arrive()
	return l
}

// leasesOf needs the lock. It returns the leases behind those of the handles that are this side's.
func (t *Table) leasesOf(refs []Ref) []*Lease {
	var leases []*Lease
	for _, ref := range refs {
		if l := t.leases[ref.GetId()]; l != nil && ref.GetOwner() == t.owner {
			leases = append(leases, l)
		}
	}
	return leases
}

// refsIn is the function of that name, but spares the search while nothing is shared.
func (t *Table) refsIn(message any) []Ref {
	if t.size.Load() == 0 {
		return nil
	}
	return refsIn(message)
}

// Lend implements [conn.Handles]. Until sent is called the handles survive the end of a process
// that has not used them, since their call may still go to the next process.
func (t *Table) Lend(request any) (sent func(*conn.Link)) {
	refs := t.refsIn(request)
	if len(refs) == 0 {
		return func(*conn.Link) {}
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	leases := t.leasesOf(refs)
	for _, l := range leases {
		l.requests++
		l.lent = true
		if l.holder == nil && !l.value.Incidental {
			// The call is a use in the handle's place. If a set detains the call, the plugin can fall idle.
			l.unhold()
			l.unheld = true
		}
		l.arrive()
		l.endIfExpired()
	}
	return func(to *conn.Link) {
		t.mu.Lock()
		defer t.mu.Unlock()
		for _, l := range leases {
			l.requests--
			if to != nil {
				l.assign(to)
			}
			if l.unheld && (l.holder != nil || l.requests == 0) && !wait.Closed(l.ending) {
				l.unhold, l.unheld = l.holdAgain(), false
			}
		}
	}
}

// Holder implements [conn.Handles].
func (t *Table) Holder(request any, group *conn.Peer, otherwise *conn.Endpoint) *conn.Endpoint {
	refs := refsIn(request)
	if len(refs) == 0 {
		return otherwise
	}
	for _, ref := range refs {
		if ref.GetOwner() == t.owner {
			continue
		}
		if _, link := group.Find(func(l *conn.Link) bool { return IsFrom(l, ref) }); link != nil {
			return t.meanFor(refs, link.Endpoint())
		}
	}
	return t.meanFor(refs, otherwise)
}

// meanFor returns where this side's handles have gone or are going. Those that are still free follow
// the others or, with no others, go to an endpoint.
func (t *Table) meanFor(refs []Ref, to *conn.Endpoint) *conn.Endpoint {
	t.mu.Lock()
	defer t.mu.Unlock()
	leases := t.leasesOf(refs)
	for _, l := range leases {
		if l.holder != nil {
			to = l.holder.Endpoint()
		} else if l.meantFor != nil {
			to = l.meantFor
		}
	}
	for _, l := range leases {
		l.meantFor = to
	}
	return to
}

// watch needs the lock. It has a process's handles end with the process.
func (t *Table) watch(link *conn.Link) {
	if t.watched[link] {
		return
	}
	end := func() {
		delete(t.watched, link)
		t.endAll(func(l *Lease) bool { return l.holder == link })
	}
	t.watched[link] = true
	open := link.OnClose(func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		end()
	})
	if !open {
		end()
	}
}

// endAll needs the lock.
func (t *Table) endAll(match func(*Lease) bool) {
	for _, l := range t.leases {
		if match(l) {
			l.orphan()
		}
	}
}

// EndAll ends all that this side has shared.
func (t *Table) EndAll() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.endAll(func(*Lease) bool { return true })
}

// EndUnsent ends the handles that no call has carried or is waiting to carry.
func (t *Table) EndUnsent() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.endAll(func(l *Lease) bool { return l.holder == nil && l.requests == 0 })
}

// Await gives the methods of shared values a moment to return. They cannot be cancelled.
func (t *Table) Await() { wait.For(t.running.Drain(), releaseWait) }

// Count returns how many handles the other side may still want.
func (t *Table) Count() (live uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, l := range t.leases {
		if !l.value.Incidental {
			live++
		}
	}
	return live
}

// Services implements [conn.Handles].
func (t *Table) Services(id uint64, caller *conn.Link) (*conn.Services, error) {
	if l := t.find(id, caller); l != nil && l.value.Services != nil {
		return l.value.Services, nil
	}
	return nil, errEnded()
}

// Owns reports whether this side shared a handle.
func Owns(peer *conn.Peer, ref Ref) bool { return ref.GetOwner() == tableOf(peer).owner }

// OwnService returns the implementation of a service behind a handle that this side shared.
func OwnService[T any](peer *conn.Peer, ref Ref, service string) (T, error) {
	var none T
	services, err := tableOf(peer).Services(ref.GetId(), nil)
	if err != nil {
		return none, err
	}
	impl, ok := services.Impl(service).(T)
	if !ok {
		return none, errEnded()
	}
	return impl, nil
}

func errForeign(link *conn.Link) error {
	return fault.Unsupported("handles need goplugin on both sides, and the %s does not use it; "+
		"see goplugin.BrokerOffer", link.Other())
}

func errEnded() error {
	return fault.New(codes.FailedPrecondition,
		"%w: it was released or closed, its scope ended, or the plugin has stopped or restarted", fault.ErrInvalidHandle)
}
