package host

import (
	"context"
	"net"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/goplugin/goplugin/internal/runtime/conn"
	"github.com/goplugin/goplugin/internal/runtime/wire"
)

// serveCallbacks serves the host's services and handles to the session's process. Calling stop closes
// the listener and the lanes, and cancels the handlers.
func (s *Session) serveCallbacks(listener net.Listener) (stop func()) {
	endpoint := s.plugin.endpoint
	dispatcher := endpoint.NewDispatcher(conn.DispatcherParams{Services: s.config.Services, Caller: s.link.Latest})
	server := dispatcher.NewServer(s.link.Params().Transport, false)
	methods := append(dispatcher.ControlMethods(), wire.Unary(wire.MethodStopping, s.hearStopping))
	wire.RegisterUnary(server, wire.MethodStopping, methods...)
	if !endpoint.Config().NoLane {
		wire.RegisterStream(server, wire.MethodLanes, func(stream grpc.ServerStream) error {
			return dispatcher.ServeLanes(context.Background(), stream)
		})
	}
	stopServer := conn.Serve(server, listener)
	return func() {
		stopServer()
		dispatcher.AwaitLanes() // The server has cancelled the lanes' streams, but has not waited for them.
	}
}

// hearStopping answers a plugin that is about to stop, once no call of the host's is on its way there.
func (s *Session) hearStopping(ctx context.Context, _ *emptypb.Empty) (*emptypb.Empty, error) {
	s.link.MarkLeaving()
	select {
	case <-s.link.Drain():
	case <-ctx.Done():
	}
	return new(emptypb.Empty), ctx.Err()
}
