package blackbox_test

import (
	"context"
	"errors"
	"os"
	"testing"
	"time"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/internal/testplugin/probev1/probev1plugin"
)

func serving(host probev1plugin.Probe) goplugin.LaunchOption {
	return goplugin.WithHostServices(probev1plugin.BindProbe(host))
}

func callback(inner *message) *message { return &message{Op: "callback", Inner: inner} }

func TestHostServices(t *testing.T) {
	onEveryCarrier(t, func(r *rig) {
		client, plugin := r.launch("requires", serving(newProbe()))
		r.do(client, &message{Op: "callback-streams"})
		nested := &message{Op: "pid"}
		for depth := range 6 {
			want := []int{plugin.PID(), os.Getpid()}[depth%2]
			equal(r, int(r.do(client, nested).GetNumber()), want)
			nested = callback(nested)
		}
		left := time.Duration(r.do(client, callback(&message{Op: "deadline"})).GetNumber())
		above(r, "the time left to the host's handler", left, 0)
		atMost(r, "the time left to the host's handler", left, patience)
		r.says(errOf(client.Do(r.ctx, callback(&message{Op: "panic"}))), "the call failed")
		r.do(client, callback(&message{}))
	})
}

// waiter is a host service that reports how its call ends.
type waiter struct {
	probev1plugin.UnimplementedProbe
	events chan error
}

func (w waiter) Do(ctx context.Context, _ *message) (*message, error) {
	w.events <- nil
	<-ctx.Done()
	w.events <- ctx.Err()
	return nil, ctx.Err()
}

func TestCallbackEndsWithItsCause(t *testing.T) {
	onEveryCarrier(t, func(r *rig) {
		host := waiter{events: make(chan error, 2)}
		client, plugin := r.launch("", serving(host))
		ctx, cancel := context.WithCancel(r.ctx)
		result := r.background(func() error { return errOf(client.Do(ctx, callback(nil))) })
		r.ok(receive(r, host.events))
		cancel()
		r.is(receive(r, host.events), context.Canceled)
		r.is(result(), context.Canceled)

		result = r.background(func() error { return errOf(client.Do(r.ctx, callback(nil))) })
		r.ok(receive(r, host.events))
		r.kill(plugin.PID())
		r.is(receive(r, host.events), context.Canceled)
		_ = as[*goplugin.CrashError](r, result())
	})
}

func TestHostFromTheStartHook(t *testing.T) {
	r := newRig(t)
	host := newProbe()
	client, plugin := r.launch("background", serving(host))
	equal(r, r.do(client, &message{Op: "pid"}).GetText(), "from the hook")
	r.openGate(plugin.PID())
	r.contains(r.logs.await(r, "background done"), "ok=true")
	equal(r, host.setting.Load(), "from the background")
}

func TestMissingHostService(t *testing.T) {
	r := newRig(t)
	_ = r.failLaunch(self(), "requires", goplugin.PhaseStart, "requires the host service probe.v1.Probe; pass a binding to goplugin.WithHostServices")
	client, _ := r.launch("")
	err := errOf(client.Do(r.ctx, callback(nil)))
	r.is(err, errors.ErrUnsupported)
	r.says(err, "the host does not serve probe.v1.Probe")

	// A host that was built before the service gained a method.
	old := *probev1plugin.ProbeSpec
	old.Methods = old.Methods[:1]
	client, _ = r.launch("", goplugin.WithHostServices(old.Bind(newProbe())))
	r.do(client, callback(nil))
	r.is(errOf(client.Do(r.ctx, &message{Op: "callback-streams"})), errors.ErrUnsupported)
}

func TestHostOutsideAPlugin(t *testing.T) {
	r := newRig(t)
	for _, nobody := range []goplugin.Peer{goplugin.Host(r.ctx), goplugin.Caller(r.ctx)} {
		r.is(errOf(probev1plugin.DispenseProbe(nobody)), errors.ErrUnsupported)
		r.is(nobody.Invoke(r.ctx, "/probe.v1.Probe/Do", &message{}, &message{}), errors.ErrUnsupported)
		r.check(!nobody.Capabilities().Known, "a peer that does not exist has known capabilities: %+v", nobody.Capabilities())
	}
}
