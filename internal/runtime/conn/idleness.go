package conn

import (
	"context"
	"runtime"
	"sync"
	"sync/atomic"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"github.com/goplugin/goplugin/gopluginpb"
)

// This file has the uses of the other side that are not calls to it. Callbacks and handles are tracked only under [Config.TracksIdleness].

// hold counts as a use until release is called or the link ends.
func (l *Link) hold() (release func()) {
	end := l.endpoint.activity.Hold()
	stop := context.AfterFunc(l.life, end)
	return func() {
		stop()
		end()
	}
}

// Occupy waits until a process takes the peer's calls, and starts one if need be.
// That process is then in use until release is called.
func (p *Peer) Occupy(ctx context.Context) (release func(), _ error) {
	tally := p.endpoint.beginCall(false)
	defer tally.end(ctx, nil)
	l, err := p.enter(ctx, &place{ctx: ctx})
	if err != nil {
		return nil, err
	}
	defer l.calls.Leave()
	return l.hold(), nil
}

// trackCallbacks makes a use of each call that the other side makes.
func (e *Endpoint) trackCallbacks() Middleware {
	begin := func() (end func()) {
		e.activity.begin(false)
		e.activity.callbacks.Add(1)
		return func() {
			e.activity.callbacks.Add(-1)
			e.activity.end(nil)
		}
	}
	return Middleware{
		UnaryServer: func(ctx context.Context, req any, _ *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
			defer begin()()
			Caller(ctx).receive(req)
			return next(ctx, req)
		},
		StreamServer: func(impl any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, next grpc.StreamHandler) error {
			defer begin()()
			return next(impl, trackedStream{stream})
		},
	}
}

type trackedStream struct{ grpc.ServerStream }

func (s trackedStream) RecvMsg(m any) error {
	err := s.ServerStream.RecvMsg(m)
	if err == nil {
		Caller(s.Context()).receive(m)
	}
	return err
}

// borrowed is the other side's handles that this side could still use. Nothing tells this side when the scope of such a
// handle ends. So each counts as a use until this side closes it, or no longer refers to its message or to what it was opened as.
type borrowed struct {
	mu    sync.Mutex
	loans map[loanKey]*loan
	// holders is the sum of those of all loans, closed ones included.
	holders atomic.Int64
}

// maxHolders bounds the handles in messages that are followed, since no budget counts the memory for that.
const maxHolders = 1 << 16

type loanKey struct {
	link *Link
	id   uint64
}

type loan struct {
	key loanKey
	// holders counts the values that refer to the handle, and that have not been collected.
	holders int
	release func()
}

// receive notes the other side's handles in a message that has just come over the link.
func (l *Link) receive(message any) {
	m, ok := message.(proto.Message)
	if !l.endpoint.config.TracksIdleness || !ok {
		return
	}
	eachHandle(m.ProtoReflect(), func(handle Handle) {
		if handle.GetOwner() == 0 || handle.GetOwner() != l.Hello().GetHandleOwner() || l.endpoint.borrowed.holders.Load() >= maxHolders {
			return
		}
		switch holder := handle.(type) {
		case *gopluginpb.ServiceHandle:
			borrow(l, holder.GetId(), holder)
		case *gopluginpb.ReaderHandle:
			borrow(l, holder.GetId(), holder)
		case *gopluginpb.WriterHandle:
			borrow(l, holder.GetId(), holder)
		}
	})
}

// borrow keeps a handle's process in use for as long as holder is reachable, or until [Link.giveBack].
func borrow[T any](l *Link, id uint64, holder *T) {
	if !l.endpoint.config.TracksIdleness {
		return
	}
	b, key := &l.endpoint.borrowed, loanKey{l, id}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.loans[key] == nil {
		b.loans[key] = &loan{key: key, release: l.hold()}
	}
	b.loans[key].holders++
	b.holders.Add(1)
	runtime.AddCleanup(holder, b.forget, b.loans[key])
}

func (b *borrowed) forget(lent *loan) {
	b.holders.Add(-1)
	b.mu.Lock()
	defer b.mu.Unlock()
	if lent.holders--; lent.holders == 0 && b.loans[lent.key] == lent {
		delete(b.loans, lent.key)
		lent.release()
	}
}

// giveBack ends the use of a handle that this side has closed.
func (l *Link) giveBack(id uint64) {
	b, key := &l.endpoint.borrowed, loanKey{l, id}
	b.mu.Lock()
	defer b.mu.Unlock()
	if lent := b.loans[key]; lent != nil {
		delete(b.loans, key)
		lent.release()
	}
}
