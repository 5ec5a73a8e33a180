package blackbox_test

import (
	"bytes"
	"context"
	"fmt"
	"os/exec"
	"runtime"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/internal/testplugin/probev1/probev1plugin"
)

func init() {
	moreTraits["bundled"] = func(*probe) []goplugin.ServeOption {
		return []goplugin.ServeOption{goplugin.WithServeOptions(
			goplugin.WithOptions(goplugin.WithInfo("bundled", "1"), goplugin.WithFeatures("a")), goplugin.WithFeatures("b"))}
	}
}

func TestNameStaysAcrossReloads(t *testing.T) {
	r := newRig(t)
	events, expect := r.watchEvents()
	client, plugin := r.launch("", goplugin.WithName("store"), events)
	r.ok(plugin.Reload(r.ctx, r.shim("")))
	equal(r, expect(started, started).Plugin, "store")
	r.do(client, &message{Op: "stderr", Data: []byte("printed\n")})
	equal(r, r.logs.await(r, "printed"), "INFO plugin=store")
	r.says(errOf(client.Do(r.ctx, &message{Op: "fail", Text: "boom"})), "plugin store: Probe.Do: boom")
	equal(r, as[*goplugin.PanicError](r, errOf(client.Do(r.ctx, &message{Op: "panic"}))).Plugin, "store")
	equal(r, as[*goplugin.LaunchError](r, plugin.Reload(r.ctx, "/no/such/file")).Plugin, "store")
	equal(r, as[*goplugin.CrashError](r, errOf(client.Do(r.ctx, &message{Op: "exit"}))).Plugin, "store")
	equal(r, r.failLaunch(self(), "", goplugin.PhaseConfigure, "WithGracePeriod", goplugin.WithName("store"), goplugin.WithGracePeriod(-1)).Plugin, "store")
}

func TestBadControlOptions(t *testing.T) {
	for words, opt := range map[string]goplugin.LaunchOption{
		`WithName("")`:        goplugin.WithName(""),
		`WithName("a\nb")`:    goplugin.WithName("a\nb"),
		"WithCommand(nil)":    goplugin.WithCommand(nil),
		`WithSocketGroup("")`: goplugin.WithSocketGroup(""),
		"an option is nil":    goplugin.WithLaunchOptions(nil),
		"WithMemoryBudget(5)": goplugin.WithMemoryBudget(5),
	} {
		t.Run(words, func(t *testing.T) { _ = newRig(t).failLaunch(self(), "", goplugin.PhaseConfigure, words, opt) })
	}
}

func TestOutputIsRaw(t *testing.T) {
	r := newRig(t)
	var stdout, stderr bytes.Buffer
	client, plugin := r.launch("banner", goplugin.WithOutput(&stdout, &stderr))
	const raw = "two\r\n\nlines \x00\xff\x1b[1m and no end"
	r.do(client, &message{Op: "stdout", Data: []byte(raw)})
	r.do(client, &message{Op: "stderr", Data: []byte(raw + "\n")})
	crash := as[*goplugin.CrashError](r, errOf(client.Do(r.ctx, &message{Op: "exit", Text: "last words"})))
	r.ok(plugin.Close())
	equal(r, stdout.String(), "Welcome!\r\n\n\nno newline after this\n"+raw)
	equal(r, stderr.String(), raw+"\nlast words")
	r.endsWith(crash.Stderr, "no end\nlast words")
	equal(r, r.logs.count("last words")+r.logs.count("Welcome!"), 0)

	stdout.Reset()
	_, plugin = r.launch("", goplugin.WithOutput(&stdout, nil))
	r.ok(plugin.Close())
	equal(r, stdout.String(), "")
	equal(r, r.logs.count("cleaned up"), 1)
}

func setEnv(entry string, calls *atomic.Int64) goplugin.CommandOption {
	return goplugin.WithCommand(func(cmd *exec.Cmd) error {
		calls.Add(1)
		cmd.Env = append(cmd.Env, entry)
		return nil
	})
}

