package handle

import (
	"context"
	"errors"
	"io"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/goplugin/goplugin/gopluginpb"
	"github.com/goplugin/goplugin/internal/runtime/activity"
	"github.com/goplugin/goplugin/internal/runtime/conn"
	"github.com/goplugin/goplugin/internal/runtime/wait"
	"github.com/goplugin/goplugin/internal/runtime/wire"
)

// side is a table with two processes on the other side. Its tests run on synctest's clock.
type side struct {
	*testing.T
	table         *Table
	first, second *conn.Link
}

func run(t *testing.T, name string, test func(side)) {
	t.Run(name, func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			table := NewTable()
			endpoint := conn.NewEndpoint(conn.Config{Handles: table}, "other")
			s := side{t, table, endpoint.NewLink(conn.LinkParams{}), endpoint.NewLink(conn.LinkParams{})}
			s.first.Introduce(new(wire.Hello))
			test(s)
			table.EndAll()
			synctest.Wait()
			if len(table.leases)+len(table.replies) > 0 {
				t.Errorf("%d leases and %d replies are left", len(table.leases), len(table.replies))
			}
		})
	})
}

// file is a shared value.
type file struct {
	io.Reader
	lease  *Lease
	ref    *gopluginpb.ReaderHandle
	closes int
}

func (f *file) Close() error {
	f.closes++
	return nil
}

func (s side) share(scope context.Context) *file {
	s.Helper()
	f := &file{ref: new(gopluginpb.ReaderHandle)}
	lease, err := Share(scope, s.first.Peer(), Value{Reader: f})
	if err != nil {
		s.Fatal(err)
	}
	f.lease = lease
	f.ref.Owner, f.ref.Id = lease.Ref()
	return f
}

// handler is a call from the first process, as the dispatcher runs it.
type handler struct {
	conn.Reply
	ctx    context.Context
	cancel context.CancelFunc
}

func (s side) serve(number uint64) handler {
	ctx, cancel := context.WithCancel(s.Context())
	ctx, reply := s.table.Reply(ctx, s.first, number)
	return handler{reply, ctx, cancel}
}

func (h handler) give(f *file) { _ = h.Give(f.ref) }

func (h handler) returns() {
	h.cancel()
	h.End(false)
}

// The states of a file.
const live, released, closed = "live", "released", "closed"

func (s side) expect(want string, files ...*file) {
	s.Helper()
	synctest.Wait()
	for i, f := range files {
		got := live
		if wait.Closed(f.lease.Done()) {
			got = map[int]string{0: released, 1: closed}[f.closes]
		}
		if got != want || f.lease.isLive() != (want == live) {
			s.Errorf("file %d is %s after %d closes, want it %s", i, got, f.closes, want)
		}
	}
}

func TestLentHandle(t *testing.T) {
	run(t, "ends with its scope", func(s side) {
		scope, cancel := context.WithCancel(s.Context())
		f := s.share(scope)
		s.table.Lend(f.ref)(s.first)
		s.expect(live, f)
		cancel()
		if s.table.find(f.ref.GetId(), s.first) != nil {
			s.Error("the handle can be used after its scope")
		}
		s.expect(released, f)
	})
	run(t, "belongs to one process, and ends with it", func(s side) {
		f, other := s.share(s.Context()), s.share(s.Context())
		s.table.Lend(f.ref)(s.first)
		if s.table.find(f.ref.GetId(), s.second) != nil || s.table.find(other.ref.GetId(), s.second) == nil {
			s.Error("the second process has the wrong handles")
		}
		s.first.Close(io.EOF)
		s.expect(released, f)
		s.expect(live, other)
	})
	run(t, "survives a crash while its call waits", func(s side) {
		waiting, unsent := s.share(s.Context()), s.share(s.Context())
		sent := s.table.Lend(waiting.ref)
		s.first.Close(io.EOF)
		s.table.EndUnsent()
		s.expect(live, waiting)
		s.expect(released, unsent)
		sent(s.first)
		s.expect(released, waiting)
	})
	run(t, "from a handler ends with its own scope", func(s side) {
		h := s.serve(1)
		scope, cancel := context.WithCancel(h.ctx)
		f := s.share(scope)
		s.table.Lend(f.ref)(s.first)
		cancel()
		s.expect(released, f)
		h.returns()
	})
}

