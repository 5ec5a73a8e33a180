package wrap

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/goplugin/goplugin/internal/runtime/conn"
	"github.com/goplugin/goplugin/internal/runtime/handle"
	"github.com/goplugin/goplugin/internal/wrap/convert"
)

// An origin is what the results of a call may go on using: the call's arguments, as a decompressor
// does its source, and the call's context. It lasts until the call and all of those results, and
// all that came from them in turn, have finished. A nil origin has nothing.
type origin struct {
	parent *origin
	users  atomic.Int64
	once   sync.Once

	// The call sets these before it leaves.

	endArguments func()
	// isKept means that the method has stored what it was given.
	isKept bool
	// ctx is the caller's, and is nil unless the other side has kept its own. Closing remote
	// cancels that.
	ctx     context.Context
	remote  *handle.Opened
	unwatch func() bool
}

// newOrigin returns an origin whose one user is the call.
func newOrigin(parent *origin, endArguments func()) *origin {
	parent.join()
	o := &origin{parent: parent, endArguments: endArguments}
	o.join()
	return o
}

func (o *origin) join() {
	if o != nil {
		o.users.Add(1)
	}
}

func (o *origin) leave() {
	if o != nil && o.users.Add(-1) == 0 {
		o.once.Do(o.end)
	}
}

func (o *origin) end() {
	defer o.parent.leave()
	if o.isKept {
		return
	}
	o.endArguments()
	if o.ctx != nil && o.unwatch() {
		go release(o.remote)
	}
}

// follow has the end of ctx cancel the context that the other side has kept.
func (o *origin) follow(ctx context.Context, from *conn.Peer, ref convert.Handle) {
	remote, err := handle.Open(context.Background(), from, ref)
	if err != nil {
		return // The process has ended, and the context with it.
	}
	o.ctx, o.remote = ctx, remote
	o.unwatch = context.AfterFunc(ctx, func() { _ = remote.Close() }) // It fails only if the process has ended.
}

// settle comes before each call to a result. Cancelling a context and then closing a writer is how
// an upload is abandoned, so the cancellation must arrive first.
func (o *origin) settle() {
	for ; o != nil; o = o.parent {
		if o.ctx != nil && o.ctx.Err() != nil {
			_ = o.remote.Close() // It fails only if the process has ended, and then so does the call.
		}
	}
}

// deadlineLag is the most by which a handler's deadline is taken to trail its caller's.
const deadlineLag = 50 * time.Millisecond

// keptContext is a method's context that need not end when its call returns.
type keptContext struct {
	context.Context
	cancel context.CancelFunc
	// detach stops following the handler's context.
	detach func() bool
}

func keepContext(handler context.Context) *keptContext {
	k := new(keptContext)
	if deadline, ok := handler.Deadline(); ok {
		k.Context, k.cancel = context.WithDeadline(context.WithoutCancel(handler), deadline)
	} else {
		k.Context, k.cancel = context.WithCancel(context.WithoutCancel(handler))
	}
	k.detach = context.AfterFunc(handler, k.end)
	return k
}

// end follows the end of the caller's context. If that was its deadline, Err must say so here too.
func (k *keptContext) end() {
	if deadline, ok := k.Deadline(); ok && time.Until(deadline) < deadlineLag {
		<-k.Done()
	}
	k.cancel()
}

// Close is how the caller ends the context.
func (k *keptContext) Close() error {
	k.end()
	return nil
}

// shareContext lets the context outlast the call if anything may have kept it. It returns a handle
// only if the caller's own context can end.
func (in *incoming) shareContext(succeeded bool) (convert.Handle, error) {
	if in.kept == nil {
		return convert.Handle{}, nil
	}
	in.kept.detach()
	if len(in.leases) == 0 && (!in.method.keeps || !succeeded) {
		in.kept.cancel()
		return convert.Handle{}, nil
	}
	if !in.Cancellable || in.peer == nil {
		return convert.Handle{}, nil
	}
	_, ref, err := in.lease(handle.Value{}, conn.Service{Desc: goValue, Impl: in.kept})
	return ref, err
}
