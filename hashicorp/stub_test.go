package hashicorp_test

import (
	"context"
	"errors"
	"net/rpc"
	"runtime"
	"testing"

	"github.com/hashicorp/go-plugin"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/hashicorp"
)

func TestBrokenStubNeverLosesItsSetUp(t *testing.T) {
	p := launch(t, goplugin.WithStartHook(func(ctx context.Context, peer goplugin.Peer) error {
		stub, err := hashicorp.Dispense[*probe](ctx, peer, "probe")
		if err == nil {
			_, err = stub.do("set", "configured")
		}
		return err
	}))
	for cause, spoil := range map[string]func(*rpc.Client){
		"request could not be sent: gob": func(c *rpc.Client) { fails(t, c.Call("Plugin.Do", func() {}, nil), "gob") },
		"reply could not be read: gob": func(c *rpc.Client) {
			fails(t, c.Call("Plugin.Do", Request{Op: "pid"}, new(int)), "reading body")
		},
		"the host has closed the stub": func(c *rpc.Client) { check(t, c.Close()) },
	} {
		spoil(dispense(t, p).client)
		_, err := hashicorp.Dispense[*probe](t.Context(), p, "probe")
		fails(t, err, rpc.ErrShutdown, cause, "reload the plugin")
		equal(t, "calls in flight", p.Stats().InFlight, 0)
		check(t, p.Reload(t.Context(), self(t)))
		equal(t, "the state after a reload", do(t, p, "get", ""), "configured")
	}
}

// faultyPlugin has a Client method that first calls a function.
type faultyPlugin struct {
	probePlugin
	before func() error
}

func (f *faultyPlugin) Client(broker *plugin.MuxBroker, client *rpc.Client) (any, error) {
	return &probe{broker, client}, f.before()
}

func TestClientMethodThatFails(t *testing.T) {
	faulty := new(faultyPlugin)
	p := must(hashicorp.Launch(t.Context(), self(t), handshake, plugin.PluginSet{"probe": faulty}))(t)
	defer func() { check(t, p.Close()) }()
	for want, before := range map[string]func() error{
		"the Client method of *hashicorp_test.faultyPlugin panicked: boom": func() error { panic("boom") },

		"runtime.Goexit": func() error { runtime.Goexit(); return nil },
		"not yet":        func() error { return errors.New("not yet") },
	} {
		faulty.before = before
		_, err := hashicorp.Dispense[*probe](t.Context(), p, "probe")
		fails(t, err, want)
	}
	faulty.before = func() error { return nil }
	equal(t, "the answer of a later stub", do(t, p, "echo", "hi"), "hi")
}
