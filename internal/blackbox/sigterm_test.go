//go:build unix

package blackbox_test

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/goplugin/goplugin"
)

func init() {
	moreTraits["shutdown-calls-back"] = func(p *probe) []goplugin.ServeOption {
		return []goplugin.ServeOption{goplugin.OnShutdown(func(ctx context.Context) error {
			slog.Info("hook done", "error", errOf(p.Do(ctx, callback(&message{Inner: &message{}}))))
			return nil
		})}
	}
}

func TestSIGTERMWithAHookThatNeverReturns(t *testing.T) {
	r := newRig(t)
	events, expect := r.watchEvents()
	client, plugin := r.launch("shutdown-hangs,long-grace", quickRestart(1), events,
		goplugin.WithGracePeriod(0), goplugin.WithHealthCheck(10*time.Millisecond, patience))
	old := plugin.PID()
	r.signal(old, syscall.SIGTERM)
	r.awaitState(plugin, goplugin.StateStopping)
	differs(r, "the process that answers", int(r.do(client, &message{Op: "pid"}).GetNumber()), old)
	r.says(expect(started, crashed).Err, "goplugin.WithGracePeriod")
}

func TestSIGTERMThenFreezing(t *testing.T) {
	r := newRig(t)
	client, plugin := r.launch("long-grace", quickRestart(1), goplugin.WithGracePeriod(time.Second))
	inFlight := r.block(r.ctx, client.Do)
	r.signal(plugin.PID(), syscall.SIGTERM)
	r.awaitState(plugin, goplugin.StateStopping)
	r.freeze(plugin.PID())
	r.contains(as[*goplugin.CrashError](r, inFlight()).Reason, "began to stop but did not exit")
	r.do(client, &message{})
}

func TestSIGTERMUnderLoadFailsNoCall(t *testing.T) {
	onEveryCarrier(t, func(r *rig) {
		const signals = 12
		events, expect := r.watchEvents()
		client, plugin := r.launch("", quickRestart(signals), events, serving(newProbe()))
		var stop atomic.Bool
		var callers []func() error
		for range 8 {
			callers = append(callers, r.background(func() (err error) {
				for err == nil && !stop.Load() {
					handle, lease, shareErr := goplugin.ShareReader(r.ctx, plugin, strings.NewReader("data"))
					if shareErr != nil {
						return shareErr
					}
					err = errors.Join(errOf(client.Do(r.ctx, &message{})), errOf(client.Do(r.ctx, callback(callback(nil)))),
						exerciseClient(r.ctx, client), errOf(client.Do(r.ctx, &message{Op: "read", Readers: readers(handle)})))
					lease.Release()
				}
				return err
			}))
		}
		for pid, n := expect(started).PID, 0; n < signals; n++ {
			r.ok(exerciseClient(r.ctx, client))
			r.signal(pid, syscall.SIGTERM)
			pid = expect(crashed, restarting, started).PID
		}
		stop.Store(true)
		for _, caller := range callers {
			r.ok(caller())
		}
	})
}

// The next process cannot start before the hook has returned, so the hook's nested call must not wait for that process.
func TestShutdownHookCannotWaitForItsSuccessor(t *testing.T) {
	r := newRig(t)
	host := new(reentrant)
	client, plugin := r.launch("shutdown-calls-back,long-grace", quickRestart(1), serving(host), goplugin.WithGracePeriod(patience))
	host.client.Store(&client)
	r.signal(plugin.PID(), syscall.SIGTERM)
	r.contains(r.logs.await(r, "hook done"), "is stopping")
}

func TestCallsThatWaitForTheNextProcessLeaveTheLimitToTheOldOne(t *testing.T) {
	r := newRig(t)
	client, plugin := r.launch("long-grace", quickRestart(1), goplugin.WithMaxConcurrentCalls(1), goplugin.WithGracePeriod(patience))
	var waiting func() error
	r.ok(client.Down(r.ctx, &message{Number: 20}, func(*message) error {
		if waiting == nil {
			r.signal(plugin.PID(), syscall.SIGTERM)
			r.awaitState(plugin, goplugin.StateStopping)
			waiting = r.background(func() error { return errOf(client.Do(r.ctx, &message{})) })
			// By the time that this call has timed out, the call above is waiting too.
			ctx, cancel := context.WithTimeout(r.ctx, 100*time.Millisecond)
			defer cancel()
			r.is(errOf(client.Do(ctx, &message{})), context.DeadlineExceeded)
		}
		return nil
	}))
	r.ok(waiting())
}
