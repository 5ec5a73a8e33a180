package transport_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"io"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/stats"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/goplugin/goplugin/internal/runtime/mtls"
	"github.com/goplugin/goplugin/internal/runtime/transport"
	"github.com/goplugin/goplugin/internal/runtime/wire"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func wantError(t *testing.T, what string, err error, words string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), words) {
		t.Errorf("%s: got the error %v, want an error with %q", what, err, words)
	}
}

func listen(t *testing.T, place transport.Place) net.Listener {
	t.Helper()
	listener, err := place.Listen()
	must(t, err)
	t.Cleanup(func() { _ = listener.Close() }) // The test may have closed it.
	return listener
}

const maxMessage = 8 << 20

var plaintext = transport.Config{MaxMessage: maxMessage}

// secured returns the configurations of two peers that trust each other.
func secured(t *testing.T) (client, server transport.Config) {
	t.Helper()
	a, err := mtls.NewIdentity()
	must(t, err)
	b, err := mtls.NewIdentity()
	must(t, err)
	client, server = plaintext, plaintext
	client.TLS = a.Config(func() []byte { return b.Certificate })
	server.TLS = b.Config(func() []byte { return a.Certificate })
	return client, server
}

func eachSecurity(t *testing.T, test func(t *testing.T, client, server transport.Config)) {
	t.Run("plaintext", func(t *testing.T) { test(t, plaintext, plaintext) })
	t.Run("TLS", func(t *testing.T) {
		client, server := secured(t)
		test(t, client, server)
	})
}

const (
	methodEcho        = "/test.Test/Echo"
	methodUnavailable = "/test.Test/Unavailable"
	// methodHang answers once, and then waits for the call to end.
	methodHang = "/test.Test/Hang"
)

func handle(_ any, stream grpc.ServerStream) error {
	method, _ := grpc.MethodFromServerStream(stream)
	if method == methodUnavailable {
		return status.Error(codes.Unavailable, "the database is down")
	}
	message := new(wrapperspb.BytesValue)
	if err := stream.RecvMsg(message); err != nil {
		return err
	}
	err := stream.SendMsg(message)
	if method == methodHang {
		<-stream.Context().Done()
	}
	return err
}

// connection is a client and its server.
type connection struct {
	*grpc.ClientConn
	server *grpc.Server
	lost   atomic.Bool
}

func connect(t *testing.T, client, server transport.Config) *connection {
	t.Helper()
	listener := listen(t, transport.Place{})
	c := &connection{server: server.NewServer(true, grpc.UnknownServiceHandler(handle))}
	go func() { _ = c.server.Serve(listener) }()
	t.Cleanup(c.server.Stop)
	var err error
	c.ClientConn, err = client.NewClient("tcp", listener.Addr().String(), func() { c.lost.Store(true) })
	must(t, err)
	t.Cleanup(func() { _ = c.Close() }) // The test may have closed it.
	return c
}

func (c *connection) call(t *testing.T, method string, data []byte) ([]byte, error) {
	reply := new(wrapperspb.BytesValue)
	err := c.Invoke(t.Context(), method, wrapperspb.Bytes(data), reply)
	return reply.GetValue(), err
}

func randomBytes(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.Read(data) // It never fails.
	return data
}

// sizes lie on both sides of a TLS record, of a batch of records, and of gRPC's default limit.
var sizes = []int{1, 16 << 10, 16<<10 + 1, 128 << 10, 128<<10 + 1, 5 << 20}

func TestMessagesArriveIntact(t *testing.T) {
	eachSecurity(t, func(t *testing.T, client, server transport.Config) {
		c := connect(t, client, server)
		for _, size := range sizes {
			sent := randomBytes(size)
			got, err := c.call(t, methodEcho, sent)
			must(t, err)
			if !bytes.Equal(got, sent) {
				t.Errorf("the echo of %d bytes has %d bytes, and differs", size, len(got))
			}
		}
	})
}

func TestEitherSideLimitsMessages(t *testing.T) {
	small := transport.Config{MaxMessage: 1000}
	for side, c := range map[string]*connection{"client": connect(t, small, plaintext), "server": connect(t, plaintext, small)} {
		_, err := c.call(t, methodEcho, make([]byte, 1001))
		equal(t, "the code of a call above the limit of the "+side, status.Code(err), codes.ResourceExhausted)
		_, err = c.call(t, methodEcho, make([]byte, 900))
		must(t, err)
	}
}

