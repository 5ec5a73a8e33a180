// Package bridge is how the module's other packages reach what package goplugin does not export:
// the settings behind its options, and the connection behind its peers and clients.
package bridge

import (
	"context"

	"github.com/goplugin/goplugin/internal/runtime/conn"
)

// Peer is implemented by the types that embed a [Connection], and by no other.
type Peer interface{ peer() *conn.Peer }

// Connection leads from one of package goplugin's types to the other side.
type Connection struct{ to *conn.Peer }

// Connect returns a connection to a peer.
func Connect(to *conn.Peer) Connection { return Connection{to} }

func (c Connection) peer() *conn.Peer { return c.to }

// PeerOf returns the peer behind a goplugin.Peer or a *goplugin.Client.
// It returns nil for a client that has an ordinary gRPC connection.
func PeerOf(p Peer) *conn.Peer { return p.peer() }

// InProcess asks a launch to run its plugin on a goroutine. O is goplugin.ServeOption.
type InProcess[O any] struct {
	Options []O
	// Started receives the function that crashes each plugin started for the request.
	Started func(crash func())
}

type inProcessKey struct{}

// WithInProcess returns a context whose launch runs in process. A nil request undoes that.
func WithInProcess[O any](ctx context.Context, request *InProcess[O]) context.Context {
	return context.WithValue(ctx, inProcessKey{}, request)
}

// InProcessOf returns the context's request, or nil.
func InProcessOf[O any](ctx context.Context) *InProcess[O] {
	request, _ := ctx.Value(inProcessKey{}).(*InProcess[O])
	return request
}
