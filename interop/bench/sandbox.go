package main

import (
	"bytes"
	"context"
	"runtime"

	"github.com/goplugin/goplugin/internal/sandbox/confine"
	"github.com/goplugin/goplugin/sandbox"
)

// sandbox prints the sandbox's table in docs/reference/performance.md.
func (b *bench) sandbox(ctx context.Context) {
	if err := sandbox.Check(sandbox.Policy{}); err != nil {
		b.printf("\nThe sandbox is not measured: %v\n", err)
		return
	}
	plain := func() *host { return ourHost(ctx, b.path("ours")) }
	confined := func() *host { return ourHost(ctx, b.path("ours"), sandbox.With(sandbox.Policy{})) }
	contained := func() *host {
		restore := confine.ImitateNoNamespaces()
		defer restore()
		return confined()
	}
	b.printf("\n| Measure | In a sandbox | Plain | Ratio |\n|---|---|---|---|\n")
	for _, row := range []struct {
		name    string
		measure func(launcher) sampler
		launch  launcher
		heap    int
	}{
		{"Launch to first reply", b.firstReply, confined, 0},
		{"The same, without namespaces", b.firstReply, contained, 0},
		{"Launch from a host with a 1 GiB heap", b.firstReply, confined, 1 << 30},
		{"Unary, 64 B, one caller", b.unary(64, 1), confined, 0},
		{"Unary, 1 MiB each way", b.unary(1<<20, 1), confined, 0},
	} {
		heap := bytes.Repeat([]byte{1}, row.heap)
		b.printPair(row.name, row.measure(row.launch), row.measure(plain))
		runtime.KeepAlive(heap)
		runtime.GC()
	}
}
