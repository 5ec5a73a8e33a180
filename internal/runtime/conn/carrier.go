package conn

import (
	"context"
	"errors"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"

	"github.com/goplugin/goplugin/internal/runtime/fault"
	"github.com/goplugin/goplugin/internal/runtime/lane"
	"github.com/goplugin/goplugin/internal/runtime/wire"
)

// carrier takes calls to one process. Whichever carrier takes a call, both sides must see what gRPC would show them.
type carrier interface {
	grpc.ClientConnInterface
	// close fails the calls that are left.
	close()
}

type grpcCarrier struct{ *grpc.ClientConn }

func (c grpcCarrier) close() { _ = c.Close() } // It fails only if the connection is closed already.

// laneCarrier sends unary calls down a lane, and leaves to the carrier below it whatever the lanes decline.
type laneCarrier struct {
	lanes *lane.Pool
	carrier
	// handles means that the other side's lanes also take the calls about readers, writers and closing.
	handles bool
	toHost  bool
}

func (c laneCarrier) Invoke(ctx context.Context, method string, req, reply any, opts ...grpc.CallOption) error {
	if !wire.IsInternal(method) || c.handles && wire.IsAboutHandle(method) {
		// A plugin has no other process to send an unsent call to, but gRPC may be able to connect again.
		if err := c.lanes.Invoke(ctx, method, req, reply, opts); !errors.Is(err, lane.ErrDeclined) && (!c.toHost || !errors.Is(err, lane.ErrUnsent)) {
			return err
		}
	}
	return c.carrier.Invoke(ctx, method, req, reply, opts...)
}

func (c laneCarrier) close() {
	c.lanes.Close()
	c.carrier.close()
}

// noCarrier stands in until the other side's address is known. Under a foreign host that is never.
type noCarrier struct{ other fault.Side }

func (c noCarrier) err() error {
	if c.other.Host {
		return fault.Unsupported("this plugin's host takes no calls: it is not built with goplugin, or the context is not from a call or a hook")
	}
	return fault.New(codes.Unavailable, "%s has not finished its handshake", c.other)
}

func (c noCarrier) Invoke(context.Context, string, any, any, ...grpc.CallOption) error {
	return c.err()
}

func (c noCarrier) NewStream(context.Context, *grpc.StreamDesc, string, ...grpc.CallOption) (grpc.ClientStream, error) {
	return nil, c.err()
}

func (noCarrier) close() {}
