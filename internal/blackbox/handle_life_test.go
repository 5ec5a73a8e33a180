package blackbox_test

import (
	"context"
	"errors"
	"io"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/internal/testplugin/probev1/probev1plugin"
)

func init() {
	moreOps["dial-broker"] = func(_ *probe, ctx context.Context, req *message) (*message, error) {
		conn, closer, err := goplugin.BrokerDial(ctx, goplugin.Host(ctx), uint32(req.GetNumber()))
		if err != nil {
			return nil, err
		}
		return req, errors.Join(exerciseStreams(ctx, conn), closer.Close())
	}
}

func TestHandlesLastWithTheirProcessThroughAReload(t *testing.T) {
	r := newRig(t)
	client, plugin := r.launch("", goplugin.WithGracePeriod(time.Millisecond))
	talk := goplugin.Converse(r.ctx, client.Both)
	next := func(req *message) *message {
		r.ok(talk.Send(req))
		resp, err := talk.Recv()
		r.ok(err)
		return resp
	}
	readers := func(text string) io.Reader {
		reader, err := goplugin.OpenReader(r.ctx, plugin, next(&message{Op: "reader", Text: text}).GetInner().GetReaders()[0])
		r.ok(err)
		return reader
	}
	early, unread := readers("early"), readers("unread")
	sent, sentLease := r.shareReader(plugin, strings.NewReader("sent"))
	next(&message{Readers: sent})
	unsent, unsentLease := r.shareReader(plugin, strings.NewReader("unsent"))

	r.ok(plugin.Reload(r.ctx, self()))
	all, err := io.ReadAll(io.MultiReader(early, readers(" late")))
	r.ok(err)
	equal(r, string(all), "early late")
	instance, _, err := goplugin.OpenService(plugin, probev1plugin.ProbeSpec, next(&message{Op: "instance"}).GetServices()["it"])
	r.ok(err)
	differs(r, "the process of a service that the old stream shared", int(r.do(instance, &message{Op: "pid"}).GetNumber()), plugin.PID())

	// The old process never opened this handle, but was sent it.
	r.is(errOf(client.Do(r.ctx, &message{Op: "read", Readers: sent})), goplugin.ErrInvalidHandle)
	r.ok(talk.Close())
	receive(r, sentLease.Done())
	r.is(errOf(unread.Read(make([]byte, 1))), goplugin.ErrInvalidHandle)
	r.is(errOf(instance.Do(r.ctx, &message{})), goplugin.ErrInvalidHandle)
	equal(r, string(r.do(client, &message{Op: "read", Readers: unsent}).GetData()), "unsent")
	receive(r, unsentLease.Done())
}

func TestHandleOfAReplayedCallSurvivesTheCrash(t *testing.T) {
	onEveryCarrier(t, func(r *rig) {
		client, plugin := r.launch("", quickRestart(1))
		handles, _ := r.shareReader(plugin, strings.NewReader("data"))
		var resp *message
		replayed := r.background(func() (err error) {
			resp, err = client.Repeatable(r.ctx, &message{Op: "after-gate", Inner: &message{Op: "read", Readers: handles}})
			return err
		})
		r.logs.await(r, "blocked")
		r.kill(plugin.PID())
		r.logs.await(r, "blocked")
		r.openGate(plugin.PID())
		r.ok(replayed())
		equal(r, string(resp.GetData()), "data")
	})
}

func TestHandleInAHostServicesReplyEndsWithItsProcess(t *testing.T) {
	r := newRig(t)
	leases := make(chan *goplugin.Lease, 1)
	client, plugin := r.launch("", servingFunc(func(ctx context.Context, _ *message) (*message, error) {
		handle, lease, err := goplugin.ShareReader(context.WithoutCancel(ctx), goplugin.Caller(ctx), strings.NewReader(""))
		leases <- lease
		return &message{Readers: readers(handle)}, err
	}))
	r.do(client, callback(nil))
	r.ok(plugin.Reload(r.ctx, self()))
	receive(r, receive(r, leases).Done())
}

func TestCallbacksSurviveACleanerOfTemporaryFiles(t *testing.T) {
	r := newRig(t)
	client, plugin := r.launch("", serving(newProbe()))
	r.ok(os.RemoveAll(r.socketDir()))
	r.do(client, callback(callback(nil)))
	handles, _ := r.shareReader(plugin, strings.NewReader("data"))
	r.do(client, &message{Op: "read", Readers: handles})
	id, lease, err := goplugin.BrokerOffer(r.ctx, plugin, probev1plugin.BindProbe(newProbe()))
	r.ok(err)
	r.do(client, &message{Op: "dial-broker", Number: int64(id)})
	lease.Release()
	r.ok(errors.Join(plugin.Close(), r.leftovers()))
}