func TestLossIsReportedBeforeTheCallFails(t *testing.T) {
	wantLost := func(t *testing.T, c *connection, err error) {
		t.Helper()
		equal(t, "the loss was reported", c.lost.Load(), true)
		equal(t, "the call's code", status.Code(err), codes.Unavailable)
	}
	t.Run("the server hangs up", func(t *testing.T) {
		eachSecurity(t, func(t *testing.T, client, server transport.Config) {
			c := connect(t, client, server)
			stream, err := c.NewStream(t.Context(), &grpc.StreamDesc{ServerStreams: true}, methodHang)
			must(t, err)
			must(t, stream.SendMsg(new(wrapperspb.BytesValue)))
			must(t, stream.RecvMsg(new(wrapperspb.BytesValue)))
			c.server.Stop()
			wantLost(t, c, stream.RecvMsg(new(wrapperspb.BytesValue)))
		})
	})
	t.Run("the server has stopped", func(t *testing.T) {
		c := connect(t, plaintext, plaintext)
		c.server.Stop()
		_, err := c.call(t, methodEcho, nil)
		wantLost(t, c, err)
	})
	t.Run("the server is a stranger", func(t *testing.T) {
		client, _ := secured(t)
		_, stranger := secured(t)
		c := connect(t, client, stranger)
		_, err := c.call(t, methodEcho, nil)
		wantLost(t, c, err)
	})
}

func TestHandlersUnavailableIsNoLoss(t *testing.T) {
	eachSecurity(t, func(t *testing.T, client, server transport.Config) {
		c := connect(t, client, server)
		_, err := c.call(t, methodUnavailable, nil)
		wantError(t, "the call", err, "the database is down")
		equal(t, "a loss was reported", c.lost.Load(), false)
	})
}

// callRecorder is a stats handler that lists the methods of the calls that begin.
type callRecorder struct {
	mu      sync.Mutex
	methods []string
}

type methodKey struct{}

func (*callRecorder) TagConn(ctx context.Context, _ *stats.ConnTagInfo) context.Context { return ctx }
func (*callRecorder) HandleConn(context.Context, stats.ConnStats)                       {}

func (*callRecorder) TagRPC(ctx context.Context, info *stats.RPCTagInfo) context.Context {
	return context.WithValue(ctx, methodKey{}, info.FullMethodName)
}

func (r *callRecorder) HandleRPC(ctx context.Context, event stats.RPCStats) {
	if _, ok := event.(*stats.Begin); ok {
		r.mu.Lock()
		defer r.mu.Unlock()
		method, _ := ctx.Value(methodKey{}).(string)
		r.methods = append(r.methods, method)
	}
}

func (r *callRecorder) String() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return strings.Join(r.methods, ",")
}

func TestStatsHandlersSeeOnlyTheApplicationsCalls(t *testing.T) {
	var sent, served callRecorder
	config := transport.Config{MaxMessage: maxMessage, ClientStats: []stats.Handler{&sent}, ServerStats: []stats.Handler{&served}}
	c := connect(t, config, config)
	for _, method := range []string{wire.MethodHello, methodEcho, wire.MethodHealth} {
		_, err := c.call(t, method, nil)
		must(t, err)
	}
	equal(t, "the calls that the client's handler saw", sent.String(), methodEcho)
	equal(t, "the calls that the server's handler saw", served.String(), methodEcho)
}

// countedConn counts writes, each of which would be a system call on a socket.
type countedConn struct {
	net.Conn
	writes int
}

func (c *countedConn) Write(p []byte) (int, error) {
	c.writes++
	return c.Conn.Write(p)
}

func TestSecuredConnectionBatchesItsRecords(t *testing.T) {
	client, server := secured(t)
	clientEnd, serverEnd := net.Pipe()
	raw, received := &countedConn{Conn: clientEnd}, make(chan []byte)
	go func() {
		data, _ := io.ReadAll(server.SecureServer(serverEnd)) // A failure shows as missing data.
		received <- data
	}()
	conn := client.SecureClient(raw)
	var sent []byte
	write := func(size int) {
		data := randomBytes(size)
		n, err := conn.Write(data)
		must(t, err)
		equal(t, "the bytes written", n, size)
		sent = append(sent, data...)
	}
	for _, size := range sizes {
		write(size)
	}
	raw.writes = 0
	write(1 << 20)
	if raw.writes > 8 {
		t.Errorf("1 MiB, which is 64 TLS records, took %d writes, want at most 8", raw.writes)
	}
	must(t, conn.Close())
	if got := <-received; !bytes.Equal(got, sent) {
		t.Errorf("the %d bytes that arrived differ from the %d that were sent", len(got), len(sent))
	}
}
