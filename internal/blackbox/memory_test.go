package blackbox_test

import (
	"bytes"
	"context"
	"fmt"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/internal/testplugin/probev1/probev1plugin"
)

func init() {
	moreOps["bomb"] = func(_ *probe, _ context.Context, req *message) (*message, error) { return bomb(req.GetNumber()), nil }
	moreOps["bomb-host"] = func(p *probe, ctx context.Context, req *message) (*message, error) {
		return p.Do(ctx, callback(bomb(req.GetNumber())))
	}
	moreOps["heap"] = func(*probe, context.Context, *message) (*message, error) {
		return &message{Number: heapAfterOneCollection()}, nil
	}
	// Each of these makes 256 calls to the host at once, which never end by themselves.
	moreOps["flood-streams"] = flooding(func(ctx context.Context, host goplugin.Peer, req *message) error {
		client, _ := probev1plugin.DispenseProbe(host)
		return errOf(client.Up(ctx, func() (*message, error) { return &message{Data: req.GetData()}, nil }))
	})
	moreOps["flood-requests"] = flooding(func(ctx context.Context, host goplugin.Peer, req *message) error {
		return host.Invoke(ctx, "/probe.v1.Probe/Do", &message{Data: req.GetData()}, new(message))
	})
	moreOps["flood-metadata"] = flooding(func(ctx context.Context, host goplugin.Peer, req *message) error {
		return host.Invoke(metadata.AppendToOutgoingContext(ctx, "k", string(req.GetData())), "/probe.v1.Probe/Do", &message{}, new(message))
	})
	moreOps["flood-ticks"] = flooding(func(ctx context.Context, host goplugin.Peer, _ *message) error {
		client, _ := probev1plugin.DispenseProbe(host)
		return client.Down(ctx, &message{}, discard)
	})
	moreOps["download"] = func(_ *probe, ctx context.Context, req *message) (*message, error) {
		client, _ := probev1plugin.DispenseProbe(goplugin.Host(ctx))
		return req, client.Down(ctx, &message{Number: req.GetNumber()}, discard)
	}
	moreOps["upload"] = func(_ *probe, ctx context.Context, req *message) (*message, error) {
		client, _ := probev1plugin.DispenseProbe(goplugin.Host(ctx))
		return client.Up(ctx, from(slices.Repeat([]*message{{Number: 1, Data: req.GetData()}}, int(req.GetNumber()))...))
	}
	moreOps["flood-replies"] = flooding(func(ctx context.Context, host goplugin.Peer, _ *message) error {
		stream, err := host.NewStream(ctx, &grpc.StreamDesc{}, "/probe.v1.Probe/Repeatable")
		if err != nil {
			return err
		}
		if err = stream.SendMsg(&message{}); err != nil {
			return err
		}
		if header, _ := stream.Header(); header == nil { // The host has refused, so there is no reply to leave unread.
			return stream.RecvMsg(new(message))
		}
		<-ctx.Done()
		return ctx.Err()
	})
}

// bomb is size bytes on the wire, all of them empty elements of the field readers.
func bomb(size int64) *message {
	m := new(message)
	m.ProtoReflect().SetUnknown(bytes.Repeat(append(protowire.AppendTag(nil, 6, protowire.BytesType), 0), int(size/2)))
	return m
}

// flooding returns an op that answers with the first error of its calls, and leaves the other calls running.
func flooding(call func(context.Context, goplugin.Peer, *message) error) func(*probe, context.Context, *message) (*message, error) {
	return func(_ *probe, ctx context.Context, req *message) (*message, error) {
		errs := make(chan error, 256)
		for range cap(errs) {
			go func() { errs <- call(context.WithoutCancel(ctx), goplugin.Host(ctx), req) }()
		}
		return nil, <-errs
	}
}

// slowHost holds on to each call, whatever becomes of it, until resume is closed.
type slowHost struct {
	probev1plugin.UnimplementedProbe
	resume chan struct{}
}

func (h slowHost) Do(_ context.Context, req *message) (*message, error) {
	<-h.resume
	return req, nil
}

func (h slowHost) Up(context.Context, func() (*message, error)) (*message, error) {
	<-h.resume
	return &message{}, nil
}

var largeReply = sync.OnceValue(func() *message { return &message{Data: make([]byte, 6<<20)} })

func (slowHost) Repeatable(context.Context, *message) (*message, error) { return largeReply(), nil }

