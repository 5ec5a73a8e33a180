package conform

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/goplugin/goplugin/internal/plaintext"
	"github.com/goplugin/goplugin/internal/runtime/handshake"
	"github.com/goplugin/goplugin/internal/runtime/mtls"
	"github.com/goplugin/goplugin/internal/runtime/transport"
	"github.com/goplugin/goplugin/internal/runtime/wire"
)

// hostLimit is the limit on a message that the checker claims as a host.
const hostLimit = 16 << 20

// guest is a process that the checker has launched as a goplugin host would.
type guest struct {
	*instance
	host *stubHost
	// hello is the plugin's answer to the greeting.
	hello *wire.Hello
}

// stubHost is the host's side of the extensions. It has no method but Stopping.
type stubHost struct {
	server  *grpc.Server
	address *wire.Address
	// stopping has the context of the plugin's call to Stopping, which is answered once proceed is
	// closed.
	stopping chan context.Context
	proceed  chan struct{}
	// refusal is why the host last refused the plugin's certificate.
	refusal atomic.Pointer[error]
}

// invite launches a process and connects to it. Its host presents the given identity to calls back.
func (c *checker) invite(ctx context.Context, o offer, identity mtls.Identity) (_ *guest, err error) {
	if c.traits.PrivateSockets {
		if o.socketDir, err = c.newDir(); err != nil {
			return nil, err
		}
	}
	listener, err := transport.Place{Dir: o.socketDir}.Listen()
	if err != nil {
		return nil, err
	}
	if c.traits.HostListens {
		o.hostAddress = listener.Addr().String()
	}
	o.extended, o.env = true, append(o.env, fmt.Sprint(handshake.EnvMaxMessage, "=", hostLimit))
	g := new(guest)
	if g.instance, err = c.launch(ctx, o); err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	g.host = serveStubHost(listener, g.tlsAs(identity))
	if g.conn, err = g.connect(g.tlsAs(c.host)); err != nil {
		g.close()
		return nil, err
	}
	return g, nil
}

// admit is invite and a greeting that offers all that the plugin requires.
func (c *checker) admit(ctx context.Context, o offer, identity mtls.Identity) (*guest, error) {
	g, err := c.invite(ctx, o, identity)
	if err != nil {
		return nil, err
	}
	g.hello = new(wire.Hello)
	if err := c.call(ctx, g, wire.MethodHello, c.greeting(g, c.required()), g.hello); err != nil {
		g.close()
		return nil, err
	}
	return g, nil
}

func (c *checker) required() []string {
	if c.Description == nil {
		return nil
	}
	return c.Description.Requires
}

func (c *checker) greeting(g *guest, services []string) *wire.Hello {
	hello := &wire.Hello{Name: "goplugin check", HandleOwner: rand.Uint64() | 1, Address: g.host.address, MaxMessageSize: hostLimit, ExitWait: int64(c.Timeout)}
	for _, service := range services {
		hello.Services = append(hello.Services, &wire.Service{Name: service})
	}
	return hello
}

func (c *checker) call(ctx context.Context, g *guest, method string, req, reply proto.Message) error {
	ctx, cancel := context.WithTimeout(ctx, c.Timeout)
	defer cancel()
	return g.conn.Invoke(ctx, method, req, reply)
}

// ends reports whether a process ends within a time.
func (g *guest) ends(ctx context.Context, within time.Duration) bool {
	select {
	case <-g.Done():
		return true
	case <-time.After(within):
	case <-ctx.Done():
	}
	return false
}

func (g *guest) close() {
	if g.conn != nil {
		_ = g.conn.Close() // It fails only if it is closed.
	}
	g.Stop()
	g.host.server.Stop()
}

// serveStubHost serves plaintext if config is nil.
func serveStubHost(listener net.Listener, config *tls.Config) *stubHost {
	h := &stubHost{address: wire.AddressOf(listener.Addr()), stopping: make(chan context.Context, 1), proceed: make(chan struct{})}
	if config != nil {
		verify := config.VerifyConnection
		config.ClientAuth = tls.RequestClientCert // A missing certificate then reaches the function below too.
		config.VerifyConnection = func(state tls.ConnectionState) error {
			err := verify(state)
			if err != nil {
				h.refusal.Store(&err)
			}
			return err
		}
	}
	h.server = transport.Config{TLS: config, MaxMessage: hostLimit}.NewServer(false)
	wire.RegisterUnary(h.server, wire.MethodStopping, wire.Unary(wire.MethodStopping, h.holdStopping))
	go func() { _ = h.server.Serve(listener) }() // It returns when it is stopped.
	return h
}

func (h *stubHost) holdStopping(ctx context.Context, _ *emptypb.Empty) (*emptypb.Empty, error) {
	select {
	case h.stopping <- ctx:
	default: // The first call is the one that counts.
	}
	select {
	case <-h.proceed:
	case <-ctx.Done():
	}
	return new(emptypb.Empty), nil
}

// messageOf returns the message of a call's error, which the plugin has chosen, as one line.
func messageOf(err error) string { return plaintext.Line(status.Convert(err).Message()) }

// describe returns the code and the message of a call's error.
func describe(err error) string {
	if st, ok := status.FromError(err); ok && err != nil {
		return fmt.Sprintf("%v: %s", st.Code(), messageOf(err))
	}
	return fmt.Sprint(err)
}
