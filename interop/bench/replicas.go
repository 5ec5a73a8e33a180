package main

import (
	"context"
	"log/slog"
	"path/filepath"

	"github.com/goplugin/goplugin/discovery"
	"github.com/goplugin/goplugin/internal/tooling/testtool"
	benchv1 "github.com/goplugin/goplugin/interop/bench/gen/bench/v1"
	"github.com/goplugin/goplugin/interop/bench/gen/bench/v1/benchv1plugin"
	"github.com/goplugin/goplugin/pluginset"
)

// replicatedCalls compares the throughput of two replicas with that of one, under the same callers.
// Unlike the other rows' ratios, this one is better when it is higher.
func replicatedCalls(name string, callers int) feature {
	prepare := func(ctx context.Context, b *bench, dir string) (two, one sampler, err error) {
		defer catchMissingTool(&err)
		sources := filepath.Join(repository(), "interop", "bench")
		script := filepath.Join(sources, "python", "busy.py")
		program := testtool.PythonPlugin(builder{}, dir, filepath.Join(sources, "proto"), script)
		finder := discovery.Finder{Overrides: map[string]string{"busy": program}, Logger: slog.New(slog.DiscardHandler)}
		throughput := func(replicas int) sampler {
			set := must(pluginset.Open(ctx, pluginset.Config[benchv1plugin.Bench]{
				Finder: finder, Launch: benchv1plugin.LaunchBench,
			}))
			client := must(set.Start(ctx, pluginset.Instance{Name: "busy", Plugin: "busy", Replicas: replicas}))
			call := func() { must(client.Echo(ctx, new(benchv1.Data))) }
			longer := *b
			longer.slice *= 5 // The calls that end a sample should be a small part of it.
			return sampler{
				sample: func() float64 { return 1e6 / longer.repeat(callers, call) },
				done:   func() { check(set.Close()) },
			}
		}
		return throughput(2), throughput(1), nil
	}
	return feature{name: name, peer: "one replica", unit: "calls/s", rounds: 11, prepare: prepare}
}