func TestCommandHasTheLastWordAtEachStart(t *testing.T) {
	r := newRig(t)
	var calls atomic.Int64
	replaceEnv := goplugin.WithCommand(func(cmd *exec.Cmd) error {
		cmd.Env, cmd.SysProcAttr = []string{modeVariable + "=", "GORACE=atexit_sleep_ms=0"}, &syscall.SysProcAttr{}
		return nil
	})
	client, plugin := r.launch("", quickRestart(2), replaceEnv, setEnv("WHO=launch", &calls))
	environment := func() string { return r.do(client, &message{Op: "process"}).GetText() }
	r.contains(environment(), "\nWHO=launch\n")
	r.lacks(environment(), "PATH=")
	r.isApart(client, plugin)

	_ = as[*goplugin.CrashError](r, errOf(client.Do(r.ctx, &message{Op: "exit"})))
	r.contains(environment(), "\nWHO=launch\n")
	r.ok(plugin.Reload(r.ctx, self()))
	r.contains(environment(), "\nWHO=launch\n")
	r.ok(plugin.Reload(r.ctx, self(), setEnv("WHO=reload", &calls)))
	r.contains(environment(), "\nWHO=reload\n")
	r.ok(plugin.Reload(r.ctx, self(), setEnv("NEXT=reload", &calls)))
	r.contains(environment(), "\nWHO=launch\n")
	r.contains(environment(), "\nNEXT=reload\n")
	equal(r, calls.Load(), 7)

	r.is(r.failLaunch(self(), "", goplugin.PhaseExec, errNotFound.Error(), goplugin.WithCommand(func(*exec.Cmd) error { return errNotFound })), errNotFound)
}

func TestBundles(t *testing.T) {
	r := newRig(t)
	both := goplugin.WithOptions(goplugin.WithInfo("tester", "9"), goplugin.WithFeatures("dry-run"))
	client, plugin := r.launch("bundled", goplugin.WithName("first"), goplugin.WithLaunchOptions(both, serving(newProbe()), goplugin.WithName("second")))
	equal(r, fmt.Sprint(plugin.Capabilities().Name, plugin.Capabilities().Features), "bundled[a b]")
	equal(r, r.do(client, &message{Op: "capabilities"}).GetText(), "tester yes no yes\n")
	r.says(errOf(client.Do(r.ctx, &message{Op: "fail"})), "plugin second")
}

func TestLaunchErrorsHaveSentinels(t *testing.T) {
	r := newRig(t)
	r.is(r.failLaunch(self(), "", goplugin.PhaseExec, "checksum mismatch", pinned(nil)), goplugin.ErrChecksum)
	for _, line := range []string{"1|1|unix|/x", "1|1|unix|/x|netrpc|"} {
		r.is(r.failLaunch(r.hangingScript(line), "", goplugin.PhaseHandshake, "only net/rpc"), goplugin.ErrNetRPC)
	}
}

func (r *rig) awaitState(plugin *goplugin.Plugin, want goplugin.State) {
	r.Helper()
	r.eventually("the plugin is "+want.String(), func() error {
		if got := plugin.State(); got != want {
			return fmt.Errorf("it is %v", got)
		}
		return nil
	})
}

func TestStartHookThatNeverReturns(t *testing.T) {
	r := newRig(t)
	stuck, hanging := make(chan struct{}), make(chan struct{}, 2)
	defer close(stuck)
	var starts atomic.Int64
	hook := goplugin.WithStartHook(func(context.Context, goplugin.Peer) error {
		if starts.Add(1) > 1 {
			hanging <- struct{}{}
			<-stuck
		}
		return nil
	})
	_, plugin := r.launch("", quickRestart(1), hook)
	r.kill(plugin.PID())
	receive(r, hanging)
	r.ok(r.background(plugin.Close)())
	r.ok(r.leftovers())

	slow := goplugin.WithStartHook(func(ctx context.Context, _ goplugin.Peer) error { <-ctx.Done(); return ctx.Err() })
	_, _, err := probev1plugin.LaunchProbe(r.ctx, self(), mode(""), slow, goplugin.WithStartTimeout(time.Second))
	r.is(err, context.DeadlineExceeded)
	r.isNot(err, context.Canceled)

	exit := goplugin.WithStartHook(func(context.Context, goplugin.Peer) error { runtime.Goexit(); return nil })
	_ = r.failLaunch(self(), "", goplugin.PhaseStart, "runtime.Goexit", exit)
}

func TestFailedDispenseLeavesAnAttachedPluginRunning(t *testing.T) {
	r := newRig(t)
	details, pid := r.leaveRunning()
	spec := *probev1plugin.ProbeSpec
	spec.Service = "probe.v1.Other"
	_, _, err := goplugin.LaunchService(r.ctx, &spec, self(), r.options("", []goplugin.LaunchOption{goplugin.WithAttach(details)})...)
	r.says(err, "does not serve probe.v1.Other")
	client, _ := r.launch("", goplugin.WithAttach(details))
	equal(r, int(r.do(client, &message{Op: "pid"}).GetNumber()), pid)
}