func TestGivenHandle(t *testing.T) {
	run(t, "outlasts any scope that ends with the handler", func(s side) {
		h := s.serve(1)
		short, cancel := context.WithCancel(h.ctx)
		plain, early, unsent := s.share(h.ctx), s.share(short), s.share(h.ctx)
		cancel()
		h.give(plain)
		h.give(early)
		h.returns()
		s.expect(live, plain, early)
		s.expect(released, unsent)
		s.first.Close(io.EOF)
		s.expect(closed, plain, early)
	})
	run(t, "is revoked by a scope of its own", func(s side) {
		h := s.serve(1)
		during, endDuring := context.WithCancel(s.Context())
		after, endAfter := context.WithCancel(context.WithoutCancel(h.ctx))
		first, second := s.share(during), s.share(after)
		h.give(first)
		h.give(second)
		endDuring()
		s.expect(released, first)
		h.returns()
		s.expect(live, second)
		endAfter()
		s.expect(released, second)
	})
	run(t, "is closed unless it was received", func(s side) {
		h := s.serve(1)
		seen, unseen := s.share(h.ctx), s.share(h.ctx)
		h.give(seen)
		h.give(unseen)
		h.returns()
		s.table.Lost(s.second, 1, 0)
		s.table.Lost(s.first, 2, 0)
		s.expect(live, seen, unseen)
		s.table.Lost(s.first, 1, 1)
		s.expect(live, seen)
		s.expect(closed, unseen)
	})
	run(t, "is closed if it comes too late, or cannot be sent", func(s side) {
		h := s.serve(0)
		sent, unsendable := s.share(h.ctx), s.share(h.ctx)
		h.give(sent)
		h.give(unsendable)
		h.Unsent()
		h.cancel()
		late := s.share(h.ctx)
		if err := h.Give(late.ref); !errors.Is(err, context.Canceled) {
			s.Errorf("a late response got the error %v", err)
		}
		h.returns()
		s.expect(live, sent)
		s.expect(closed, unsendable, late)
	})
	run(t, "may have been lent before", func(s side) {
		h := s.serve(1)
		f := s.share(h.ctx)
		s.table.Lend(f.ref)(s.first)
		h.give(f)
		h.returns()
		s.table.Lost(s.first, 1, 0)
		s.expect(live, f)
	})
	run(t, "survives the loss of a second response", func(s side) {
		cached := s.share(s.Context())
		for number := range uint64(2) {
			h := s.serve(number + 1)
			h.give(cached)
			h.returns()
		}
		s.table.Lost(s.first, 1, 0)
		s.table.Lost(s.first, 2, 0)
		s.expect(live, cached)
	})
}

// occupy starts an operation that lasts until the returned function is called.
func (s side) occupy(f *file) (finish func()) {
	gate := make(chan struct{})
	go f.lease.use(s.Context(), func() { <-gate })
	synctest.Wait()
	return func() {
		close(gate)
		synctest.Wait()
	}
}

func TestOperations(t *testing.T) {
	run(t, "take turns", func(s side) {
		f := s.share(s.Context())
		finish := s.occupy(f)
		impatient, cancel := context.WithTimeout(s.Context(), time.Minute)
		defer cancel()
		f.lease.use(impatient, func() { s.Error("two operations ran at once") })
		ran := make(chan struct{})
		go f.lease.use(s.Context(), func() { close(ran) })
		finish()
		<-ran
	})
	run(t, "end before Release returns", func(s side) {
		f := s.share(s.Context())
		finish := s.occupy(f)
		go f.lease.use(s.Context(), func() { s.Error("a queued operation ran after Release") })
		returned := wait.Go(f.lease.Release)
		synctest.Wait()
		if wait.Closed(returned) {
			s.Error("Release returned during an operation")
		}
		finish()
		s.expect(released, f)
	})
	run(t, "that are stuck do not hang Release", func(s side) {
		f, start := s.share(s.Context()), time.Now()
		defer s.occupy(f)()
		f.lease.Release()
		if waited := time.Since(start); waited != releaseWait {
			s.Errorf("Release waited for %v, want %v", waited, releaseWait)
		}
	})
}

// A restarted plugin has a new table, in which a handle from the crashed process must find nothing.
func TestTablesDoNotShareIDs(t *testing.T) {
	old, fresh := NewTable(), NewTable()
	stale := old.add(t.Context(), Value{}, new(activity.Activity).Hold)
	fresh.add(t.Context(), Value{}, new(activity.Activity).Hold)
	if fresh.find(stale.id, nil) != nil || old.Owner() == fresh.Owner() {
		t.Error("a handle of one table is valid in another")
	}
}

func TestHandleThatWasNeverGiven(t *testing.T) {
	run(t, "is closed if its handler fails", func(s side) {
		h := s.serve(0)
		unsent, lent, kept := s.share(h.ctx), s.share(h.ctx), s.share(context.WithoutCancel(h.ctx))
		s.table.Lend(lent.ref)(nil)
		h.cancel()
		h.End(true)
		s.expect(closed, unsent)
		s.expect(released, lent)
		s.expect(live, kept)
	})
	run(t, "is closed if only a field that its caller lacks has carried it", func(s side) {
		once, twice := s.share(s.Context()), s.share(s.Context())
		h := s.serve(0)
		h.give(once)
		h.give(twice)
		h.give(twice)
		h.returns()
		ids := []uint64{once.ref.GetId(), twice.ref.GetId()}
		s.table.Unseen(s.second, ids)
		s.expect(live, once)
		s.table.Unseen(s.first, ids)
		s.expect(closed, once)
		s.expect(live, twice)
	})
}

func TestOnlyIn(t *testing.T) {
	encode := func(owner, id uint64) []byte {
		encoded, _ := proto.Marshal(&gopluginpb.ReaderHandle{Owner: owner, Id: id})
		return encoded
	}
	parts := [][]byte{slices.Concat(encode(7, 1), encode(7, 2)), encode(8, 3)}
	whole := slices.Concat(parts[0], encode(7, 2), encode(7, 4), parts[1])
	if got := NewTable().OnlyIn(7, parts, whole); !slices.Equal(got, []uint64{1}) {
		t.Errorf("got handles %v, want only 1", got)
	}
}
