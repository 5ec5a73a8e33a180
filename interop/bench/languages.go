package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"sync"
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

// languagePlugins are the launchers of one language's plugins.
type languagePlugins struct{ ours, plain, jsonLines launcher }

// languages prints each language's figures. The same host launches ours and the plain plugin, with
// mutual TLS.
func (b *bench) languages(ctx context.Context) {
	heading := sync.OnceFunc(func() { b.printf("\n| Measure | goplugin | By hand | Ratio |\n|---|---|---|---|\n") })
	var notes []error
	for _, l := range b.others {
		if err := b.language(ctx, l, heading); err != nil {
			notes = append(notes, fmt.Errorf("%s is not measured: %w", l.name, err))
		}
	}
	for _, note := range notes {
		b.printf("\n%v\n", note)
	}
}

// language prints one language's rows. Its error means that the toolchain is missing.
func (b *bench) language(ctx context.Context, l language, heading func()) error {
	build := sync.OnceValues(func() (languagePlugins, error) { return b.buildPlugins(ctx, l) })
	for _, row := range []struct {
		name      string
		measure   func(launcher) sampler
		jsonLines bool
	}{
		{"unary, beside JSON lines", b.unary(small, 1), true},
		{"launch to first reply, beside JSON lines", b.firstReply, true},
		{"launch to first reply, beside gRPC", b.firstReply, false},
		{"unary, 64 B, one caller, beside gRPC", b.unary(64, 1), false},
		{"unary, 1 MiB each way, beside gRPC", b.unary(1<<20, 1), false},
		{"unary, 64 callers, time a call, beside gRPC", b.unary(64, 64), false},
		{"stream of 32 KiB messages, each, beside gRPC", b.stream, false},
	} {
		name := l.name + " plugin, " + row.name
		if !b.only.MatchString(name) {
			continue
		}
		plugins, err := build()
		if err != nil {
			return err
		}
		peer := plugins.plain
		if row.jsonLines {
			peer = plugins.jsonLines
		}
		heading()
		b.printPair(name, b.inTurn(row.measure, plugins.ours), b.inTurn(row.measure, peer))
	}
	return nil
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

// buildPlugins builds a language's plugins. Its error means that the toolchain is missing.
func (b *bench) buildPlugins(ctx context.Context, l language) (plugins languagePlugins, err error) {
	defer catchMissingTool(&err)
	sources := filepath.Join(testtool.Root(builder{}), "interop", "bench")
	build := func(name string) string {
		dir, source := must(os.MkdirTemp(b.dir, l.dir)), filepath.Join(sources, l.dir, name+l.extension)
		return l.build(builder{}, dir, filepath.Join(sources, "proto"), source)
	}
	ours, plain, script := build("ours"), build("plain"), build("jsonlines")
	return languagePlugins{
		ours:      func() *host { return ourHost(ctx, ours) },
		plain:     func() *host { return ourHost(ctx, plain) },
		jsonLines: func() *host { return jsonLinesHost(script) },
	}, nil
}

// builder lets the benchmark build plugins as the tests do. Where a test would stop, it panics.
type builder struct{}

// missingTool is the panic that stands for a skipped test.
type missingTool struct{ error }

// catchMissingTool, when it is deferred, turns such a panic into an error.
func catchMissingTool(err *error) {
	switch value := recover().(type) {
	case nil:
	case missingTool:
		*err = value
	default:
		panic(value)
	}
}

func (builder) Helper()                           {}
func (builder) Fatalf(format string, args ...any) { check(fmt.Errorf(format, args...)) }
func (builder) Skipf(format string, args ...any)  { panic(missingTool{fmt.Errorf(format, args...)}) }
