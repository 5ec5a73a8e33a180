// Package stock is the benchmark's glue for hashicorp/go-plugin, written as its documentation suggests.
package stock

import (
	"context"
	"errors"
	"io"
	"sync"

	"github.com/hashicorp/go-plugin"
	"google.golang.org/grpc"

	benchv1 "github.com/goplugin/goplugin/interop/bench/gen/bench/v1"
)

// Handshake has the generated code's cookie, so that either host runs either plugin.
var Handshake = plugin.HandshakeConfig{ProtocolVersion: 1, MagicCookieKey: "GOPLUGIN_COOKIE", MagicCookieValue: "bench"}

// Plugins is the set that both sides use.
var Plugins = plugin.PluginSet{"bench": glue{}}

// Client is what a host dispenses.
type Client struct {
	benchv1.BenchClient
	benchv1.TwoWayClient
	Broker *plugin.GRPCBroker
}

type glue struct{ plugin.NetRPCUnsupportedPlugin }

func (glue) GRPCServer(broker *plugin.GRPCBroker, s *grpc.Server) error {
	benchv1.RegisterBenchServer(s, server{broker: broker})
	benchv1.RegisterTwoWayServer(s, &twoWay{broker: broker})
	return nil
}

func (glue) GRPCClient(_ context.Context, broker *plugin.GRPCBroker, conn *grpc.ClientConn) (any, error) {
	return Client{benchv1.NewBenchClient(conn), benchv1.NewTwoWayClient(conn), broker}, nil
}

type server struct {
	benchv1.UnimplementedBenchServer
	broker *plugin.GRPCBroker
}

func (server) Echo(_ context.Context, req *benchv1.Data) (*benchv1.Data, error) { return req, nil }

func (server) Stream(req *benchv1.Size, stream grpc.ServerStreamingServer[benchv1.Data]) (err error) {
	chunk := &benchv1.Data{Data: make([]byte, 32<<10)}
	for i := int64(0); i < req.GetSize() && err == nil; i++ {
		err = stream.Send(chunk)
	}
	return err
}

func (s server) Drain(ctx context.Context, req *benchv1.Reader) (*benchv1.Size, error) {
	conn, err := s.broker.Dial(uint32(req.GetId()))
	if err != nil {
		return nil, err
	}
	for total := new(benchv1.Size); ; {
		chunk, err := benchv1.NewSourceClient(conn).Read(ctx, &benchv1.Size{Size: 8 << 10})
		if len(chunk.GetData()) == 0 {
			return total, errors.Join(err, conn.Close())
		}
		total.Size += int64(len(chunk.GetData()))
	}
}

type twoWay struct {
	benchv1.UnimplementedTwoWayServer
	broker *plugin.GRPCBroker
	dial   sync.Once
	conn   *grpc.ClientConn
	err    error
}

func (t *twoWay) Ask(ctx context.Context, req *benchv1.Reader) (*benchv1.Data, error) {
	if t.dial.Do(func() { t.conn, t.err = t.broker.Dial(uint32(req.GetId())) }); t.err != nil {
		return nil, t.err
	}
	return benchv1.NewSourceClient(t.conn).Read(ctx, &benchv1.Size{Size: 64})
}

func (*twoWay) Upload(stream grpc.ClientStreamingServer[benchv1.Data, benchv1.Size]) error {
	for total := new(benchv1.Size); ; {
		chunk, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return stream.SendAndClose(total)
		} else if err != nil {
			return err
		}
		total.Size += int64(len(chunk.GetData()))
	}
}

func (*twoWay) List(req *benchv1.Size, stream grpc.ServerStreamingServer[benchv1.Data]) (err error) {
	item := &benchv1.Data{Data: make([]byte, 100)}
	for i := int64(0); i < req.GetSize() && err == nil; i++ {
		err = stream.Send(item)
	}
	return err
}

func (*twoWay) Chat(stream grpc.BidiStreamingServer[benchv1.Data, benchv1.Data]) error {
	for {
		data, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil {
			err = stream.Send(data)
		}
		if err != nil {
			return err
		}
	}
}
