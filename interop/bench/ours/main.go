// The benchmark's plugin on goplugin, with default options.
package main

import (
	"context"
	"io"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/gopluginpb"
	benchv1 "github.com/goplugin/goplugin/interop/bench/gen/bench/v1"
	"github.com/goplugin/goplugin/interop/bench/gen/bench/v1/benchv1plugin"
)

func main() { benchv1plugin.ServeBench(bench{}) }

type bench struct{}

func (bench) Echo(_ context.Context, req *benchv1.Data) (*benchv1.Data, error) { return req, nil }

func (bench) Stream(_ context.Context, req *benchv1.Size, send func(*benchv1.Data) error) (err error) {
	chunk := &benchv1.Data{Data: make([]byte, 32<<10)}
	for i := int64(0); i < req.GetSize() && err == nil; i++ {
		err = send(chunk)
	}
	return err
}

func (bench) Drain(ctx context.Context, req *benchv1.Reader) (*benchv1.Size, error) {
	reader, err := goplugin.OpenReader(ctx, goplugin.Host(ctx), &gopluginpb.ReaderHandle{Owner: req.GetOwner(), Id: req.GetId()})
	if err != nil {
		return nil, err
	}
	size, err := io.Copy(io.Discard, reader)
	if err != nil {
		return nil, err
	}
	return &benchv1.Size{Size: size}, reader.Close()
}
