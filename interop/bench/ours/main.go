// The benchmark's plugin on goplugin, with default options.
package main

import (
	"context"
	"errors"
	"io"
	"sync"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/gopluginpb"
	benchv1 "github.com/goplugin/goplugin/interop/bench/gen/bench/v1"
	"github.com/goplugin/goplugin/interop/bench/gen/bench/v1/benchv1plugin"
)

func main() { benchv1plugin.ServeBench(bench{}, benchv1plugin.BindTwoWay(&twoWay{})) }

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

// twoWay leaves Upload out, since a reader is goplugin's way to do that.
type twoWay struct {
	benchv1plugin.UnimplementedTwoWay
	dispense sync.Once
	source   benchv1plugin.Source
	err      error
}

func (t *twoWay) Ask(ctx context.Context, _ *benchv1.Reader) (*benchv1.Data, error) {
	if t.dispense.Do(func() { t.source, t.err = benchv1plugin.DispenseSource(goplugin.Host(ctx)) }); t.err != nil {
		return nil, t.err
	}
	return t.source.Read(ctx, &benchv1.Size{Size: 64})
}

func (*twoWay) List(_ context.Context, req *benchv1.Size, send func(*benchv1.Data) error) (err error) {
	item := &benchv1.Data{Data: make([]byte, 100)}
	for i := int64(0); i < req.GetSize() && err == nil; i++ {
		err = send(item)
	}
	return err
}

func (*twoWay) Chat(_ context.Context, recv func() (*benchv1.Data, error), send func(*benchv1.Data) error) error {
	for {
		data, err := recv()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil {
			err = send(data)
		}
		if err != nil {
			return err
		}
	}
}
