package wrap

import (
	"context"
	"reflect"
	"runtime"
	"sync"
	"sync/atomic"

	"github.com/goplugin/goplugin/internal/runtime/conn"
	"github.com/goplugin/goplugin/internal/runtime/fault"
)

// The caller of a method ends the handles in both directions: those in the arguments when the call returns,
// and those in the results when it closes or drops them. The runtime ends both kinds with the other process.

// share is a value that this side has shared.
type share struct {
	value reflect.Value
	// service is nil for a reader or a writer.
	service *service
	// lease is zero if sharing failed.
	lease conn.Lease
	// settled means that the other side has closed the value or let go of it.
	settled atomic.Bool
}

// Close is called by the runtime when the other side lets go of a service's handle.
// That is not a request to close the value, for which the service has a method.
func (s *share) Close() error {
	s.settled.Store(true)
	return nil
}

// closeValue closes a result, if its type has a Close method, in place of a caller that never can.
func (s *share) closeValue(peer *conn.Peer) {
	defer func() {
		if value := recover(); value != nil { // As in any handler, a panic must not end the process.
			peer.CallFailed(s.value.Type().Name()+".Close", fault.Panicked(value))
		}
	}()
	if s.service == nil {
		_ = s.closeStream() // Nobody is left to take the error.
	} else if closer := s.service.closer; closer != nil {
		closer.apply(s.value, closer.newArgs(context.Background()))
	}
}

// shares is what one side has shared in one call.
type shares struct {
	list []*share
	// scope is nil until the first value is shared.
	scope  context.Context
	cancel context.CancelFunc
	// outlasting means that the shares do not end when their call returns.
	outlasting bool
	// refusal is the handle by which a caller that did not get its results ends them. It may be zero.
	refusal conn.Lease
}

func (g *shares) add(peer *conn.Peer, s *share, value conn.Shared) (owner, id uint64, err error) {
	if g.scope == nil {
		g.scope, g.cancel = context.WithCancel(context.Background())
	}
	g.list = append(g.list, s)
	owner, id, s.lease, err = peer.Share(g.scope, value)
	return owner, id, err
}

// ender returns the function that ends the shares, and waits briefly for a Read or Write that is under way.
// The function does not refer to the values, so those that the runtime has ended can be collected before it is called.
func (g *shares) ender() func() {
	cancel, ended := g.cancel, make([]<-chan struct{}, 0, len(g.list))
	for _, s := range g.list {
		if s.lease.Done != nil {
			ended = append(ended, s.lease.Done)
		}
	}
	return func() {
		cancel()
		for _, done := range ended {
			<-done
		}
	}
}

// finish is deferred by a caller, whose shares are the arguments.
func (g *shares) finish() {
	if g.scope != nil && !g.outlasting {
		g.ender()()
	}
}

// outlast decides how long the arguments of a call that has returned will last. A result may go
// on using them, as a decompressor does its source, so they last until the last handle in the results has ended.
func (g *shares) outlast(kept bool, results []*ownership) {
	if g.outlasting = kept || len(results) > 0; kept || g.scope == nil {
		return
	}
	left, end := new(atomic.Int64), g.ender()
	left.Store(int64(len(results)))
	for _, result := range results {
		afterwards := func() {
			if left.Add(-1) == 0 {
				end()
			}
		}
		result.afterwards.Store(&afterwards)
	}
}

// watch is deferred by a handler, whose shares are the results. It closes those that the
// caller never gets to close, because the response did not reach it or because its process ended.
func (g *shares) watch(peer *conn.Peer, delivered bool) {
	if g.scope == nil {
		return
	}
	if !delivered {
		g.cancel()
	}
	go func() {
		for _, s := range g.list {
			if s.lease.Done != nil {
				<-s.lease.Done
			}
			if !s.settled.Load() {
				s.closeValue(peer)
			}
		}
		if g.refusal.Release != nil {
			g.refusal.Release()
		}
	}()
}

// ownership is this side's duty to end a handle that it has received.
type ownership struct {
	// afterwards holds a function to run once the handle has ended, or nil.
	afterwards atomic.Pointer[func()]
}

// own returns the function that ends a handle, and has it called if proxy becomes garbage first.
func own[P any](x *exchange, proxy *P, opened *conn.Opened) (release func() error) {
	o := new(ownership)
	x.received = append(x.received, o)
	release = sync.OnceValue(func() error {
		err := opened.Close()
		if afterwards := o.afterwards.Swap(nil); afterwards != nil {
			(*afterwards)()
		}
		return err
	})
	// A cleanup must not block, and nobody is left to take the error.
	runtime.AddCleanup(proxy, func(release func() error) { go func() { _ = release() }() }, release)
	return release
}
