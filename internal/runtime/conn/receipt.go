package conn

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"

	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"

	"github.com/goplugin/goplugin/gopluginpb"
	"github.com/goplugin/goplugin/internal/runtime/fault"
	"github.com/goplugin/goplugin/internal/runtime/wire"
)

// A response can be lost after its handler has returned: the caller gives up just then, or the message is too
// large. Neither side would then end the handles in it. So a caller that expects handles shares a writer, the
// receipt, and names it in the call's metadata. Before it responds, the handler lists there the handles that the
// caller should close if no response arrives. If that write fails, the caller has already given up.

const (
	// handleFormat is a handle's owner and id, as text.
	handleFormat = "%d %d"
	// maxReceipt bounds what the other side can make this one keep for each of its own calls.
	maxReceipt = 256 << 10
)

func parseHandle(text string) (Handle, bool) {
	handle := new(gopluginpb.WriterHandle)
	_, err := fmt.Sscanf(text, handleFormat, &handle.Owner, &handle.Id)
	return handle, err == nil
}

// Receipt is the caller's side. Its methods do nothing on a nil receipt.
type Receipt struct {
	peer     *Peer
	lease    Lease
	accepted bool

	mu   sync.Mutex
	list strings.Builder
}

// AskForReceipt returns no receipt if the peer is nil, or if the other side cannot use handles.
func (p *Peer) AskForReceipt(ctx context.Context) (context.Context, *Receipt) {
	if p == nil {
		return ctx, nil
	}
	r := &Receipt{peer: p}
	owner, id, lease, err := p.shareInTransit(Shared{Writer: r})
	if err != nil {
		return ctx, nil
	}
	r.lease = lease
	return metadata.AppendToOutgoingContext(ctx, wire.ReceiptKey, fmt.Sprintf(handleFormat, owner, id)), r
}

// needsReceipt reports whether a call should have a receipt and has none yet.
func (p *Peer) needsReceipt(ctx context.Context, reply any) bool {
	message, ok := reply.(proto.Message)
	if !ok || !p.route.Latest().Hello().GetSignsReceipts() || !mayHoldHandles(message.ProtoReflect().Descriptor()) {
		return false
	}
	md, _ := metadata.FromOutgoingContext(ctx)
	return len(md[wire.ReceiptKey]) == 0
}

// shareInTransit is [Peer.Share] for a handle that travels outside a call's request, where the call
// cannot find it. Until its lease is released, the handle survives the end of a process that never used it.
func (p *Peer) shareInTransit(value Shared) (owner, id uint64, _ Lease, _ error) {
	owner, id, lease, err := p.Share(context.Background(), value)
	if err == nil {
		p.endpoint.handles.Hold(id)
	}
	return owner, id, lease, err
}

// Write takes the handler's list. It drops what is beyond the bound, since the call itself can still succeed.
func (r *Receipt) Write(p []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.list.Write(p[:min(len(p), maxReceipt-r.list.Len())])
	return len(p), nil
}

// Accept records that the response has arrived.
func (r *Receipt) Accept() {
	if r != nil {
		r.accepted = true
	}
}

// Settle ends the receipt, and closes the handles on it unless the response was accepted.
func (r *Receipt) Settle() {
	if r == nil {
		return
	}
	r.lease.Release()
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.accepted && r.list.Len() > 0 {
		go r.peer.closeListed(r.list.String()) // A caller that has given up must not wait for a slow peer.
	}
}

func (p *Peer) closeListed(list string) {
	for line := range strings.Lines(list) {
		handle, ok := parseHandle(line)
		if !ok || !strings.HasSuffix(line, "\n") { // A line that was cut short would name another handle.
			return
		}
		if opened, err := p.Open(context.Background(), handle); err != nil || errors.Is(opened.Close(), context.DeadlineExceeded) {
			return
		}
	}
}

// SignReceipt has the caller of a handler run refuse if the response is lost. It fails if the caller has given up.
// The lease, which is zero if there is no receipt, must be released once there is nothing left to refuse.
func (p *Peer) SignReceipt(ctx context.Context, refuse func()) (Lease, error) {
	values := metadata.ValueFromIncomingContext(ctx, wire.ReceiptKey)
	if len(values) == 0 {
		return Lease{}, ctx.Err()
	}
	handle, ok := parseHandle(values[len(values)-1])
	opened, err := p.Open(ctx, handle)
	if !ok || err != nil { // The receipt is another call's, whose metadata the caller has passed on.
		return Lease{}, ctx.Err()
	}
	owner, id, lease, err := p.shareInTransit(Shared{Writer: refusal(refuse)})
	if err != nil {
		return Lease{}, err
	}
	// The other side can report the deadline before this side's own timer has fired.
	_, err = fmt.Fprintf(opened.Writer(ctx), handleFormat+"\n", owner, id)
	if errors.Is(err, fault.ErrInvalidHandle) || errors.Is(err, context.DeadlineExceeded) || errors.Is(err, context.Canceled) {
		return lease, err
	}
	return lease, ctx.Err()
}

// refusal is a handle that is good only for closing.
type refusal func()

func (refusal) Write([]byte) (int, error) { return 0, errors.ErrUnsupported }

func (r refusal) Close() error {
	r()
	return nil
}
