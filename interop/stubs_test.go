package interop_test

import (
	"context"
	"errors"
	"io"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/goplugin/goplugin"
	echov1 "github.com/goplugin/goplugin/interop/gen/echo/v1"
	"github.com/goplugin/goplugin/interop/internal/harness"
)

// stubServer adapts an echo to the server interface that protoc-gen-go-grpc generates.
type stubServer struct {
	echov1.UnimplementedEchoServer
	echo echo
}

func (s stubServer) register(r grpc.ServiceRegistrar) { echov1.RegisterEchoServer(r, s) }

func (s stubServer) Say(ctx context.Context, note *echov1.Note) (*echov1.Note, error) {
	return s.echo.Say(ctx, note)
}

func (s stubServer) Split(note *echov1.Note, stream echov1.Echo_SplitServer) error {
	return s.echo.Split(stream.Context(), note, stream.Send)
}

func (s stubServer) Join(stream echov1.Echo_JoinServer) error {
	joined, err := s.echo.Join(stream.Context(), stream.Recv)
	if err != nil {
		return err
	}
	return stream.SendAndClose(joined)
}

func (s stubServer) Chat(stream echov1.Echo_ChatServer) error {
	return s.echo.Chat(stream.Context(), stream.Recv, stream.Send)
}

// stubClient adapts protoc-gen-go-grpc's client to the interface that the shared checks call.
type stubClient struct{ stub echov1.EchoClient }

func newStubClient(conn grpc.ClientConnInterface) stubClient {
	return stubClient{echov1.NewEchoClient(conn)}
}

func (c stubClient) Say(ctx context.Context, note *echov1.Note) (*echov1.Note, error) {
	return c.stub.Say(ctx, note)
}

func (c stubClient) Split(ctx context.Context, note *echov1.Note, send func(*echov1.Note) error) error {
	stream, err := c.stub.Split(ctx, note)
	if err != nil {
		return err
	}
	return echo{}.Chat(ctx, stream.Recv, send)
}

func (c stubClient) Join(ctx context.Context, recv func() (*echov1.Note, error)) (*echov1.Note, error) {
	stream, err := c.stub.Join(ctx)
	if err != nil {
		return nil, err
	}
	if err := (echo{}).Chat(ctx, recv, stream.Send); err != nil {
		return nil, err
	}
	return stream.CloseAndRecv()
}

func (c stubClient) Chat(ctx context.Context, recv func() (*echov1.Note, error), send func(*echov1.Note) error) error {
	stream, err := c.stub.Chat(ctx)
	if err != nil {
		return err
	}
	return errors.Join(echo{}.Chat(ctx, recv, stream.Send), stream.CloseSend(), echo{}.Chat(ctx, stream.Recv, send))
}

func serveStubs() {
	server := stubServer{echo: echo{ops: map[string]op{
		"host": func(ctx context.Context, _ *echov1.Note) (*echov1.Note, error) {
			return echov1.NewEchoClient(goplugin.Host(ctx)).Say(ctx, &echov1.Note{Op: "name"})
		},
		"refuse": func(ctx context.Context, _ *echov1.Note) (*echov1.Note, error) {
			md, _ := metadata.FromIncomingContext(ctx)
			seen := metadata.MD{"seen": md.Get("sent")}
			if err := errors.Join(grpc.SetHeader(ctx, seen), grpc.SetTrailer(ctx, seen)); err != nil {
				return nil, err
			}
			return nil, status.Error(codes.PermissionDenied, "not today")
		},
	}}}
	serveInPlace(server)
}

func TestGRPCStubs(t *testing.T) {
	harness.Sandbox(t)
	host := goplugin.BindGRPC(stubServer{echo: echo{name: "the host"}}.register)
	generatedClient, stubPlugin := launch(t, ourStubPlugin, goplugin.WithHostServices(host))
	_, generatedPlugin := launch(t, ourPlugin)

	t.Run("stub client, stub server", func(t *testing.T) { checkEveryKind(t, newStubClient(stubPlugin)) })
	t.Run("stub client, generated server", func(t *testing.T) { checkEveryKind(t, newStubClient(generatedPlugin)) })
	t.Run("generated client, stub server", func(t *testing.T) { checkEveryKind(t, generatedClient) })
	t.Run("host service", func(t *testing.T) {
		harness.Equal(t, "callback", say(t, generatedClient, "host", ""), "the host")
	})
	t.Run("status and metadata", func(t *testing.T) {
		ctx := metadata.AppendToOutgoingContext(t.Context(), "sent", "value")
		for range 200 { // Enough for the calls to move to the direct lane.
			var header, trailer metadata.MD
			_, err := echov1.NewEchoClient(stubPlugin).Say(ctx, &echov1.Note{Op: "refuse"}, grpc.Header(&header), grpc.Trailer(&trailer))
			harness.Equal(t, "code", status.Code(err), codes.PermissionDenied)
			harness.Equal(t, "header and trailer", strings.Join(append(header.Get("seen"), trailer.Get("seen")...), ","), "value,value")
		}
	})
	t.Run("end of stream", func(t *testing.T) {
		stream, err := echov1.NewEchoClient(stubPlugin).Split(t.Context(), &echov1.Note{})
		harness.Must(t, err)
		_, err = stream.Recv()
		harness.Equal(t, "the error, which gRPC's users compare with ==", err, io.EOF)
	})
}
