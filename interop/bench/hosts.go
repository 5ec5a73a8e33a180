package main

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os/exec"
	"sync"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/go-plugin"
	"google.golang.org/grpc"

	"github.com/goplugin/goplugin"
	benchv1 "github.com/goplugin/goplugin/interop/bench/gen/bench/v1"
	"github.com/goplugin/goplugin/interop/bench/gen/bench/v1/benchv1plugin"
	"github.com/goplugin/goplugin/interop/bench/stock"
)

// host is the connection to a running plugin, through either library.
type host struct {
	pid    int
	echo   func(*benchv1.Data) (*benchv1.Data, error)
	stream func(messages int64, each func(*benchv1.Data)) error
	drain  func([]byte) (*benchv1.Size, error)
	// ask makes a call that makes one callback, and upload sends a long reader in the library's fastest way.
	ask    func() (*benchv1.Data, error)
	upload func(io.Reader) (*benchv1.Size, error)
	// list reads a stream of small messages, and chat opens a bidirectional stream.
	list  func(messages int64, each func(*benchv1.Data)) error
	chat  func() conversation
	close func()
}

// conversation is a bidirectional stream of either library.
type conversation interface {
	Send(*benchv1.Data) error
	Recv() (*benchv1.Data, error)
}

// readAll reads one of gRPC's streams to its end.
func readAll(stream grpc.ServerStreamingClient[benchv1.Data], each func(*benchv1.Data)) error {
	for {
		data, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		each(data)
	}
}

func ourHost(ctx context.Context, path string, opts ...goplugin.LaunchOption) *host {
	ctx, cancel := context.WithCancel(ctx) // It ends the streams, which Close would wait for.
	client, p, err := benchv1plugin.LaunchBench(ctx, path, append(opts, goplugin.WithHostServices(benchv1plugin.BindSource(zeros{})))...)
	check(err)
	twoWay := sync.OnceValue(func() benchv1plugin.TwoWay { return must(benchv1plugin.DispenseTwoWay(p)) })
	upload := func(reader io.Reader) (*benchv1.Size, error) {
		handle, lease, err := goplugin.ShareReader(ctx, p, reader)
		if err != nil {
			return nil, err
		}
		defer lease.Release()
		return client.Drain(ctx, &benchv1.Reader{Owner: handle.GetOwner(), Id: handle.GetId()})
	}
	return &host{
		pid:  p.PID(),
		echo: func(req *benchv1.Data) (*benchv1.Data, error) { return client.Echo(ctx, req) },
		stream: func(messages int64, each func(*benchv1.Data)) error {
			return client.Stream(ctx, &benchv1.Size{Size: messages}, func(data *benchv1.Data) error {
				each(data)
				return nil
			})
		},
		drain:  func(data []byte) (*benchv1.Size, error) { return upload(bytes.NewReader(data)) },
		ask:    func() (*benchv1.Data, error) { return twoWay().Ask(ctx, new(benchv1.Reader)) },
		upload: upload,
		list: func(messages int64, each func(*benchv1.Data)) error {
			return twoWay().List(ctx, &benchv1.Size{Size: messages}, func(data *benchv1.Data) error {
				each(data)
				return nil
			})
		},
		chat: func() conversation { return goplugin.Converse(ctx, twoWay().Chat) },
		close: func() {
			cancel()
			check(p.Close())
		},
	}
}

func stockHost(ctx context.Context, path string, secure bool, opts ...grpc.DialOption) *host {
	cmd := exec.Command(path)
	p := plugin.NewClient(&plugin.ClientConfig{
		HandshakeConfig: stock.Handshake, Plugins: stock.Plugins, Cmd: cmd, AutoMTLS: secure,
		AllowedProtocols: []plugin.Protocol{plugin.ProtocolGRPC}, Logger: hclog.NewNullLogger(), GRPCDialOptions: opts,
	})
	client := must(must(p.Client()).Dispense("bench")).(stock.Client)
	kept := sync.OnceValue(func() uint64 {
		id := client.Broker.NextId()
		go client.Broker.AcceptAndServe(id, func(opts []grpc.ServerOption) *grpc.Server {
			server := grpc.NewServer(opts...)
			benchv1.RegisterSourceServer(server, zeros{})
			return server
		})
		return uint64(id)
	})
	return &host{
		pid:  cmd.Process.Pid,
		echo: func(req *benchv1.Data) (*benchv1.Data, error) { return client.Echo(ctx, req) },
		stream: func(messages int64, each func(*benchv1.Data)) error {
			return readAll(must(client.Stream(ctx, &benchv1.Size{Size: messages})), each)
		},
		list: func(messages int64, each func(*benchv1.Data)) error {
			return readAll(must(client.List(ctx, &benchv1.Size{Size: messages})), each)
		},
		chat: func() conversation { return must(client.Chat(ctx)) },
		drain: func(data []byte) (*benchv1.Size, error) {
			id, servers := client.Broker.NextId(), make(chan *grpc.Server, 1)
			go client.Broker.AcceptAndServe(id, func(opts []grpc.ServerOption) *grpc.Server {
				server := grpc.NewServer(opts...)
				benchv1.RegisterSourceServer(server, source{data: bytes.NewBuffer(data)})
				servers <- server
				return server
			})
			defer func() { (<-servers).Stop() }()
			return client.Drain(ctx, &benchv1.Reader{Id: uint64(id)})
		},
		ask: func() (*benchv1.Data, error) { return client.Ask(ctx, &benchv1.Reader{Id: kept()}) },
		upload: func(reader io.Reader) (*benchv1.Size, error) {
			for stream := must(client.Upload(ctx)); ; {
				chunk := make([]byte, 32<<10)
				n, err := reader.Read(chunk)
				if errors.Is(err, io.EOF) {
					return stream.CloseAndRecv()
				} else if err = errors.Join(err, stream.Send(&benchv1.Data{Data: chunk[:n]})); err != nil {
					return nil, err
				}
			}
		},
		close: p.Kill,
	}
}

type source struct {
	benchv1.UnimplementedSourceServer
	data *bytes.Buffer
}

func (s source) Read(_ context.Context, req *benchv1.Size) (*benchv1.Data, error) {
	return &benchv1.Data{Data: s.data.Next(int(req.GetSize()))}, nil
}

// zeros is a host service with no end of data.
type zeros struct {
	benchv1.UnimplementedSourceServer
}

func (zeros) Read(_ context.Context, req *benchv1.Size) (*benchv1.Data, error) {
	return &benchv1.Data{Data: make([]byte, req.GetSize())}, nil
}
