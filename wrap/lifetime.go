package wrap

import (
	"context"
	"reflect"
	"runtime"
	"sync"
	"sync/atomic"

	"github.com/goplugin/goplugin/internal/runtime/conn"
	"github.com/goplugin/goplugin/internal/runtime/fault"
	"github.com/goplugin/goplugin/internal/runtime/handle"
)

// Package handle has the rule: arguments are lent, and results are given. This file only chooses the
// scope of the arguments, and says what closing means for a Go value.

// share is a value that this side has shared.
type share struct {
	value reflect.Value
	// service is nil for a reader or a writer.
	service *service
	// lease is nil if sharing failed.
	lease *handle.Lease
	// closed means that the other side has called the value's Close.
	closed atomic.Bool
	// iterated means that the value is an iterator, and that a loop over it has ended.
	iterated atomic.Bool
}

// closeValue closes a result, if its type has a Close method, in place of a caller that never can.
func (s *share) closeValue(peer *conn.Peer) {
	defer func() {
		if value := recover(); value != nil { // As in any handler, a panic must not end the process.
			callFailed(peer, s.value.Type().Name()+".Close", fault.Panicked(value))
		}
	}()
	switch {
	case s.closed.Swap(true):
	case s.service == nil:
		_ = s.closeStream() // Nobody is left to take the error.
	case s.service.closer != nil:
		s.service.closer.apply(s.value, s.service.closer.newArgs(context.Background()))
	}
}

// shares is what one side has shared in one call.
type shares struct {
	list []*share
	// scope is the handler's context for results. Arguments get a scope when the first is shared.
	scope  context.Context
	cancel context.CancelFunc
	// kept means that the handles are wanted for their own sake, and not only for a call or its results.
	kept bool
	// outlasting means that the arguments do not end when their call returns.
	outlasting bool
}

func (g *shares) add(peer *conn.Peer, s *share, value handle.Value) (owner, id uint64, err error) {
	if g.scope == nil {
		g.scope, g.cancel = context.WithCancel(context.Background())
	}
	g.list = append(g.list, s)
	value.Orphaned = func() { s.closeValue(peer) }
	value.Incidental = !g.kept
	value.Spent = s.iterated.Load
	s.lease, err = handle.Share(g.scope, peer, value)
	if err != nil {
		return 0, 0, err
	}
	owner, id = s.lease.Ref()
	return owner, id, nil
}

// ender returns the function that ends the handles, and waits briefly for a Read or a Write that is
// under way. The function does not refer to the values, so those that have already ended can be collected.
func (g *shares) ender() func() {
	var ended []<-chan struct{}
	for _, s := range g.list {
		if s.lease != nil {
			ended = append(ended, s.lease.Done())
		}
	}
	cancel := g.cancel
	return func() {
		cancel()
		for _, done := range ended {
			<-done
		}
	}
}

// finish is deferred by a caller, whose shares are the arguments.
func (g *shares) finish() {
	if g.cancel != nil && !g.outlasting {
		g.ender()()
	}
}

// outlast decides how long the arguments of a call that has returned will last. A result may go on
// using them, as a decompressor does its source, so they last until the last of the results has ended.
func (g *shares) outlast(kept bool, results []*ownership) {
	g.outlasting = kept || len(results) > 0
	if kept || len(g.list) == 0 {
		return
	}
	left, end := new(atomic.Int64), g.ender()
	left.Store(int64(len(results)))
	afterwards := func() {
		if left.Add(-1) == 0 {
			end()
		}
	}
	for _, result := range results {
		result.afterwards.Store(&afterwards)
	}
}

// discard closes the results of a handler that cannot send them.
func (g *shares) discard(peer *conn.Peer) {
	for _, s := range g.list {
		if s.lease != nil {
			s.lease.Release()
		}
		s.closeValue(peer)
	}
}

// ownership is this side's duty to end a handle that it has received.
type ownership struct {
	// afterwards holds a function to run once the handle has ended, or nil.
	afterwards atomic.Pointer[func()]
}

// own returns the function that ends a handle. As for an [os.File], that function is also called if
// proxy becomes garbage. Only a proxy that its user can close keeps the plugin in use, so that nothing
// waits for the collector.
func own[P any](x *exchange, proxy *P, opened *handle.Opened, closable bool) (release func() error) {
	if closable {
		opened.Hold(context.Background())
	}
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
