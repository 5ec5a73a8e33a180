package main

import (
	"context"
	"fmt"
	"sync"
)

// row is one line of the table of peers.
type row struct {
	name, unit string
	measure    func(launcher) sampler
	// ours replaces goplugin's own pair of host and plugin.
	ours  launcher
	floor func() sampler
	// wasm is set if the Wasm plugin can do this too.
	wasm bool
	// busy runs the row while every core has other work, and long takes only a few samples.
	busy, long bool
}

// peers prints the table that compares goplugin with hashicorp/go-plugin and with Wasm.
func (b *bench) peers(ctx context.Context) {
	ourHostTheirPlugin := func() *host { return ourHost(ctx, b.path("theirs")) }
	theirHostOurPlugin := func() *host { return stockHost(ctx, b.path("ours"), true) }
	bareEcho := func(size int) func() sampler { return func() sampler { return b.bareEcho(size) } }
	wasm := sync.OnceValue(func() *wasmPlugin { return b.compileWasm(ctx) })
	heading := sync.OnceFunc(func() {
		b.printf("\n| Measure | goplugin | go-plugin | Ratio | go-plugin, no TLS | Floor | Wasm |\n|---|---|---|---|---|---|---|\n")
	})
	for _, r := range []row{
		{name: "Launch to first reply", unit: "µs", measure: b.firstReply, floor: b.bareExec, wasm: true},
		{name: "Unary, 64 B, one caller", unit: "µs", measure: b.unary(64, 1), floor: bareEcho(64), wasm: true},
		{name: "The same with every core busy", unit: "µs", measure: b.unary(64, 1), wasm: true, busy: true},
		{name: "Unary, 1 MiB each way", unit: "µs", measure: b.unary(1<<20, 1), floor: bareEcho(1 << 20), wasm: true},
		{name: "Unary, 64 callers, time a call", unit: "µs", measure: b.unary(64, 64), wasm: true},
		{name: "Stream of 32 KiB messages, each", unit: "µs", measure: b.stream},
		{name: "A call that makes one callback", unit: "µs", measure: b.callback, wasm: true},
		{name: "A call that passes a 1 KiB reader", unit: "µs", measure: b.reader},
		{name: "1 GiB through a reader", unit: "ms", measure: b.upload, long: true},
		{name: "Unary, our host with a stock plugin", unit: "µs", measure: b.unary(64, 1), ours: ourHostTheirPlugin},
		{name: "Unary, a stock host with our plugin", unit: "µs", measure: b.unary(64, 1), ours: theirHostOurPlugin},
		{name: "An idle plugin's private memory", unit: "KiB", measure: idleMemory("RssAnon")},
		{name: "The same, with its binary's shared pages", unit: "KiB", measure: idleMemory("VmRSS")},
	} {
		if b.only.MatchString(r.name) {
			heading()
			b.compare(ctx, r, wasm)
		}
	}
	if name := "A plugin's binary"; b.only.MatchString(name) {
		heading()
		b.report(name, "KiB", []*sampler{new(b.binarySize("ours")), new(b.binarySize("theirs")), nil, nil, nil})
	}
}

func (b *bench) compare(ctx context.Context, r row, wasm func() *wasmPlugin) {
	if r.ours == nil {
		r.ours = func() *host { return ourHost(ctx, b.path("ours")) }
	}
	stock := func(secure bool) *sampler {
		return new(r.measure(func() *host { return stockHost(ctx, b.path("theirs"), secure) }))
	}
	var floor, inWasm *sampler
	if r.floor != nil {
		floor = new(r.floor())
	}
	if r.wasm {
		inWasm = new(r.measure(func() *host { return wasm().host(ctx) }))
	}
	columns := []*sampler{new(r.measure(r.ours)), stock(true), stock(false), floor, inWasm}
	sampled := *b
	if r.long {
		sampled.rounds = min(b.rounds, 3)
	}
	if r.busy {
		b.withBusyCores(func() { sampled.report(r.name, r.unit, columns) })
		return
	}
	sampled.report(r.name, r.unit, columns)
}

// report measures and prints a row. A nil column stays empty.
func (b *bench) report(name, unit string, columns []*sampler) {
	var samplers []sampler
	for _, column := range columns {
		if column != nil {
			samplers = append(samplers, *column)
		}
	}
	medians := b.medians(samplers)
	ratio, cells := medians[0]/medians[1], make([]string, len(columns))
	for i, column := range columns {
		if column == nil {
			continue
		}
		if cells[i] = fmt.Sprintf("%.0f %s", medians[0], unit); medians[0] < 100 {
			cells[i] = fmt.Sprintf("%.1f %s", medians[0], unit)
		}
		medians = medians[1:]
	}
	b.printf("| %s | %s | %s | **%.3f** | %s | %s | %s |\n", name, cells[0], cells[1], ratio, cells[2], cells[3], cells[4])
}
