package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/goplugin/goplugin/internal/tooling/testtool"
)

// language has three plugins in a directory beside this file: "ours", on its runtime, "plain", written
// by hand on gRPC, and "jsonlines", which needs no library.
type language struct {
	name, dir, extension string
	build                func(t testtool.TB, dir, protoDir, source string) string
}

var otherLanguages = []language{
	{"TypeScript", "typescript", ".ts", testtool.TypeScriptPlugin},
	{"Python", "python", ".py", testtool.PythonPlugin},
}

// languages prints each language's figures. The same host launches both plugins, with mutual TLS.
func (b *bench) languages(ctx context.Context) {
	var notes []error
	heading := "\n| Measure | goplugin | By hand | Ratio |\n|---|---|---|---|\n"
	for _, l := range b.others {
		var plugins []launcher
		for _, row := range []struct {
			name    string
			measure func(launcher) sampler
		}{
			{"launch to first reply", b.firstReply},
			{"unary, 64 B, one caller", b.unary(64, 1)},
			{"unary, 1 MiB each way", b.unary(1<<20, 1)},
			{"unary, 64 callers, time a call", b.unary(64, 64)},
			{"stream of 32 KiB messages, each", b.stream},
		} {
			name := l.name + ": " + row.name
			if !b.only.MatchString(name) {
				continue
			}
			if plugins == nil {
				var err error
				if plugins, err = b.buildPair(ctx, l); err != nil {
					notes = append(notes, fmt.Errorf("%s is not measured: %w", l.name, err))
					break
				}
			}
			b.printf("%s", heading)
			b.printPair(name, b.inTurn(row.measure, plugins[0]), b.inTurn(row.measure, plugins[1]))
			heading = ""
		}
		name := l.name + ": unary, 100 B, beside JSON lines"
		if plugins != nil && b.only.MatchString(name) {
			b.printPair(name, b.inTurn(b.unary(small, 1), plugins[0]), b.inTurn(b.unary(small, 1), plugins[2]))
		}
	}
	for _, note := range notes {
		b.printf("\n%v\n", note)
	}
}

// inTurn takes its samples from several processes in turn. Two Node processes of the same
// program can differ by a third for as long as they live, and each needs a while to compile its hot code.
func (b *bench) inTurn(measure func(launcher) sampler, launch launcher) sampler {
	processes, warmUp := min(b.rounds, 3), 15*b.slice
	samplers, next := make([]sampler, processes), 0
	for i := range samplers {
		samplers[i] = measure(launch)
		for start := time.Now(); time.Since(start) < warmUp; {
			samplers[i].sample()
		}
	}
	return sampler{
		sample: func() float64 {
			next++
			return samplers[next%processes].sample()
		},
		done: func() {
			for _, s := range samplers {
				s.done()
			}
		},
	}
}

// buildPair returns the launchers of a language's plugins, ours first and JSON lines last. Its error means that the toolchain is missing.
func (b *bench) buildPair(ctx context.Context, l language) (plugins []launcher, err error) {
	defer func() {
		switch value := recover().(type) {
		case nil:
		case missingTool:
			err = value
		default:
			panic(value)
		}
	}()
	sources := filepath.Join(testtool.Root(builder{}), "interop", "bench")
	for _, name := range []string{"ours", "plain"} {
		path := l.build(builder{}, must(os.MkdirTemp(b.dir, l.dir)), filepath.Join(sources, "proto"), filepath.Join(sources, l.dir, name+l.extension))
		plugins = append(plugins, func() *host { return ourHost(ctx, path) })
	}
	script := l.build(builder{}, must(os.MkdirTemp(b.dir, l.dir)), filepath.Join(sources, "proto"), filepath.Join(sources, l.dir, "jsonlines"+l.extension))
	return append(plugins, func() *host { return jsonLinesHost(script) }), nil
}

// builder lets the benchmark build plugins as the tests do. Where a test would stop, it panics.
type builder struct{}

// missingTool is the panic that stands for a skipped test.
type missingTool struct{ error }

func (builder) Helper()                           {}
func (builder) Fatalf(format string, args ...any) { check(fmt.Errorf(format, args...)) }
func (builder) Skipf(format string, args ...any)  { panic(missingTool{fmt.Errorf(format, args...)}) }
