package conn

import (
	"context"
	"errors"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"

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

// laneCarrier offers to the lanes each call that the other side's dispatcher serves. Other methods,
// such as those of health checks, are known only to its gRPC server.
type laneCarrier struct {
	lanes *lane.Pool
	carrier
	// methods has the paths in the other side's greeting.
	methods map[string]bool
	toHost  bool
}

func (c laneCarrier) choose(ctx context.Context, method string) grpc.ClientConnInterface {
	if c.methods[method] || wire.IsAboutHandle(method) {
		return c.lanes
	}
	md, _ := metadata.FromOutgoingContext(ctx)
	if md[wire.HandleKey] != nil {
		return c.lanes
	}
	return c.carrier
}

// isWorthResending reports whether gRPC should have a call that a lane could not send. A plugin has no
// other process to send the call to, but gRPC may be able to connect again.
func (c laneCarrier) isWorthResending(err error) bool {
	return c.toHost && errors.Is(err, lane.ErrUnsent)
}

func (c laneCarrier) Invoke(ctx context.Context, method string, req, reply any, opts ...grpc.CallOption) error {
	err := c.choose(ctx, method).Invoke(ctx, method, req, reply, opts...)
	if c.isWorthResending(err) {
		return c.carrier.Invoke(ctx, method, req, reply, opts...)
	}
	return err
}

func (c laneCarrier) NewStream(
	ctx context.Context, desc *grpc.StreamDesc, method string, opts ...grpc.CallOption,
) (grpc.ClientStream, error) {
	return c.choose(ctx, method).NewStream(ctx, desc, method, opts...)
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
