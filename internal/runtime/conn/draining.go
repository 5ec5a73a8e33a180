package conn

import (
	"context"
	"sync"

	"github.com/goplugin/goplugin/internal/runtime/fault"
	"github.com/goplugin/goplugin/internal/runtime/wait"
)

// Notice tells a plugin's handlers that they should finish. The zero value is ready.
type Notice struct {
	mu    sync.Mutex
	given chan struct{}
}

// Notice returns the endpoint's notice, which only a plugin gives.
func (e *Endpoint) Notice() *Notice { return &e.notice }

// channel needs the lock.
func (n *Notice) channel() chan struct{} {
	if n.given == nil {
		n.given = make(chan struct{})
	}
	return n.given
}

// Give may be called again.
func (n *Notice) Give() {
	n.mu.Lock()
	defer n.mu.Unlock()
	if given := n.channel(); !wait.Closed(given) {
		close(given)
	}
}

// Revoke spares later calls the notice, in a process that has outlived the host that gave it.
func (n *Notice) Revoke() {
	n.mu.Lock()
	defer n.mu.Unlock()
	if wait.Closed(n.channel()) {
		n.given = nil
	}
}

func (n *Notice) done() <-chan struct{} {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.channel()
}

// Draining returns the channel of the plugin that ctx comes from. It is nil outside a plugin.
func Draining(ctx context.Context) <-chan struct{} {
	call, _ := ctx.Value(inboundKey{}).(*inbound)
	if call == nil || !call.link.params.Other.Host {
		return nil
	}
	call.heedsNotice.Store(true)
	return call.link.endpoint.notice.done()
}

// streamResult returns the result of a handler that streams its responses. One that has watched for
// the notice may have stopped short, so its caller must not take the stream for whole.
func streamResult(ctx context.Context, err error) error {
	call, _ := ctx.Value(inboundKey{}).(*inbound)
	if err == nil && call.heedsNotice.Load() && wait.Closed(call.link.endpoint.notice.done()) {
		return fault.ErrDrained
	}
	return err
}
