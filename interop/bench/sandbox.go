package main

import (
	"bytes"
	"context"
	"runtime"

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
	b.printf("\n| Measure | In a sandbox | Plain | Ratio |\n|---|---|---|---|\n")
	for _, row := range []struct {
		name    string
		measure func(launcher) sampler
		heap    int
	}{
		{"Launch to first reply", b.firstReply, 0},
		{"The same, from a host with a 1 GiB heap", b.firstReply, 1 << 30},
		{"Unary, 64 B, one caller", b.unary(64, 1), 0},
		{"Unary, 1 MiB each way", b.unary(1<<20, 1), 0},
	} {
		heap := bytes.Repeat([]byte{1}, row.heap)
		b.printPair(row.name, row.measure(confined), row.measure(plain))
		runtime.KeepAlive(heap)
		runtime.GC()
	}
}
