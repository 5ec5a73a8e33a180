// This host runs the log pipeline in pipeline.json, from installed plugins in any language. Each is
// confined to what was approved when it was installed, and is upgraded in flight. See README.md.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"log"
	"os"
	"os/signal"

	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/discovery"
	pb "github.com/goplugin/goplugin/examples/gen/pipeline/v1"
	"github.com/goplugin/goplugin/examples/gen/pipeline/v1/pipelinev1plugin"
	"github.com/goplugin/goplugin/pluginset"
)

func main() {
	var config struct {
		Input, Output pluginset.Instance
		Processors    []pluginset.Instance
	}
	text, err := os.ReadFile("pipeline.json")
	check(err)
	check(json.Unmarshal(text, &config))

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	outputs, closeOutputs := start(ctx, pipelinev1plugin.OutputSpec, config.Output)
	defer closeOutputs()
	processors, closeProcessors := start(ctx, pipelinev1plugin.ProcessorSpec, config.Processors...)
	defer closeProcessors()
	inputs, closeInputs := start(ctx, pipelinev1plugin.InputSpec, config.Input)
	defer closeInputs()

	var cursor string
	forward := func(record *pb.Record) (err error) {
		next := record.GetCursor()
		for _, processor := range processors {
			if record, err = processor.Process(ctx, record); err != nil {
				return err
			}
		}
		if _, err = outputs[0].Write(ctx, record); err == nil {
			cursor = next
		}
		return err
	}
	// An upgrade of the input ends its stream, and the new process goes on from the cursor.
	for err = goplugin.ErrDrained; errors.Is(err, goplugin.ErrDrained); {
		err = inputs[0].Read(ctx, &pb.ReadRequest{Cursor: cursor}, forward)
	}
	if ctx.Err() == nil {
		check(err)
	}
}

type stage interface {
	Configure(context.Context, *pb.ConfigureRequest) (*emptypb.Empty, error)
}

// start runs instances of the installed plugins that serve one service, and returns their clients.
func start[T stage](ctx context.Context, spec *goplugin.Spec[T], all ...pluginset.Instance) (clients []T, stop func()) {
	set, err := pluginset.Open(ctx, pluginset.Config[T]{
		Finder:   discovery.Finder{Prefix: "logs-", Dirs: []string{"installed"}},
		LockFile: "goplugin.lock",
		Launch: func(ctx context.Context, path string, opts ...goplugin.LaunchOption) (T, *goplugin.Plugin, error) {
			return goplugin.LaunchService(ctx, spec, path, opts...)
		},
		Watch: true,
	})
	check(err)
	for _, instance := range all {
		configure := func(ctx context.Context, peer goplugin.Peer) error {
			client, err := spec.Dispense(peer)
			if err == nil {
				_, err = client.Configure(ctx, &pb.ConfigureRequest{Json: string(instance.Config)})
			}
			return err
		}
		instance.Options = []goplugin.LaunchOption{goplugin.WithStartHook(configure)}
		client, err := set.Start(ctx, instance)
		check(err)
		clients = append(clients, client)
	}
	return clients, func() { check(set.Close()) }
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
