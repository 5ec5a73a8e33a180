package handle

import (
	"context"
	"errors"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"

	"github.com/goplugin/goplugin/internal/runtime/codec"
	"github.com/goplugin/goplugin/internal/runtime/conn"
	"github.com/goplugin/goplugin/internal/runtime/fault"
	"github.com/goplugin/goplugin/internal/runtime/wire"
)

// closeTimeout keeps a frozen peer from hanging the Close of a handle.
const closeTimeout = 30 * time.Second

// Opened is a handle that the other side shared.
type Opened struct {
	link *conn.Link
	id   uint64
	peer *conn.Peer
	// unhold ends the handle's use of the plugin.
	unhold func()
	close  func() error
}

// Open finds the process that shared a handle. After a reload, that need not be the latest process.
// The Close of the result has the values of ctx, but not its end.
func Open(ctx context.Context, from *conn.Peer, ref Ref) (*Opened, error) {
	switch {
	case ref.GetOwner() == 0:
		return nil, fault.New(codes.InvalidArgument, "%w: the field is not set", fault.ErrInvalidHandle)
	case Owns(from, ref):
		return nil, fault.New(codes.InvalidArgument,
			"%w: this side shared it, so use the original", fault.ErrInvalidHandle)
	}
	latest := from.Latest()
	member, link := from.Find(func(l *conn.Link) bool { return IsFrom(l, ref) })
	switch {
	case link == nil && latest.Hello() == nil:
		return nil, errForeign(latest)
	case link == nil:
		return nil, fault.New(codes.FailedPrecondition, "%w: it is not from a running process of the %s; "+
			"a handle ends with the process that shared it, and cannot be passed on",
			fault.ErrInvalidHandle, latest.Other())
	}
	o := &Opened{link: link, id: ref.GetId(), peer: member.ToHandle(link, ref.GetId()), unhold: func() {}}
	o.close = sync.OnceValue(func() error {
		defer o.unhold()
		// A deferred Close often comes after ctx has ended, and must still release the handle.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), closeTimeout)
		defer cancel()
		_, err := o.call(ctx, wire.MethodClose, &wire.HandleRequest{}, nil)
		return err
	})
	return o, nil
}

// IsFrom reports whether a link's process shared a handle.
func IsFrom(link *conn.Link, ref Ref) bool { return link.Hello().GetHandleOwner() == ref.GetOwner() }

// Hold keeps the plugin in use until the handle is closed or ctx ends. Call it at once, and only for
// a handle that its user has a way to close.
func (o *Opened) Hold(ctx context.Context) {
	release := o.link.Hold()
	stop := context.AfterFunc(ctx, release)
	o.unhold = func() {
		stop()
		release()
	}
}

// Service returns the peer that calls a shared service.
func (o *Opened) Service() *conn.Peer { return o.peer }

// Close ends the handle on the side that shared it, which closes the value.
func (o *Opened) Close() error { return o.close() }

// Unhold undoes [Opened.Hold], and leaves the handle valid.
func (o *Opened) Unhold() { o.unhold() }

// Release ends the handle, and asks the side that shared it to leave the value open.
func (o *Opened) Release() {
	defer o.unhold()
	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	ctx = metadata.AppendToOutgoingContext(ctx, wire.ReleaseKey, "1")
	_, _ = o.call(ctx, wire.MethodClose, &wire.HandleRequest{}, nil) // A handle also ends with its process.
}

// Discard closes the other side's handles in a response that will not reach the application after
// all. It does so in the background, since a caller that has given up must not wait for a slow peer.
func Discard(from *conn.Peer, response any) {
	var opened []*Opened
	for _, ref := range refsIn(response) {
		if o, err := Open(context.Background(), from, ref); err == nil {
			opened = append(opened, o)
		}
	}
	if len(opened) == 0 {
		return
	}
	opened[0].link.Go(func(context.Context) {
		for _, o := range opened {
			if errors.Is(o.Close(), context.DeadlineExceeded) {
				return
			}
		}
	})
}

// call returns the response even if the operation failed, since the operation may have moved bytes.
// The response's data may be in into.
func (o *Opened) call(
	ctx context.Context, method string, req *wire.HandleRequest, into []byte,
) (*wire.HandleResponse, error) {
	req.Id = o.id
	resp := &codec.Chunk{Into: into}
	if err := o.peer.InvokeOwn(ctx, method, req, resp); err != nil {
		return nil, err
	}
	return &resp.HandleResponse, o.link.Decode(wire.UnmarshalStatus(resp.GetStatus()), method)
}
