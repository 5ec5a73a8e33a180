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
	close  func()
}

func ourHost(ctx context.Context, path string, opts ...goplugin.LaunchOption) *host {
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
		close:  func() { check(p.Close()) },
	}
}

func stockHost(ctx context.Context, path string, secure bool) *host {
	cmd := exec.Command(path)
	p := plugin.NewClient(&plugin.ClientConfig{
		HandshakeConfig: stock.Handshake, Plugins: stock.Plugins, Cmd: cmd, AutoMTLS: secure,
		AllowedProtocols: []plugin.Protocol{plugin.ProtocolGRPC}, Logger: hclog.NewNullLogger(),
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
			for stream := must(client.Stream(ctx, &benchv1.Size{Size: messages})); ; {
				data, err := stream.Recv()
				if errors.Is(err, io.EOF) {
					return nil
				} else if err != nil {
					return err
				}
				each(data)
			}
		},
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
