package wrap

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"google.golang.org/grpc/metadata"

	"github.com/goplugin/goplugin/gopluginpb"
	"github.com/goplugin/goplugin/internal/runtime/conn"
	"github.com/goplugin/goplugin/internal/runtime/fault"
)

// A response can be lost after its handler has returned: the caller gives up just then, or the message is too
// large. Neither side would then end the handles in it. So a caller that expects handles shares a writer, the
// receipt, and names it in the call's metadata. Before it responds, the handler writes there a handle of its own,
// the refusal, whose closing ends all the results. If the write fails, the caller has already given up.
// A peer in another language may ignore the receipt.

const (
	receiptKey = "goplugin-receipt"
	// handleFormat is a handle's owner and id, as text.
	handleFormat = "%d %d"
)

func parseHandle(text string) (conn.Handle, bool) {
	handle := new(gopluginpb.WriterHandle)
	_, err := fmt.Sscanf(text, handleFormat, &handle.Owner, &handle.Id)
	return handle, err == nil
}

// receipt is the caller's side. Its methods do nothing on a nil receipt.
type receipt struct {
	peer     *conn.Peer
	lease    conn.Lease
	refusal  atomic.Pointer[string]
	accepted bool
}

// askForReceipt returns no receipt if the other side cannot use handles.
func askForReceipt(ctx context.Context, peer *conn.Peer) (context.Context, *receipt) {
	if peer == nil {
		return ctx, nil
	}
	r := &receipt{peer: peer}
	owner, id, lease, err := peer.ShareInTransit(conn.Shared{Writer: r})
	if err != nil {
		return ctx, nil
	}
	r.lease = lease
	return metadata.AppendToOutgoingContext(ctx, receiptKey, fmt.Sprintf(handleFormat, owner, id)), r
}

func (r *receipt) Write(p []byte) (int, error) {
	r.refusal.Store(new(string(p)))
	return len(p), nil
}

// accept records that the results have arrived.
func (r *receipt) accept() {
	if r != nil {
		r.accepted = true
	}
}

// close ends the receipt, and refuses the results unless they were accepted.
func (r *receipt) close() {
	if r == nil {
		return
	}
	r.lease.Release()
	text := r.refusal.Load()
	if r.accepted || text == nil {
		return
	}
	if handle, ok := parseHandle(*text); ok {
		if opened, err := r.peer.Open(context.Background(), handle); err == nil {
			go func() { _ = opened.Close() }() // A caller that has given up must not wait for a slow peer.
		}
	}
}

// signReceipt is the handler's side. It fails if the caller has given up.
func (g *shares) signReceipt(ctx context.Context, peer *conn.Peer) error {
	if g.scope == nil {
		return nil
	}
	values := metadata.ValueFromIncomingContext(ctx, receiptKey)
	if len(values) == 0 {
		return ctx.Err()
	}
	handle, ok := parseHandle(values[len(values)-1])
	opened, err := peer.Open(ctx, handle)
	if !ok || err != nil { // The receipt is another call's, whose metadata the caller has passed on.
		return ctx.Err()
	}
	owner, id, lease, err := peer.ShareInTransit(conn.Shared{Writer: refusal(g.cancel)})
	if err != nil {
		return err
	}
	g.refusal = lease
	if _, err := fmt.Fprintf(opened.Writer(ctx), handleFormat, owner, id); errors.Is(err, fault.ErrInvalidHandle) {
		return err
	}
	return ctx.Err()
}

// refusal is a handle that is good only for closing.
type refusal func()

func (refusal) Write([]byte) (int, error) { return 0, errors.ErrUnsupported }

func (r refusal) Close() error {
	r()
	return nil
}