// heapSettlesBelow looks more than once, because whatever is allocated during a collection counts as live.
func (r *rig) heapSettlesBelow(limit uint64) {
	r.Helper()
	r.eventually("the host's heap has settled", func() error {
		if heap := heapInUse(); heap >= limit {
			return fmt.Errorf("it is %d bytes, want less than %d", heap, limit)
		}
		return nil
	})
}

func TestFloodsStayWithinTheBudget(t *testing.T) {
	const budget = 16 << 20
	for name, req := range map[string]*message{
		"streams of large messages": {Op: "flood-streams", Data: make([]byte, 256<<10)},
		"streams of small messages": {Op: "flood-streams", Data: make([]byte, 500)},
		"requests":                  {Op: "flood-requests", Data: make([]byte, 256<<10)},
		"metadata":                  {Op: "flood-metadata", Data: bytes.Repeat([]byte("m"), 120<<10)},
		"unread replies":            {Op: "flood-replies"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			host := slowHost{resume: make(chan struct{})}
			defer close(host.resume)
			client, plugin := r.launch("", serving(host), goplugin.WithMemoryBudget(budget), goplugin.WithGracePeriod(0))
			largeReply()
			before := heapInUse()
			err := errOf(client.Do(r.ctx, req))
			// When the host ends the plugin, a call may hear from the plugin of its broken connection first.
			if status.Code(err) == codes.Unavailable {
				receive(r, plugin.Done())
				err = as[*goplugin.CrashError](r, plugin.Err())
			}
			r.says(err, "goplugin.WithMemoryBudget")
			// A buffer is rounded up to a power of two.
			r.heapSettlesBelow(before + budget*3/2)
		})
	}
}

// ticker is a host service that sends the smallest of messages for as long as it can, once start is closed.
type ticker struct {
	probev1plugin.UnimplementedProbe
	opened, start chan struct{}
	failed        chan error
}

func (h ticker) Down(_ context.Context, _ *message, send func(*message) error) (err error) {
	h.opened <- struct{}{}
	for <-h.start; err == nil; {
		err = send(&message{})
	}
	h.failed <- err
	return err
}

func TestSmallUnreadRepliesStayWithinTheBudget(t *testing.T) {
	const budget = 16 << 20
	r := newRig(t)
	host := ticker{opened: make(chan struct{}, 256), start: make(chan struct{}), failed: make(chan error, 256)}
	client, plugin := r.launch("", serving(host), goplugin.WithMemoryBudget(budget), goplugin.WithGracePeriod(0))
	before := heapInUse()
	result := r.background(func() error { return errOf(client.Do(r.ctx, &message{Op: "flood-ticks"})) })
	for range 256 {
		receive(r, host.opened)
	}
	r.freeze(plugin.PID())
	close(host.start)
	r.says(receive(r, host.failed), "goplugin.WithMemoryBudget")
	r.heapSettlesBelow(before + budget*3/2)
	r.kill(plugin.PID())
	_ = as[*goplugin.CrashError](r, result())
}

// oneAtATime is a host service that reads only one stream at a time.
type oneAtATime struct {
	*probe
	mu sync.Mutex
}

func (h *oneAtATime) Up(ctx context.Context, recv func() (*message, error)) (*message, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.probe.Up(ctx, recv)
}

func TestSlowHostServiceSlowsItsSenders(t *testing.T) {
	r := newRig(t)
	client, _ := r.launch("", serving(&oneAtATime{probe: newProbe()}), goplugin.WithMemoryBudget(4<<20))
	var uploads []func() error
	for range 20 {
		uploads = append(uploads, r.background(func() error {
			return errOf(client.Do(r.ctx, &message{Op: "upload", Number: 32, Data: make([]byte, 32<<10)}))
		}))
	}
	for _, upload := range uploads {
		r.ok(upload())
	}
}

func TestBudgetIsGivenBack(t *testing.T) {
	r := newRig(t)
	client, plugin := r.launch("", serving(newProbe()), goplugin.WithMemoryBudget(8<<20))
	data := make([]byte, 512<<10)
	r.do(client, &message{Op: "download", Number: 60_000})
	for range 40 {
		r.do(client, callback(&message{Data: data}))
		r.do(client, &message{Op: "callback-streams"})
		r.says(errOf(client.Do(r.ctx, callback(&message{Op: "fail", Text: "boom", Data: data}))), "boom")
		handles, _ := r.shareReader(plugin, bytes.NewReader(data))
		r.do(client, &message{Op: "read", Readers: handles})
	}
}

