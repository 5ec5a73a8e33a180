package conn

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/goplugin/goplugin/internal/runtime/fault"
	"github.com/goplugin/goplugin/internal/runtime/wire"
)

// Cancelling a call tells neither side enough. The caller does not learn when the handler returns,
// and the handler's side does not learn which responses were seen. So a caller numbers the calls for
// which that matters, and follows a cancellation with [wire.MethodAbandon].

const (
	// abandonTimeout keeps notices from piling up for a frozen peer.
	abandonTimeout = 30 * time.Second
	// maxAbandoned is how many numbers are remembered. A number matters only until its call, which a
	// notice can overtake by a moment, has arrived.
	maxAbandoned = 1024
)

// lastNumber starts at random, since a plugin that outlives its host meets another.
var lastNumber = func() *atomic.Uint64 {
	number := new(atomic.Uint64)
	number.Store(rand.Uint64() >> 12)
	return number
}()

// mayStillRun reports whether a call's error could be other than its handler's last word. Abandoning
// a call needlessly is harmless.
func mayStillRun(err error) bool {
	switch status.Code(err) {
	case codes.Canceled, codes.DeadlineExceeded, codes.ResourceExhausted, codes.Internal, codes.Unavailable:
		return true
	default:
		_, misfit := errors.AsType[*fault.SchemaError](err)
		return misfit
	}
}

// abandon sends the notice in the background. Unless release is nil, it is called when the handler
// has returned or its process has ended.
func (l *Link) abandon(notice *wire.AbandonedCall, release func()) {
	running := l.Go(func(ctx context.Context) {
		if release != nil {
			defer release()
		} else {
			bounded, cancel := context.WithTimeout(ctx, abandonTimeout)
			defer cancel()
			ctx = bounded
		}
		// A peer that fails to answer has no more to tell.
		_ = l.Control(ctx, wire.MethodAbandon, notice, new(emptypb.Empty))
	})
	if !running && release != nil {
		release()
	}
}

// numberedCalls follows the numbered calls that have come over a link. The zero value is ready.
type numberedCalls struct {
	mu        sync.Mutex
	running   map[uint64]*numberedCall
	abandoned map[uint64]bool
	// order lists the keys of abandoned, oldest first.
	order []uint64
}

type numberedCall struct {
	cancel   context.CancelFunc
	returned chan struct{}
}

// begin reports false for a call that was abandoned before it came. Otherwise call end when its
// handler has returned.
func (n *numberedCalls) begin(number uint64, cancel context.CancelFunc) (end func(), ok bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.abandoned[number] {
		return nil, false
	}
	if n.running == nil {
		n.running = map[uint64]*numberedCall{}
	}
	call := &numberedCall{cancel: cancel, returned: make(chan struct{})}
	n.running[number] = call
	return func() {
		n.mu.Lock()
		defer n.mu.Unlock()
		delete(n.running, number)
		close(call.returned)
	}, true
}

// abandon cancels a call, and returns a channel that is closed when its handler has returned. It
// returns nil if the handler is not running, and then the handler never will.
func (n *numberedCalls) abandon(number uint64) <-chan struct{} {
	n.mu.Lock()
	defer n.mu.Unlock()
	if call := n.running[number]; call != nil {
		call.cancel()
		return call.returned
	}
	if n.abandoned == nil {
		n.abandoned = map[uint64]bool{}
	}
	n.abandoned[number] = true
	n.order = append(n.order, number)
	if len(n.order) > maxAbandoned {
		delete(n.abandoned, n.order[0])
		n.order = n.order[1:]
	}
	return nil
}

// serveAbandon answers the other side's notice.
func (d *Dispatcher) serveAbandon(ctx context.Context, notice *wire.AbandonedCall) (*emptypb.Empty, error) {
	caller := d.params.Caller()
	if notice.GetCall() == 0 {
		d.endpoint.config.Handles.Unseen(caller, notice.GetUnseen())
		return new(emptypb.Empty), nil
	}
	returned := caller.numbered.abandon(notice.GetCall())
	d.endpoint.config.Handles.Lost(caller, notice.GetCall(), notice.GetReceived())
	// Only a host has a limit to keep. A plugin's notice would cost the budget a second call.
	if returned != nil && caller.params.Other.Host {
		select {
		case <-returned:
		case <-ctx.Done():
			return nil, status.FromContextError(ctx.Err()).Err()
		}
	}
	return new(emptypb.Empty), nil
}
