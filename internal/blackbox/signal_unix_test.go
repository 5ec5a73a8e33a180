//go:build unix

package blackbox_test

import (
	"context"
	"errors"
	"fmt"
	"syscall"
	"testing"
	"time"

	"github.com/goplugin/goplugin"
)

func init() {
	drains["SIGTERM"] = drain{func(r *rig, p *goplugin.Plugin) { r.signal(p.PID(), syscall.SIGTERM) }, goplugin.StateStopping}
}

func TestCtrlCLeavesThePluginToTheHost(t *testing.T) {
	r := newRig(t)
	host := r.startHost("plain")
	r.signal(-host.Process.Pid, syscall.SIGINT)
	r.ok(errOf(fmt.Fprintln(host.stdin, "pid")))
	host.expectSuccess(r)
	r.ok(host.stdin.Close())
	r.ok(host.Wait())

	// A foreign host shares its process group, so the signal does arrive.
	client, plugin := r.launch("")
	equal(r, int(r.do(client, &message{Op: "session"}).GetNumber()), plugin.PID()) // So it has no terminal.
	r.signal(plugin.PID(), syscall.SIGINT)
	inFlight := r.block(r.ctx, client.Do)
	r.signal(plugin.PID(), syscall.SIGUSR1)
	r.ok(inFlight())
	r.do(client, &message{})
	equal(r, r.logs.count("cleaned up"), 0)
}

func TestSIGTERMIsGraceful(t *testing.T) {
	onEveryCarrier(t, func(r *rig) {
		client, plugin := r.launch("long-grace", serving(newProbe()))
		// What is left of this call is nested calls and a reply that takes a while to write.
		rest := callback(callback(&message{Op: "make", Number: 16 << 20}))
		inFlight := r.background(func() error { return errOf(client.Do(r.ctx, &message{Op: "after-gate", Inner: rest})) })
		r.logs.await(r, "blocked")
		r.signal(plugin.PID(), syscall.SIGTERM)
		// Once the plugin is stopping, a new call waits to hear how it ended.
		r.eventually("it refuses new calls", func() error {
			ctx, cancel := context.WithTimeout(r.ctx, 300*time.Millisecond)
			defer cancel()
			if _, err := client.Do(ctx, &message{}); !errors.Is(err, context.DeadlineExceeded) {
				return fmt.Errorf("the call gave %w", err)
			}
			return nil
		})
		r.signal(plugin.PID(), syscall.SIGUSR1)
		r.ok(inFlight())
		receive(r, plugin.Done())
		equal(r, as[*goplugin.CrashError](r, plugin.Err()).ExitCode, 0)
		equal(r, r.logs.count("cleaned up"), 1)
	})
}

func TestCrashWhileGrandchildHoldsThePipes(t *testing.T) {
	onEveryCarrier(t, func(r *rig) {
		client, _ := r.launch("")
		r.do(client, &message{Op: "child"})
		// One that has left the process group cannot be killed, but must not hold the host up.
		escaped := r.do(client, &message{Op: "escaped-child"}).GetNumber()
		defer r.signal(int(escaped), syscall.SIGKILL)
		err := errOf(client.Do(r.ctx, &message{Op: "exit", Number: 1, Text: "last words"}))
		equal(r, as[*goplugin.CrashError](r, err).Stderr, "last words")
	})
}

func TestCallRefusedDuringSIGTERMIsRepeated(t *testing.T) {
	onEveryCarrier(t, func(r *rig) {
		client, plugin := r.launch("short-grace", quickRestart(5))
		old := plugin.PID()
		inFlight := r.block(r.ctx, client.Do)
		r.signal(old, syscall.SIGTERM)
		// The call that holds the plugin up ends with its grace period. Each of these is answered by one process or the other.
		for int(r.do(client, &message{Op: "pid"}).GetNumber()) == old {
			r.ok(r.ctx.Err())
		}
		_ = as[*goplugin.CrashError](r, inFlight())
	})
}

func TestCallDuringShutdownHooksIsRepeated(t *testing.T) {
	onEveryCarrier(t, func(r *rig) {
		client, plugin := r.launch("shutdown-waits,short-grace", quickRestart(5), goplugin.WithGracePeriod(2*time.Second))
		old := plugin.PID()
		r.signal(old, syscall.SIGTERM)
		r.logs.await(r, "hook waiting")
		differs(r, "the PID that answers while the old process stops", int(r.do(client, &message{Op: "pid"}).GetNumber()), old)
		r.signal(plugin.PID(), syscall.SIGUSR1)
	})
}
