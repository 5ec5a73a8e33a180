package main

import (
	"context"
	"os"
	"path/filepath"
	"time"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/discovery"
	benchv1 "github.com/goplugin/goplugin/interop/bench/gen/bench/v1"
	"github.com/goplugin/goplugin/interop/bench/gen/bench/v1/benchv1plugin"
	"github.com/goplugin/goplugin/pluginset"
	"github.com/goplugin/goplugin/sandbox"
)

// setCalls compares a call to a set's plugin with a call to one that was launched directly. The set
// has an idle timeout and a limit, since both make it follow each call. With get, the caller asks
// the set for the client before each call.
func setCalls(name string, size, callers int, get bool) feature {
	prepare := func(ctx context.Context, b *bench, dir string) (ours, theirs sampler, err error) {
		check(os.Link(b.program("interop/bench/ours"), filepath.Join(dir, "bench-echo")))
		inSet := func() *host {
			set := must(pluginset.Open(ctx, pluginset.Config[benchv1plugin.Bench]{
				Finder: discovery.Finder{Prefix: "bench-", Dirs: []string{dir}}, Launch: benchv1plugin.LaunchBench,
				IdleTimeout: time.Hour, MaxLive: 8,
			}))
			kept := must(set.Get(ctx, "echo"))
			return &host{close: func() { check(set.Close()) }, echo: func(req *benchv1.Data) (*benchv1.Data, error) {
				if get {
					return must(set.Get(ctx, "echo")).Echo(ctx, req)
				}
				return kept.Echo(ctx, req)
			}}
		}
		return b.unary(size, callers)(inSet), b.plainCalls(ctx, size, callers), nil
	}
	return feature{name: name, peer: "a plain call", unit: "µs", rounds: 21, prepare: prepare}
}

// confinedCalls compares a call to a plugin in the sandbox with a call to one outside.
func confinedCalls(name string, size, callers int) feature {
	prepare := func(ctx context.Context, b *bench, _ string) (ours, theirs sampler, err error) {
		if err := sandbox.Check(sandbox.Policy{}); err != nil {
			return ours, theirs, err
		}
		return b.plainCalls(ctx, size, callers, sandbox.With(sandbox.Policy{})), b.plainCalls(ctx, size, callers), nil
	}
	return feature{name: name, peer: "a plain call", unit: "µs", rounds: 21, prepare: prepare}
}

func (b *bench) plainCalls(ctx context.Context, size, callers int, opts ...goplugin.LaunchOption) sampler {
	return b.unary(size, callers)(func() *host { return ourHost(ctx, b.program("interop/bench/ours"), opts...) })
}
