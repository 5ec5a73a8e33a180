// Package broker keeps track of what one side has made available to the other:
// handles between goplugin's own peers, and numbered listeners for hashicorp/go-plugin.
package broker

import (
	"cmp"
	"context"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/goplugin/goplugin/internal/runtime/wait"
)

// ReleaseWait bounds the wait for a Read or Write that is under way at release.
const ReleaseWait = time.Second

// Table holds shared values.
type Table[T any] struct {
	owner uint64

	mu      sync.Mutex
	lastID  uint64
	entries map[uint64]*Entry[T]
	// size is the length of entries, for calls that should not need the lock.
	size atomic.Int64
}

// NewTable returns an empty table with a new owner.
func NewTable[T any]() *Table[T] {
	// Ids start at random too, so that one from an earlier process is not found in this one.
	return &Table[T]{owner: rand.Uint64() | 1, lastID: rand.Uint64() >> 1, entries: map[uint64]*Entry[T]{}}
}

// Owner identifies the table. It is never zero.
func (t *Table[T]) Owner() uint64 { return t.owner }

// Entry is one shared value.
type Entry[T any] struct {
	ID    uint64
	Value T

	table *Table[T]
	// user is the process that the entry belongs to, and holds counts the calls that are carrying it. table.mu guards both.
	user  uint64
	holds int
	// unwatch keeps the end of ctx from releasing the entry. table.mu guards it too.
	unwatch   func() bool
	ctx       context.Context
	end       context.CancelFunc
	turn      chan struct{}
	ended     chan struct{}
	finishing atomic.Bool
}

// Add shares a value until scope ends.
func (t *Table[T]) Add(scope context.Context, value T) *Entry[T] {
	e := &Entry[T]{Value: value, table: t, turn: make(chan struct{}, 1), ended: make(chan struct{})}
	e.ctx, e.end = context.WithCancel(scope)
	t.mu.Lock()
	t.lastID++
	e.ID = t.lastID
	t.entries[e.ID] = e
	t.size.Add(1)
	e.unwatch = context.AfterFunc(e.ctx, e.Release)
	t.mu.Unlock()
	return e
}

// Get returns a live entry, or nil. An entry belongs to the first user that asks
// for it, so that a second process cannot pick up a half-read stream. User 0 is the owner.
func (t *Table[T]) Get(id, user uint64) *Entry[T] {
	t.mu.Lock()
	defer t.mu.Unlock()
	e := t.entries[id]
	if e == nil || e.ctx.Err() != nil {
		return nil
	}
	if e.user == 0 {
		e.user = user
	}
	if user != 0 && e.user != user {
		return nil
	}
	return e
}

// Empty reports whether nothing is shared.
func (t *Table[T]) Empty() bool { return t.size.Load() == 0 }

// inTransit is the user of an entry that belongs to nobody yet, but that a call is carrying. Real users are odd.
const inTransit = 2

// Hold marks an entry as carried by a call, until [Entry.Deliver]. It returns nil if there is no such entry.
func (t *Table[T]) Hold(id uint64) *Entry[T] {
	t.mu.Lock()
	defer t.mu.Unlock()
	e := t.entries[id]
	if e != nil {
		e.holds++
	}
	return e
}

// Deliver ends a [Table.Hold], and gives the entry to user unless it has one. User 0 means that the call was never sent.
func (e *Entry[T]) Deliver(user uint64) {
	e.table.mu.Lock()
	defer e.table.mu.Unlock()
	e.holds--
	e.user = cmp.Or(e.user, user)
}

// End ends the scope of the entries whose user matches. An entry that was never used or sent has user 0.
func (t *Table[T]) End(match func(user uint64) bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, e := range t.entries {
		user := e.user
		if user == 0 && e.holds > 0 {
			user = inTransit
		}
		if match(user) {
			e.end()
		}
	}
}

// Context ends with the entry's scope.
func (e *Entry[T]) Context() context.Context { return e.ctx }

// Done is closed when [Entry.Release] has finished.
func (e *Entry[T]) Done() <-chan struct{} { return e.ended }

// Use runs op while no other runs. It returns false if the entry or ctx ended first.
func (e *Entry[T]) Use(ctx context.Context, op func()) bool {
	select {
	case e.turn <- struct{}{}:
	case <-e.ctx.Done():
		return false
	case <-ctx.Done():
		return false
	}
	defer func() { <-e.turn }()
	if e.ctx.Err() != nil {
		return false
	}
	op()
	return true
}

// Finish ends the scope and calls last, unless the scope had ended. It waits at
// most ReleaseWait for a running operation, because last may be what unblocks that operation.
func (e *Entry[T]) Finish(last func()) {
	if e.finishing.Swap(true) {
		if !wait.Closed(e.ended) {
			wait.For(e.ended, ReleaseWait)
		}
		return
	}
	defer close(e.ended)
	live := e.ctx.Err() == nil
	e.table.mu.Lock()
	e.unwatch() // Otherwise the next line would start a goroutine, only to find the entry finished.
	e.end()
	delete(e.table.entries, e.ID)
	e.table.size.Add(-1)
	e.table.mu.Unlock()
	e.awaitTurn()
	if live {
		last()
	}
}

// Release ends the scope. No operation starts after it has returned.
func (e *Entry[T]) Release() { e.Finish(func() {}) }

// awaitTurn waits, within bounds, for an operation that is running. Usually none is, and a timer would cost more than all the rest.
func (e *Entry[T]) awaitTurn() {
	select {
	case e.turn <- struct{}{}:
		return
	default:
	}
	select {
	case e.turn <- struct{}{}:
	case <-time.After(ReleaseWait):
	}
}
