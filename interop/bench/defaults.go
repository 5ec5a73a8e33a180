package main

import (
	"context"
	"net/rpc"
	"os/exec"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/go-plugin"
	"go.opentelemetry.io/contrib/instrumentation/google.golang.org/grpc/otelgrpc"
	"google.golang.org/grpc"

	"github.com/goplugin/goplugin"
	benchv1 "github.com/goplugin/goplugin/interop/bench/gen/bench/v1"
	"github.com/goplugin/goplugin/interop/bench/netrpc"
	"github.com/goplugin/goplugin/interop/bench/tracing"
)

// small is the size of a message in the comparison with go-plugin's defaults.
const small = 100

// defaults prints the table that compares goplugin with go-plugin as that comes: with no TLS, and on
// net/rpc unless a row needs gRPC.
func (b *bench) defaults(ctx context.Context) {
	ours := func() *host { return ourHost(ctx, b.path("ours")) }
	overRPC := func() *host { return rpcHost(b.path("theirsrpc")) }
	overGRPC := func() *host { return stockHost(ctx, b.path("theirs"), false) }
	handler := otelgrpc.NewClientHandler(tracing.Options()...)
	oursTraced := func() *host {
		return ourHost(ctx, b.path("traced"), goplugin.WithMiddleware(goplugin.Middleware{ClientStats: handler}))
	}
	theirsTraced := func() *host { return stockHost(ctx, b.path("traced"), false, grpc.WithStatsHandler(handler)) }
	heading := sync.OnceFunc(func() { b.printf("\n| Measure | goplugin | go-plugin | Ratio |\n|---|---|---|---|\n") })
	for _, r := range []struct {
		name         string
		measure      func(launcher) sampler
		ours, theirs launcher
	}{
		{"net/rpc: unary, back to back", b.unary(small, 1), ours, overRPC},
		{"net/rpc: one call a millisecond", b.sparse, ours, overRPC},
		{"net/rpc: four plugins in a chain", b.chain, ours, overRPC},
		{"net/rpc: 200 callers, time a call", b.unary(small, 200), ours, overRPC},
		{"net/rpc: launch to first reply", b.firstReply, ours, overRPC},
		{"gRPC: unary with otelgrpc on both sides", b.unary(small, 1), oursTraced, theirsTraced},
		{"gRPC: a stream of three messages", b.list(3), ours, overGRPC},
		{"gRPC: a bidirectional stream in lock step", b.lockStep, ours, overGRPC},
		{"gRPC: a stream of 50,000 messages", b.list(50_000), ours, overGRPC},
	} {
		if b.only.MatchString(r.name) {
			heading()
			b.printPair(r.name, r.measure(r.ours), r.measure(r.theirs))
		}
	}
}

func rpcHost(path string, changes ...func(*plugin.ClientConfig)) *host {
	cmd := exec.Command(path)
	config := &plugin.ClientConfig{
		HandshakeConfig: netrpc.Handshake, Plugins: netrpc.Plugins, Cmd: cmd, Logger: hclog.NewNullLogger(),
	}
	for _, change := range changes {
		change(config)
	}
	p := plugin.NewClient(config)
	client := must(must(p.Client()).Dispense("bench")).(*rpc.Client)
	return &host{pid: cmd.Process.Pid, close: p.Kill, echo: func(req *benchv1.Data) (*benchv1.Data, error) {
		return echoOverRPC(client, req)
	}}
}

// sparse times calls alone, and not the pauses between them.
func (b *bench) sparse(launch launcher) sampler {
	h := launch()
	call := echo(h, small)
	return sampler{done: h.close, sample: func() float64 {
		var times []float64
		b.repeat(1, func() {
			time.Sleep(time.Millisecond)
			start := time.Now()
			call()
			times = append(times, microseconds(start))
		})
		return median(times)
	}}
}

// chain passes a message through four plugins, one after the other.
func (b *bench) chain(launch launcher) sampler {
	hosts := []*host{launch(), launch(), launch(), launch()}
	first := &benchv1.Data{Data: make([]byte, small)}
	pass := func() {
		data := first
		for _, h := range hosts {
			data = must(h.echo(data))
		}
		expect(len(data.GetData()), small)
	}
	return sampler{sample: func() float64 { return b.repeat(1, pass) }, done: func() {
		for _, h := range hosts {
			h.close()
		}
	}}
}

// list opens a stream, and reads it to its end.
func (b *bench) list(messages int) func(launcher) sampler {
	return func(launch launcher) sampler {
		h := launch()
		read := func() {
			total := 0
			check(h.list(int64(messages), func(data *benchv1.Data) { total += len(data.GetData()) }))
			expect(total, messages*small)
		}
		return sampler{done: h.close, sample: func() float64 { return b.repeat(1, read) }}
	}
}

func (b *bench) lockStep(launch launcher) sampler {
	h := launch()
	chat, message := h.chat(), &benchv1.Data{Data: make([]byte, small)}
	exchange := func() {
		check(chat.Send(message))
		expect(len(must(chat.Recv()).GetData()), small)
	}
	return sampler{done: h.close, sample: func() float64 { return b.repeat(1, exchange) }}
}
