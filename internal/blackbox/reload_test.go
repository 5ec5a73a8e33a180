package blackbox_test

import (
	"errors"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/internal/testplugin/probev1/probev1plugin"
)

func TestReloadUnderLoad(t *testing.T) {
	onEveryCarrier(t, func(r *rig) {
		events, expect := r.watchEvents()
		client, plugin := r.launch("", events, goplugin.WithHostServices(probev1plugin.BindProbe(newProbe())))
		var stop atomic.Bool
		var callers []func() error
		for range 8 {
			callers = append(callers, r.background(func() (err error) {
				for err == nil && !stop.Load() {
					handle, lease, shareErr := goplugin.ShareReader(r.ctx, plugin, strings.NewReader("data"))
					if shareErr != nil {
						return shareErr
					}
					err = errors.Join(
						errOf(client.Do(r.ctx, &message{Op: "callback", Inner: &message{Op: "callback"}})),
						errOf(client.Do(r.ctx, &message{Op: "read", Readers: readers(handle)})),
						exerciseClient(r.ctx, client))
					lease.Release()
				}
				return err
			}))
		}
		pids := map[int]bool{expect(started).PID: true}
		for range 5 {
			r.ok(plugin.Reload(r.ctx, self(), mode("info")))
			pids[expect(started).PID] = true
		}
		stop.Store(true)
		for _, caller := range callers {
			r.ok(caller())
		}
		equal(r, len(pids), 6)
		equal(r, plugin.Capabilities().Name, "prober")
		r.ok(plugin.Close())
		expect(ended)
		equal(r, r.logs.count("cleaned up"), 6)
	})
}

func TestReloadWaitsOutALongCall(t *testing.T) {
	onEveryCarrier(t, func(r *rig) {
		client, plugin := r.launch("", goplugin.WithGracePeriod(time.Millisecond))
		old, inFlight := plugin.PID(), r.block(r.ctx, client.Do)
		r.ok(plugin.Reload(r.ctx, self()))
		differs(r, "the PID that answers after the reload", int(r.do(client, &message{Op: "pid"}).GetNumber()), old)
		r.openGate(old)
		r.ok(inFlight())
		r.logs.await(r, "cleaned up")

		inFlight = r.block(r.ctx, client.Do)
		r.ok(plugin.Reload(r.ctx, self()))
		r.ok(plugin.Close())
		r.is(inFlight(), goplugin.ErrClosed)
		r.ok(r.leftovers())
	})
}

func TestFailedReloadKeepsTheOldProcess(t *testing.T) {
	r := newRig(t)
	path, next := r.shim(""), r.shim("")
	content, err := os.ReadFile(path)
	r.ok(err)
	nextContent := slices.Concat(content, []byte("\n")) // The next release needs another checksum.
	r.ok(os.WriteFile(next, nextContent, 0o755))
	client, plugin := r.launchPath(path, "", pinned(content))
	script, old := plugin.PID(), int(r.do(client, &message{Op: "pid"}).GetNumber()) // They differ on Windows, which has no exec.
	r.says(as[*goplugin.LaunchError](r, plugin.Reload(r.ctx, next)), "checksum mismatch")
	r.says(plugin.Reload(r.ctx, next, goplugin.WithSHA256("abc")), "64 hexadecimal")
	r.is(plugin.Reload(r.ctx, next, pinned(nextContent), mode("start-fails")), errNotFound)
	_ = as[*goplugin.VersionError](r, plugin.Reload(r.ctx, next, pinned(nextContent), mode("no-v1,v2")))
	r.says(plugin.Reload(r.ctx, next, pinned(nextContent), mode("no-v1,sibling")), "does not serve probe.v1.Probe")
	equal(r, int(r.do(client, &message{Op: "pid"}).GetNumber()), old)
	equal(r, plugin.PID(), script)
	r.ok(plugin.Reload(r.ctx, next, pinned(nextContent)))
	r.check(!exists(old), "the old process is still there after the reload")
}

func TestReloadEndsACrashLoop(t *testing.T) {
	r := newRig(t)
	events, expect := r.watchEvents()
	client, plugin := r.launch("", goplugin.WithRestart(goplugin.RestartPolicy{MinBackoff: time.Hour}), events)
	r.kill(plugin.PID())
	expect(started, crashed, restarting)
	r.ok(plugin.Reload(r.ctx, self()))
	r.do(client, &message{})
}

func TestReloadRescuesAHungRestart(t *testing.T) {
	r := newRig(t)
	path := r.shim("")
	client, plugin := r.launchPath(path, "", quickRestart(1), goplugin.WithStartTimeout(time.Hour))
	r.replaceScript(path, r.hangingScript("hanging"))
	r.kill(plugin.PID())
	r.logs.await(r, "hanging")
	r.ok(plugin.Reload(r.ctx, self()))
	r.do(client, &message{})
}
