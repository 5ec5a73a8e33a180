//go:build unix

package blackbox_test

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"google.golang.org/grpc"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/internal/testplugin/probev1/probev1plugin"
)

var bothWays = &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}

const bothMethod = "/probe.v1.Probe/Both"

func TestSenderMayRunAheadOfItsReceiver(t *testing.T) {
	onEveryCarrier(t, func(r *rig) {
		client, _ := r.launch("")
		for size, count := range map[int]int{1: 5000, 8 << 10: 800, 6 << 20: 1} {
			talk := goplugin.Converse(r.ctx, client.Both)
			for i := range count {
				r.ok(talk.Send(&message{Number: int64(i), Data: make([]byte, size)}))
			}
			talk.CloseSend()
			for i := range count {
				response, err := talk.Recv()
				r.ok(err)
				r.check(response.GetNumber() == int64(i) && len(response.GetData()) == size, "response %d is not its request", i)
			}
			r.is(errOf(talk.Recv()), io.EOF)
			r.ok(talk.Close())
		}
	})
}

func TestFrozenReceiverStopsItsSender(t *testing.T) {
	onEveryCarrier(t, func(r *rig) {
		_, plugin := r.launch("")
		ctx, cancel := context.WithCancel(r.ctx)
		defer cancel()
		stream, err := plugin.NewStream(ctx, bothWays, bothMethod)
		r.ok(err)
		r.freeze(plugin.PID())
		defer r.signal(plugin.PID(), syscall.SIGCONT)
		const size, window = 64 << 10, 4 << 20
		sent := 0
		for request := (&message{Data: make([]byte, size)}); err == nil && sent < 10*window; sent += size {
			if sent == window-2*size {
				time.AfterFunc(100*time.Millisecond, cancel)
			}
			err = stream.SendMsg(request)
		}
		r.is(err, io.EOF)
		r.is(stream.RecvMsg(new(message)), context.Canceled)
		atMost(r, "the bytes that were sent to a frozen plugin", sent, 2*window)
	})
}

// launchWithLanes starts a plugin that has no lane yet, and may open them.
func (r *rig) launchWithLanes() (probev1plugin.Probe, *goplugin.Plugin) {
	client, plugin, err := probev1plugin.LaunchProbe(r.ctx, self(), mode(""), goplugin.WithLogger(slog.New(r.logs)))
	r.ok(err)
	r.Cleanup(func() { plugin.Close() })
	return client, plugin
}

func TestOneStreamOrOneLargeCallOpensALane(t *testing.T) {
	r := newRig(t)
	for name, call := range map[string]func(probev1plugin.Probe){
		"a stream":     func(client probev1plugin.Probe) { r.ok(client.Down(r.ctx, &message{Number: 3}, discard)) },
		"a large call": func(client probev1plugin.Probe) { r.do(client, &message{Data: make([]byte, 1<<20)}) },
	} {
		client, plugin := r.launchWithLanes()
		call(client)
		r.eventually(name+" has opened a lane", func() error {
			if idle, _ := lanesOf(plugin).Stats(); idle == 0 {
				return errors.New("none is idle")
			}
			return nil
		})
	}
}

// Quick calls make callers wait their turn for a lane. They must not wait for handlers that block.
func TestCallersThatWaitForALaneAreNotStranded(t *testing.T) {
	const callers = 150
	r := newRig(t)
	client, plugin := r.launchWithLanes()
	var quick atomic.Int64
	var all sync.WaitGroup
	for range callers {
		all.Go(func() {
			for quick.Add(1) < 5000 {
				r.do(client, &message{})
			}
			r.do(client, &message{Op: "block"})
		})
	}
	for range callers {
		r.logs.await(r, "blocked")
	}
	r.signal(plugin.PID(), syscall.SIGUSR1)
	all.Wait()
}
