package main

import (
	"context"
	"net/rpc"
	"os"
	"os/exec"
	"sync"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/go-plugin"

	"github.com/goplugin/goplugin/interop/bench/ledger"
	"github.com/goplugin/goplugin/interop/bench/ledger/ledgerplugin"
	"github.com/goplugin/goplugin/interop/bench/netrpc"
)

// wrapped prints the table that compares a wrapped interface with go-plugin's net/rpc, with no TLS.
func (b *bench) wrapped(ctx context.Context) {
	path := b.path("ledger")
	prepare := sync.OnceFunc(func() {
		const source = "github.com/goplugin/goplugin/interop/bench/ledger/plugin"
		build := exec.Command("go", "build", "-o", path, source)
		build.Stderr = os.Stderr
		check(build.Run())
		b.printf("\n| Measure | goplugin wrap | go-plugin, net/rpc | Ratio |\n|---|---|---|---|\n")
	})
	for _, r := range []struct {
		name  string
		count int
	}{{"Wrapped: one record each way", 1}, {"Wrapped: 1,000 records each way", 1000}} {
		if !b.only.MatchString(r.name) {
			continue
		}
		prepare()
		ours, process, err := ledgerplugin.LaunchStore(ctx, path)
		check(err)
		client := plugin.NewClient(&plugin.ClientConfig{
			HandshakeConfig: netrpc.Handshake, Plugins: netrpc.Plugins,
			Cmd: exec.Command(path, "net/rpc"), Logger: hclog.NewNullLogger(),
		})
		theirs := rpcStore{must(must(client.Client()).Dispense("bench")).(*rpc.Client)}
		stop := func() { check(process.Close()) }
		b.printPair(r.name, b.swap(ours, r.count, stop), b.swap(theirs, r.count, client.Kill))
	}
}

func (b *bench) swap(store ledger.Store, count int, done func()) sampler {
	given := ledger.Make(count)
	call := func() {
		got := must(store.Swap(given))
		expect(got[count-1].ID+len(got[count-1].Labels), count+2)
	}
	return sampler{done: done, sample: func() float64 { return b.repeat(1, call) }}
}

type rpcStore struct{ client *rpc.Client }

func (s rpcStore) Swap(given []ledger.Record) (reply []ledger.Record, err error) {
	err = s.client.Call("Plugin.Swap", given, &reply)
	return reply, err
}
