package blackbox_test

import (
	"cmp"
	"context"
	"errors"
	"io"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/internal/testplugin/probev1/probev1plugin"
)

func TestConcurrencyLimit(t *testing.T) {
	onEveryCarrier(t, func(r *rig) {
		client, plugin := r.launch("", goplugin.WithMaxConcurrentCalls(3))
		var calls sync.WaitGroup
		errs := make([]error, 12)
		for i := range errs {
			calls.Go(func() {
				if i%2 == 0 {
					errs[i] = client.Down(r.ctx, &message{Op: "block"}, discard)
				} else {
					_, errs[i] = client.Do(r.ctx, &message{Op: "block"})
				}
			})
		}
		for range 3 {
			r.logs.await(r, "blocked")
		}
		ctx, cancel := context.WithTimeout(r.ctx, 100*time.Millisecond)
		defer cancel()
		r.is(errOf(client.Do(ctx, &message{})), context.DeadlineExceeded)
		r.is(client.Down(ctx, &message{}, discard), context.DeadlineExceeded)
		r.openGate(plugin.PID())
		calls.Wait()
		r.ok(errors.Join(errs...))
		equal(r, r.do(client, &message{Op: "most"}).GetNumber(), 3)
	})
}

// reentrant is a host service that calls the plugin through the host's own client.
type reentrant struct {
	probev1plugin.UnimplementedProbe
	client atomic.Pointer[probev1plugin.Probe]
}

func (h *reentrant) Do(ctx context.Context, req *message) (*message, error) {
	return (*h.client.Load()).Do(ctx, req.GetInner())
}

func TestLimitDoesNotDeadlock(t *testing.T) {
	onEveryCarrier(t, func(r *rig) {
		host := new(reentrant)
		client, _ := r.launch("", goplugin.WithMaxConcurrentCalls(1), goplugin.WithHostServices(probev1plugin.BindProbe(host)))
		host.client.Store(&client)
		nested := &message{Text: "bottom"}
		for range 3 {
			nested = &message{Op: "callback", Inner: &message{Inner: nested}}
		}
		equal(r, r.do(client, nested).GetText(), "bottom")

		again := func(*message) error { return exerciseClient(r.ctx, client) }
		r.ok(client.Down(r.ctx, &message{Number: 2}, again))
		r.ok(client.Both(r.ctx, from(&message{}), again))
		r.ok(errOf(client.Up(r.ctx, func() (*message, error) { return nil, cmp.Or(again(nil), io.EOF) })))
		r.is(client.Down(r.ctx, &message{Number: 2}, func(*message) error { return errOtherOp }), errOtherOp)
		r.do(client, &message{})
	})
}

func TestLimitWithAStreamThatIsNotReadYet(t *testing.T) {
	r := newRig(t)
	client, plugin := r.launch("", goplugin.WithMaxConcurrentCalls(1))
	stream, err := plugin.NewStream(r.ctx, &grpc.StreamDesc{ServerStreams: true}, "/probe.v1.Probe/Down")
	r.ok(err)
	r.ok(errors.Join(stream.SendMsg(&message{}), stream.CloseSend()))
	r.do(client, &message{})
	equal(r, stream.RecvMsg(new(message)), io.EOF)
}
