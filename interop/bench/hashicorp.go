package main

import (
	"context"
	"net/rpc"
	"os/exec"
	"sync"
	"syscall"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/go-plugin"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/hashicorp"
	benchv1 "github.com/goplugin/goplugin/interop/bench/gen/bench/v1"
	"github.com/goplugin/goplugin/interop/bench/netrpc"
	"github.com/goplugin/goplugin/interop/bench/stock"
)

// hashicorp prints the table that compares package hashicorp with go-plugin alone, on the same plugins
// and stubs.
func (b *bench) hashicorp(ctx context.Context) {
	overRPC := func(c *plugin.ClientConfig) { c.HandshakeConfig, c.Plugins = netrpc.Handshake, netrpc.Plugins }
	overGRPC := func(c *plugin.ClientConfig) {
		c.HandshakeConfig, c.Plugins = stock.Handshake, stock.Plugins
		c.AllowedProtocols = []plugin.Protocol{plugin.ProtocolGRPC}
	}
	secure := func(c *plugin.ClientConfig) { c.AutoMTLS = true }
	runner := func(c *plugin.ClientConfig) { c.RunnerFunc, c.Cmd = hashicorp.Runner(c.Cmd.Path), nil }
	// Our plugins have a session of their own, which Linux may schedule as a group of its own.
	apart := func(c *plugin.ClientConfig) { c.Cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true} }
	client := func(name string, changes ...func(*plugin.ClientConfig)) launcher {
		return func() *host { return clientHost(ctx, b.path(name), changes) }
	}
	launched := func(opts ...goplugin.LaunchOption) launcher {
		return func() *host { return launchedHost(ctx, b.path("theirsrpc"), opts) }
	}
	alone, aloneSecure := client("theirsrpc", overRPC), client("theirsrpc", overRPC, secure)
	one := b.unary(small, 1)
	heading := sync.OnceFunc(func() {
		b.printf("\n| Measure | Package hashicorp | go-plugin alone | Ratio |\n|---|---|---|---|\n")
	})
	for _, r := range []struct {
		name         string
		measure      func(launcher) sampler
		ours, theirs launcher
	}{
		{"hashicorp.Runner: a net/rpc call", one, client("theirsrpc", overRPC, runner), alone},
		{
			"hashicorp.Runner: the same, both in sessions", one,
			client("theirsrpc", overRPC, runner), client("theirsrpc", overRPC, apart),
		},
		{"hashicorp.Runner: a gRPC call", one, client("theirs", overGRPC, runner), client("theirs", overGRPC)},
		{"hashicorp.Launch: Dispense and a call, no TLS", one, launched(goplugin.WithInsecurePlaintext()), alone},
		{"hashicorp.Launch: the same, both with TLS", one, launched(), aloneSecure},
		{"hashicorp.Launch: the same, both in sessions", one, launched(), client("theirsrpc", overRPC, secure, apart)},
		{"hashicorp.Launch: a call, each with its defaults", one, launched(), alone},
		{"hashicorp.Launch: 200 callers, each with its defaults", b.unary(small, 200), launched(), alone},
		{"hashicorp.Launch: Close", closing, launched(), alone},
	} {
		if b.only.MatchString(r.name) {
			heading()
			b.printPair(r.name, r.measure(r.ours), r.measure(r.theirs))
		}
	}
}

// closing times the end of a plugin that has had a call.
func closing(launch launcher) sampler {
	return sampler{done: func() {}, sample: func() float64 {
		h := launch()
		echo(h, small)()
		start := time.Now()
		h.close()
		return microseconds(start)
	}}
}

func clientHost(ctx context.Context, path string, changes []func(*plugin.ClientConfig)) *host {
	config := &plugin.ClientConfig{Cmd: exec.Command(path), Logger: hclog.NewNullLogger()}
	for _, change := range changes {
		change(config)
	}
	p := plugin.NewClient(config)
	stub := must(must(p.Client()).Dispense("bench"))
	return &host{close: p.Kill, echo: func(req *benchv1.Data) (*benchv1.Data, error) {
		if client, ok := stub.(*rpc.Client); ok {
			return echoOverRPC(client, req)
		}
		return stub.(stock.Client).Echo(ctx, req)
	}}
}

func launchedHost(ctx context.Context, path string, opts []goplugin.LaunchOption) *host {
	opts = append(opts, hashicorp.WithLogger(hclog.NewNullLogger()))
	p := must(hashicorp.Launch(ctx, path, netrpc.Handshake, netrpc.Plugins, opts...))
	return &host{close: func() { check(p.Close()) }, echo: func(req *benchv1.Data) (*benchv1.Data, error) {
		return echoOverRPC(must(hashicorp.Dispense[*rpc.Client](ctx, p, "bench")), req)
	}}
}

func echoOverRPC(client *rpc.Client, req *benchv1.Data) (*benchv1.Data, error) {
	reply := new(benchv1.Data)
	return reply, client.Call("Plugin.Echo", req.GetData(), &reply.Data)
}
