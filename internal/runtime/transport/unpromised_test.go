package transport

import (
	"context"
	"errors"
	"io"
	"net"
	"runtime"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/goplugin/goplugin/internal/runtime/memory"
	"github.com/goplugin/goplugin/internal/runtime/wait"
)

// otherGRPC changes how a server treats its metered connections, as a later gRPC might.
type otherGRPC struct {
	credentials.TransportCredentials
	change func(net.Conn) net.Conn
}

func (c otherGRPC) ServerHandshake(raw net.Conn) (net.Conn, credentials.AuthInfo, error) {
	conn, info, err := c.TransportCredentials.ServerHandshake(raw)
	if err != nil {
		return nil, nil, err
	}
	return c.change(conn), info, nil
}

// readingAhead hands on the end of a call's headers only once the meter has gone past them.
type readingAhead struct {
	*meter
	ahead []byte
}

func (c *readingAhead) Read(p []byte) (int, error) {
	for len(c.ahead) == 0 || c.opening.Load() != 0 {
		var part [256]byte
		n, err := c.meter.Read(part[:])
		if err != nil {
			return 0, err
		}
		c.ahead = append(c.ahead, part[:n]...)
	}
	n := copy(p, c.ahead)
	c.ahead = c.ahead[n:]
	return n, nil
}

type hidingAddress struct{ net.Conn }

func (c hidingAddress) LocalAddr() net.Addr { return c.RemoteAddr() }

// callHost makes one call to a server with a budget.
func callHost(t *testing.T, change func(net.Conn) net.Conn, handler grpc.StreamHandler) error {
	t.Helper()
	host := Config{MaxMessage: 1 << 20, Budget: memory.NewBudget(16 << 20), Overrun: func() {}}
	changed := grpc.Creds(otherGRPC{host.credentials(nil, nil), change})
	server := host.NewServer(false, changed, grpc.UnknownServiceHandler(handler))
	defer server.Stop()
	listener, err := Place{}.Listen()
	if err != nil {
		t.Fatal(err)
	}
	go func() { _ = server.Serve(listener) }()
	client, err := Config{MaxMessage: 1 << 20}.NewClient("tcp", listener.Addr().String(), func() {})
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = client.Close() }()
	return client.Invoke(t.Context(), "/a/b", new(emptypb.Empty), new(emptypb.Empty))
}

func unchanged(conn net.Conn) net.Conn { return conn }

func TestNoCallRunsUncounted(t *testing.T) {
	err := callHost(t, unchanged, func(_ any, stream grpc.ServerStream) error {
		if AccountOf(stream.Context()) == nil {
			t.Error("the call has no account")
		}
		return stream.SendMsg(new(emptypb.Empty))
	})
	if err != nil {
		t.Errorf("with this gRPC: %v", err)
	}
	for name, change := range map[string]func(net.Conn) net.Conn{
		"reads ahead":       func(conn net.Conn) net.Conn { return &readingAhead{meter: conn.(*meter)} },
		"hides the address": func(conn net.Conn) net.Conn { return hidingAddress{conn} },
	} {
		err := callHost(t, change, func(any, grpc.ServerStream) error {
			t.Errorf("with a gRPC that %s, the handler ran", name)
			return nil
		})
		if !errors.Is(err, errUncounted) {
			t.Errorf("with a gRPC that %s: got %v, want %v", name, err, errUncounted)
		}
	}
	_, _, _, err = findStream(t.Context())
	if !errors.Is(err, errUncounted) {
		t.Errorf("with a gRPC that gives a call no peer: got %v, want %v", err, errUncounted)
	}
}

// documentedStream has only the methods that gRPC promises.
type documentedStream struct{ grpc.ServerTransportStream }

func TestGoexitIsAnsweredWithOrWithoutWriteStatus(t *testing.T) {
	for name, narrow := range map[string]bool{"with": false, "without": true} {
		err := callHost(t, unchanged, func(_ any, stream grpc.ServerStream) error {
			ctx := stream.Context()
			if narrow {
				ctx = grpc.NewContextWithServerTransportStream(ctx, documentedStream{grpc.ServerTransportStreamFromContext(ctx)})
			}
			return GuardCall(ctx, func() error {
				runtime.Goexit()
				return nil
			})
		})
		if status.Code(err) != codes.Internal || !strings.Contains(err.Error(), wait.ErrGoexit.Error()) {
			t.Errorf("%s WriteStatus: got %v, want the code Internal and %q", name, err, wait.ErrGoexit)
		}
	}
}

func TestExplainLeavesOtherWordsAlone(t *testing.T) {
	for _, err := range []error{
		nil, io.EOF, context.Canceled,
		status.Error(codes.ResourceExhausted, "grpc: the message is too big"),
		status.Error(codes.Internal, "grpc: the codec failed"),
		status.Error(codes.InvalidArgument, "the port is larger than max"),
		status.Error(codes.ResourceExhausted, "larger than max"+sizeRemedy),
	} {
		got := Explain(err)
		if got != err { //nolint:errorlint // It must be the very same error.
			t.Errorf("Explain(%v) = %v, want the same error", err, got)
		}
	}
}
