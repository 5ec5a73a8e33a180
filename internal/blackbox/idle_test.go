package blackbox_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"os/exec"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/internal/testplugin/probev1/probev1plugin"
)

const (
	stopped = goplugin.EventStopped
	// briefly is an idle timeout that passes many times while a test waits for [rig.staysAwake].
	briefly = 5 * time.Millisecond
)

func (r *rig) awaitIdle(plugin *goplugin.Plugin) {
	r.Helper()
	r.eventually("the plugin is idle", func() error {
		if got := plugin.State(); got != goplugin.StateIdle {
			return fmt.Errorf("it is %v", got)
		}
		return nil
	})
}

// staysAwake has to let time pass, since it checks that something does not happen.
func (r *rig) staysAwake(plugin *goplugin.Plugin) {
	r.Helper()
	pid := plugin.PID()
	runtime.GC()
	<-time.After(20 * briefly)
	equal(r, plugin.State(), goplugin.StateReady)
	equal(r, plugin.PID(), pid)
}

func TestIdleStopAndWake(t *testing.T) {
	onEveryCarrier(t, func(r *rig) {
		events, expect := r.watchEvents()
		var hooks atomic.Int64
		client, plugin := r.launch("info", events, goplugin.WithIdleTimeout(40*briefly), goplugin.WithHealthCheck(time.Millisecond, patience),
			goplugin.WithMaxConcurrentCalls(1), goplugin.WithStartHook(func(ctx context.Context, peer goplugin.Peer) error {
				return peer.Invoke(ctx, "/probe.v1.Probe/Do", &message{Op: "set", Text: fmt.Sprint("hook ", hooks.Add(1))}, new(message))
			}))
		first := expect(started).PID
		end := expect(stopped)
		equal(r, end, goplugin.Event{Kind: stopped, Plugin: end.Plugin, PID: first, Reason: goplugin.ReasonIdle})
		r.logs.await(r, "cleaned up")
		r.eventually("nothing of the process is left", r.leftovers)

		// None of these starts a process.
		equal(r, plugin.PID(), first)
		equal(r, plugin.Capabilities().Version, "1.2.3")
		r.ok(errOf(probev1plugin.DispenseProbe(plugin)))
		r.ok(plugin.Err())
		stats := plugin.Stats()
		want := stats // This keeps the figures of the calls.
		want.State, want.Starts, want.Restarts, want.InFlight, want.Queued = goplugin.StateIdle, 1, 0, 0, 0
		want.PID, want.Uptime, want.Processes, want.Memory, want.CPUTime = 0, 0, 0, 0, 0
		equal(r, plugin.Stats(), want)

		equal(r, r.do(client, &message{Op: "pid"}).GetText(), "hook 2")
		differs(r, "the process after the idle stop", expect(started).PID, first)
		expect(stopped)
		r.ok(plugin.Reload(r.ctx, self(), goplugin.WithArgs("reloaded")))
		expect(started, stopped)
		r.contains(r.do(client, &message{Op: "process"}).GetText(), `args=["reloaded"]`)
		expect(started, stopped)

		r.ok(plugin.Close())
		equal(r, expect(ended).Reason, "")
		r.is(errOf(client.Do(r.ctx, &message{})), goplugin.ErrClosed)
		equal(r, plugin.Stats().Restarts, 0)
	})
}

func TestIdleStopCutsNothing(t *testing.T) {
	r := newRig(t)
	host := newProbe()
	client, plugin := r.launch("", goplugin.WithIdleTimeout(briefly), serving(host))
	// Each of these begins a use, and returns the function that ends it.
	for name, begin := range map[string]func() func(){
		"a call": func() func() {
			result := r.block(r.ctx, client.Do)
			return func() {
				r.openGate(plugin.PID())
				r.ok(result())
			}
		},
		"a quiet stream": func() func() {
			opened, finish := make(chan struct{}), make(chan struct{})
			result := r.background(func() error {
				return errOf(client.Up(r.ctx, func() (*message, error) {
					close(opened)
					<-finish
					return nil, io.EOF
				}))
			})
			receive(r, opened)
			return func() {
				close(finish)
				r.ok(result())
			}
		},
		"a handle of the host's": func() func() {
			handle, lease, err := goplugin.ShareReader(r.ctx, plugin, strings.NewReader("kept"))
			r.ok(err)
			r.do(client, &message{Op: "keep", Readers: readers(handle)})
			return func() {
				equal(r, string(r.do(client, &message{Op: "read-kept"}).GetData()), "kept")
				lease.Release()
			}
		},
		"a copy of a handle of the plugin's that is not open yet": func() func() {
			handle := proto.CloneOf(r.do(client, &message{Op: "reader", Text: "later"})).GetInner().GetReaders()[0]
			return func() {
				reader, err := goplugin.OpenReader(r.ctx, plugin, handle)
				r.ok(err)
				data, err := io.ReadAll(reader)
				r.ok(errors.Join(err, reader.Close()))
				equal(r, string(data), "later")
			}
		},
		"an open service of the plugin's": func() func() {
			service, closer, err := goplugin.OpenService(plugin, probev1plugin.ProbeSpec, r.do(client, &message{Op: "instance", Text: "mine"}).GetServices()["it"])
			r.ok(err)
			return func() {
				equal(r, r.do(service, &message{Op: "pid"}).GetText(), "mine")
				r.ok(closer.Close())
			}
		},
		"an offer through the broker": func() func() {
			_, lease, err := goplugin.BrokerOffer(r.ctx, plugin, probev1plugin.BindProbe(host))
			r.ok(err)
			return lease.Release
		},
		"a callback that outlasts its call": func() func() {
			r.do(client, &message{Op: "call-back-later", Inner: &message{Op: "block"}})
			return func() {
				close(host.gate)
				r.contains(r.logs.await(r, "called back"), "ok=true")
			}
		},
	} {
		t.Log(name)
		end := begin()
		r.staysAwake(plugin)
		end()
		r.awaitIdle(plugin)
	}
}

