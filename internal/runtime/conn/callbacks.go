package conn

import (
	"context"
	"net"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/goplugin/goplugin/internal/runtime/transport"
	"github.com/goplugin/goplugin/internal/runtime/wait"
	"github.com/goplugin/goplugin/internal/runtime/wire"
)

// ServeCallbacks serves a host's services and handles to the link's plugin. Calling stop closes the listener and the lanes, and cancels the handlers.
func (l *Link) ServeCallbacks(listener net.Listener, services *Services) (stop func()) {
	d := l.endpoint.NewDispatcher(DispatcherParams{Services: services, Caller: l.Latest})
	server := d.NewServer(l.params.Transport, false)
	wire.RegisterUnary(server, wire.MethodStopping, append(d.HandleMethods(), wire.Unary(wire.MethodStopping, l.hearStopping))...)
	if l.endpoint.ServesLanes() {
		wire.RegisterStream(server, wire.MethodLanes, func(stream grpc.ServerStream) error { return d.ServeLanes(context.Background(), stream) })
	}
	stopServer := serve(server, listener)
	return func() {
		stopServer()
		<-d.lanes.Drain() // The server has cancelled the lanes' streams, but does not wait for their handlers.
	}
}

// hearStopping answers a plugin that is about to stop, once the plugin can be sure that no call of the host's is on its way.
func (l *Link) hearStopping(ctx context.Context, _ *emptypb.Empty) (*emptypb.Empty, error) {
	l.markLeaving()
	select {
	case <-l.Drain():
	case <-ctx.Done():
	}
	return new(emptypb.Empty), ctx.Err()
}

func serve(server *grpc.Server, listener net.Listener) (stop func()) {
	served := wait.Go(func() {
		_ = server.Serve(transport.ForCallbacks(listener)) // It closes the listener, and the other side's calls report any failure.
	})
	return func() {
		server.Stop()
		<-served
	}
}
