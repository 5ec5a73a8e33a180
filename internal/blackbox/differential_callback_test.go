//go:build unix

package blackbox_test

import (
	"context"
	"crypto/rand"
	"fmt"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/internal/runtime/shm"
	"github.com/goplugin/goplugin/internal/runtime/wait"
	"github.com/goplugin/goplugin/internal/testplugin/probev1/probev1plugin"
)

func init() {
	moreOps["play-back"] = func(_ *probe, ctx context.Context, req *message) (*message, error) {
		return playBack(ctx, goplugin.Host(ctx), newScript(req.GetNumber()))
	}
}

// playBack has the plugin make a script's call to its host. The reply has the transcript, and counts the calls that shared memory took.
func playBack(outer context.Context, host goplugin.Peer, s script) (*message, error) {
	ask := func(op string, attempt *message, number int64) (*message, error) {
		reply := new(message)
		return reply, host.Invoke(outer, doMethod, &message{Op: op, Inner: attempt, Text: string(s.ending), Number: number}, reply, grpc.WaitForReady(false))
	}
	shared := func() int64 { return 0 }
	if pool := lanesOf(host); pool != nil {
		for idle := 0; idle == 0; idle, _ = pool.Stats() {
			if err := warmLane(outer, host); err != nil {
				return nil, err
			}
		}
		shared = func() int64 { return int64(pool.Shared()) }
	}
	before, attempt := shared(), &message{Text: rand.Text()}
	ctx, cancel := callerContext(context.WithoutCancel(outer), s, 0)
	defer cancel()
	reply := new(message)
	opts, describeMetadata := s.callOptions()
	req := shape(&message{Op: "script", Number: s.seed, Inner: attempt}, s.requestSize, s.request)
	var err error
	returned := wait.Go(func() { err = host.Invoke(metadata.NewOutgoingContext(ctx, s.outgoing), s.method, req, reply, opts...) })
	if s.ending == cancelled {
		if _, err := ask("await-script", attempt, 0); err != nil {
			return nil, err
		}
		cancel()
	}
	<-returned
	var succeeded int64
	if err == nil {
		succeeded = 1
	} else {
		reply = nil
	}
	view, viewErr := ask("witness", attempt, succeeded)
	return &message{Number: shared() - before, Text: fmt.Sprintf("reply: %s\n%s\n%s\n%s", briefMessage(reply),
		describeError(err, s, 0), describeMetadata(err), view.GetText())}, viewErr
}

// TestCallbackCarriersLookAlike is [TestCarriersLookAlike] for calls from the plugin to the host.
func TestCallbackCarriersLookAlike(t *testing.T) {
	if !shm.Supported {
		t.Skip("this system shares no memory")
	}
	r := newRig(t)
	r.ctx = t.Context()
	launch := func(carrier goplugin.LaunchOption) probev1plugin.Probe {
		client, plugin, err := probev1plugin.LaunchProbe(r.ctx, self(), carrier, sentinels, mode("scripted"), goplugin.WithName("probe"),
			goplugin.WithMaxMessageSize(highLimit), goplugin.WithHostServices(probev1plugin.BindProbe(newProbe())),
			goplugin.WithMiddleware(goplugin.Middleware{UnaryServer: interceptScript}))
		r.ok(err)
		r.Cleanup(func() { r.ok(plugin.Close()) })
		return client
	}
	overGRPC, overShared := launch(goplugin.WithoutSharedMemory()), launch(goplugin.WithLaunchOptions())
	var played, shared int64
	for seed := *differentialSeed; played < int64(*differentialCalls)*2; seed++ {
		if s := newScript(seed); s.method != doMethod || s.ending == timedOut || s.ending == killed {
			continue
		}
		req := &message{Op: "play-back", Number: seed}
		want, got := r.do(overGRPC, req), r.do(overShared, req)
		if played, shared = played+1, shared+got.GetNumber(); got.GetText() != want.GetText() {
			t.Errorf("the callback with seed %d differs:\n%s", seed, contrast(want.GetText(), got.GetText(), "shared"))
		}
	}
	above(r, "the callbacks that shared memory took", shared, played/2)
}
