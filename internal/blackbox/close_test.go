package blackbox_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/internal/testplugin/probev1/probev1plugin"
)

// closeInBackground returns once the plugin refuses new calls.
func (r *rig) closeInBackground(client probev1plugin.Probe, plugin *goplugin.Plugin) func() error {
	closed := r.background(plugin.Close)
	r.eventually("Close has begun", func() error {
		if _, err := client.Do(r.ctx, &message{}); !errors.Is(err, goplugin.ErrClosed) {
			return fmt.Errorf("the call gave %w", err)
		}
		return nil
	})
	return closed
}

func TestCloseDrains(t *testing.T) {
	onEveryCarrier(t, func(r *rig) {
		client, plugin := r.launch("", goplugin.WithGracePeriod(patience))
		inFlight := r.block(r.ctx, client.Do)
		closed := r.closeInBackground(client, plugin)
		equal(r, plugin.Err(), nil)
		r.openGate(plugin.PID())
		r.ok(inFlight())
		r.ok(closed())
		r.is(plugin.Err(), goplugin.ErrClosed)
		r.is(client.Down(r.ctx, &message{}, discard), goplugin.ErrClosed)
		r.is(plugin.Reload(r.ctx, self()), goplugin.ErrClosed)
		r.ok(r.leftovers())
	})
}

func TestCloseCutsOffAfterTheGracePeriod(t *testing.T) {
	for _, op := range []string{"block", "stuck"} {
		t.Run(op, func(t *testing.T) {
			onEveryCarrier(t, func(r *rig) {
				client, plugin := r.launch("", goplugin.WithGracePeriod(20*time.Millisecond))
				unary := r.background(func() error { return errOf(client.Do(r.ctx, &message{Op: op})) })
				stream := r.background(func() error { return client.Down(r.ctx, &message{Op: op}, discard) })
				r.logs.await(r, "blocked")
				r.logs.await(r, "blocked")
				r.ok(plugin.Close())
				r.is(unary(), goplugin.ErrClosed)
				r.is(stream(), goplugin.ErrClosed)
				equal(r, r.logs.count("cleaned up"), 1)
			})
		})
	}
}

func TestCloseLetsNestedCallsFinish(t *testing.T) {
	r := newRig(t)
	host := newProbe()
	client, plugin := r.launch("", goplugin.WithHostServices(probev1plugin.BindProbe(host)), goplugin.WithGracePeriod(patience))
	talk := goplugin.Converse(r.ctx, client.Both)
	r.ok(talk.Send(&message{}))
	r.ok(errOf(talk.Recv()))
	closed := r.closeInBackground(client, plugin)
	r.ok(talk.Send(&message{Op: "callback", Inner: &message{Op: "callback"}}))
	r.ok(errOf(talk.Recv()))
	r.ok(talk.Close())
	r.ok(closed())
}

func TestConcurrentClose(t *testing.T) {
	r := newRig(t)
	host := newProbe()
	_, plugin := r.launch("shutdown-calls", goplugin.WithHostServices(probev1plugin.BindProbe(host)))
	var results []func() error
	for range 10 {
		results = append(results, r.background(func() error { return errors.Join(plugin.Close(), r.leftovers()) }))
	}
	for _, result := range results {
		r.ok(result())
	}
	r.ok(plugin.Close())
	equal(r, r.logs.count("cleaned up"), 1)
	equal(r, host.setting.Load(), "goodbye")
}

func TestCloseReportsABadEnd(t *testing.T) {
	r := newRig(t)
	_, plugin := r.launch("shutdown-fails")
	r.says(plugin.Close(), "cannot flush")
	r.says(plugin.Close(), "exit status 1")
	equal(r, r.logs.count("cleaned up"), 1)

	client, plugin := r.launch("shutdown-hangs", goplugin.WithGracePeriod(0))
	r.do(client, &message{Op: "child"})
	r.says(plugin.Close(), "so the host killed it")
}

// separateHost is a host in a process, and a process group, of its own.
type separateHost struct {
	*exec.Cmd
	stdin   io.WriteCloser
	results *bufio.Reader
}

// startHost returns once the host's plugin has started a child.
func (r *rig) startHost(traits string) separateHost {
	cmd := exec.CommandContext(r.ctx, self(), traits, "child")
	cmd.Env = append(os.Environ(), modeVariable+"=host")
	cmd.SysProcAttr = ownGroup()
	stdin, err := cmd.StdinPipe()
	r.ok(err)
	stdout, err := cmd.StdoutPipe()
	r.ok(err)
	r.ok(cmd.Start())
	host := separateHost{cmd, stdin, bufio.NewReader(stdout)}
	host.expectSuccess(r)
	return host
}

func (h separateHost) expectSuccess(r *rig) {
	line, err := h.results.ReadString('\n')
	r.ok(err)
	equal(r, line, "result: <nil>\n")
}

func TestHostIsKilled(t *testing.T) {
	for _, traits := range []string{"plain", "shutdown-hangs", "foreign"} {
		t.Run(traits, func(t *testing.T) {
			r := newRig(t)
			host := r.startHost(traits)
			r.check(r.leftoverProcesses() != nil, "the search for leftovers found nothing while the host and its plugin were running")
			r.ok(host.Process.Kill())
			r.says(host.Wait(), killedText)
			r.afterHostDeath()
		})
	}
}

func TestCancelledHandlersFinishBeforeTheHooks(t *testing.T) {
	onEveryCarrier(t, func(r *rig) {
		client, plugin := r.launch("", goplugin.WithGracePeriod(patience))
		ctx, cancel := context.WithCancel(r.ctx)
		result := r.background(func() error { return errOf(client.Do(ctx, &message{Op: "roll-back"})) })
		r.logs.await(r, "blocked")
		cancel()
		r.is(result(), context.Canceled)
		r.ok(plugin.Close())
		r.contains(r.logs.await(r, "cleaned up"), "setting=rolled back")
	})
}

func TestShutdownHookEndsBeforeTheKill(t *testing.T) {
	r := newRig(t)
	_, plugin := r.launch("shutdown-waits")
	r.ok(plugin.Close())
	equal(r, r.logs.count("cleaned up"), 1)
}

func TestCrashWhileCloseDrains(t *testing.T) {
	r := newRig(t)
	events, expect := r.watchEvents()
	client, plugin := r.launch("", goplugin.WithGracePeriod(patience), events)
	inFlight := r.block(r.ctx, client.Do)
	closed := r.closeInBackground(client, plugin)
	r.kill(plugin.PID())
	_ = as[*goplugin.CrashError](r, inFlight())
	_ = as[*goplugin.CrashError](r, closed())
	expect(started, crashed, ended)
}

func TestCloseEndsTheQueue(t *testing.T) {
	r := newRig(t)
	client, plugin := r.launch("", goplugin.WithGracePeriod(patience), goplugin.WithMaxConcurrentCalls(1))
	inFlight := r.block(r.ctx, client.Do)
	closed := r.closeInBackground(client, plugin)
	r.openGate(plugin.PID())
	r.ok(errors.Join(inFlight(), closed()))
}