func TestMessageThatDecodesToTooMuch(t *testing.T) {
	onEveryCarrier(t, func(r *rig) {
		client, _ := r.launch("", serving(newProbe()), goplugin.WithMemoryBudget(64<<20))
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		for _, op := range []string{"bomb", "bomb-host"} {
			err := errOf(client.Do(r.ctx, &message{Op: op, Number: 4 << 20}))
			r.says(err, "goplugin.WithMemoryBudget")
			equal(r, status.Code(err), codes.ResourceExhausted)
		}
		r.says(errOf(client.Do(r.ctx, &message{Op: "make", Number: 65 << 20})), "goplugin.WithMemoryBudget")
		runtime.ReadMemStats(&after)
		below(r, "the bytes allocated", after.TotalAlloc-before.TotalAlloc, 64<<20)
		equal(r, len(r.do(client, &message{Op: "bomb", Number: 512 << 10}).GetReaders()), 256<<10)
		equal(r, len(r.do(client, &message{Op: "make", Number: 24 << 20}).GetData()), 24<<20)
	})
}

func TestDefaultBudget(t *testing.T) {
	r := newRig(t)
	client, _ := r.launch("")
	r.says(errOf(client.Do(r.ctx, &message{Op: "bomb", Number: 32 << 20})), "memory budget of 1024 MiB")
}

func TestCallsToAFrozenPluginHoldNothing(t *testing.T) {
	onEveryCarrier(t, func(r *rig) {
		client, plugin := r.launch("")
		req := &message{Data: make([]byte, 1<<20)}
		before := heapInUse()
		r.freeze(plugin.PID())
		for _, atOnce := range []int{200, 200, 200, 200, 200} {
			errs := make([]error, atOnce)
			var calls sync.WaitGroup
			for i := range errs {
				calls.Go(func() {
					ctx, cancel := context.WithTimeout(metadata.AppendToOutgoingContext(r.ctx, "k", strings.Repeat("v", 16<<10)), 200*time.Millisecond)
					defer cancel()
					if errs[i] = errOf(client.Do(ctx, req)); i%2 == 0 {
						errs[i] = client.Down(ctx, req, discard)
					}
				})
			}
			calls.Wait()
			for _, err := range errs {
				r.is(err, context.DeadlineExceeded)
			}
		}
		r.heapSettlesBelow(before + 32<<20)
		r.thaw(plugin.PID())
		equal(r, len(r.do(client, req).GetData()), 1<<20)
	})
}

func TestHugeCallHasNoLastingCost(t *testing.T) {
	onEveryCarrier(t, func(r *rig) {
		client, _ := r.launch("")
		r.do(client, &message{Data: make([]byte, 80<<20)})
		// A pool keeps a buffer through one collection at a time, for as long as each call uses that buffer.
		var host, plugin int64
		for range 4 {
			r.do(client, &message{Data: make([]byte, 2<<20)})
			host, plugin = heapAfterOneCollection(), r.do(client, &message{Op: "heap"}).GetNumber()
		}
		below(r, "the host's heap", host, 64<<20)
		below(r, "the plugin's heap", plugin, 64<<20)
	})
}

func heapAfterOneCollection() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestOneLargeCallToTheHostIsOnlyRefused(t *testing.T) {
	r := newRig(t)
	client, _ := r.launch("", serving(newProbe()), goplugin.WithMemoryBudget(8<<20))
	err := errOf(client.Do(r.ctx, callback(&message{Data: make([]byte, 12<<20)})))
	r.says(err, "goplugin.WithMemoryBudget")
	equal(r, status.Code(err), codes.ResourceExhausted)
	r.do(client, callback(&message{Data: make([]byte, 1<<20)}))
}

func TestNextProcessGetsTheBudgetBack(t *testing.T) {
	r := newRig(t)
	defer debug.SetGCPercent(debug.SetGCPercent(-1)) // An idle host may go minutes without a collection.
	host := slowHost{resume: make(chan struct{})}
	close(host.resume)
	client, _ := r.launch("", serving(host), quickRestart(1), goplugin.WithMemoryBudget(32<<20))
	r.says(errOf(client.Do(r.ctx, &message{Op: "flood-replies"})), "goplugin.WithMemoryBudget")
	_ = as[*goplugin.CrashError](r, errOf(client.Do(r.ctx, &message{Op: "exit"})))
	r.eventually("a call to the host is answered", func() error { return errOf(client.Do(r.ctx, callback(&message{Data: make([]byte, 6<<20)}))) })
}