func init() {
	// The callback is a stream, whose first message shows that it has begun.
	moreOps["call-back-later"] = func(_ *probe, ctx context.Context, req *message) (*message, error) {
		host, err := probev1plugin.DispenseProbe(goplugin.Host(ctx))
		if err != nil {
			return nil, err
		}
		begun := make(chan struct{})
		go func() {
			err := host.Down(context.WithoutCancel(ctx), &message{Op: req.GetInner().GetOp(), Number: 1}, func(*message) error {
				close(begun)
				return nil
			})
			slog.Info("called back", "ok", err == nil)
		}()
		<-begun
		return req, nil
	}
}

func TestNoCallThatRacesAnIdleStopFails(t *testing.T) {
	r := newRig(t)
	client, plugin := r.launch("", goplugin.WithIdleTimeout(time.Millisecond), goplugin.WithMaxConcurrentCalls(2), serving(newProbe()))
	var callers sync.WaitGroup
	for caller := range uint64(3) {
		callers.Go(func() {
			for random := rand.New(rand.NewPCG(3, caller)); plugin.Stats().Starts < 10; {
				if err := soakCall(r.ctx, client, plugin, random); err != nil {
					t.Errorf("a call failed: %v", err)
					return
				}
				<-time.After(time.Duration(random.IntN(8000)) * time.Microsecond)
			}
		})
	}
	callers.Wait()
}

func TestFailedWakeReachesTheCallers(t *testing.T) {
	r := newRig(t)
	var broken atomic.Bool
	var tries atomic.Int64
	client, plugin := r.launch("", goplugin.WithIdleTimeout(briefly), goplugin.WithCommand(func(*exec.Cmd) error {
		if broken.Load() {
			tries.Add(1)
			return errNotFound
		}
		return nil
	}))
	r.awaitIdle(plugin)
	broken.Store(true)
	const calls = 200
	for range calls {
		err := errOf(client.Do(r.ctx, &message{}))
		r.is(as[*goplugin.LaunchError](r, err), errNotFound)
		equal(r, status.Code(err), codes.Unavailable)
	}
	below(r, "the number of starts that were tried", tries.Load(), 12)
	equal(r, plugin.Stats().Calls.Failed, calls)
	broken.Store(false)
	r.eventually("a call starts the plugin again", func() error { return errOf(client.Do(r.ctx, &message{})) })
}

// A host service that a shutdown hook has called must not wait for the next process, which waits for that hook.
func TestCallNestedInAnIdleStopDoesNotHang(t *testing.T) {
	r := newRig(t)
	launched, result := make(chan probev1plugin.Probe, 1), make(chan error, 1)
	client, _ := r.launch("shutdown-calls", goplugin.WithIdleTimeout(briefly), goplugin.WithGracePeriod(patience),
		goplugin.WithHostServices(probev1plugin.BindProbe(relay{do: func(ctx context.Context, req *message) (*message, error) {
			result <- errOf((<-launched).Do(ctx, req))
			return req, nil
		}})))
	launched <- client
	r.says(receive(r, result), "is stopping")
}

type relay struct {
	probev1plugin.UnimplementedProbe
	do func(context.Context, *message) (*message, error)
}

func (r relay) Do(ctx context.Context, req *message) (*message, error) { return r.do(ctx, req) }

func TestIdleTimeoutAndOtherHosts(t *testing.T) {
	r := newRig(t)
	_ = r.failLaunch(self(), "", goplugin.PhaseConfigure, "want a positive duration", goplugin.WithIdleTimeout(0))
	_ = r.failLaunch(self(), "", goplugin.PhaseConfigure, "remove WithIdleTimeout, or WithOutliveHost", goplugin.WithIdleTimeout(briefly), goplugin.WithOutliveHost())

	events, expect := r.watchEvents()
	_, first := r.launch("", goplugin.WithOutliveHost(), events)
	details, err := first.AttachDetails()
	r.ok(errors.Join(err, first.Detach()))
	equal(r, expect(started, ended).Reason, goplugin.ReasonDetached)
	_, second := r.launch("", goplugin.WithAttach(details), goplugin.WithIdleTimeout(briefly))
	r.staysAwake(second)
}
