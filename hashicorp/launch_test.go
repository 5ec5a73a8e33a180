package hashicorp_test

import (
	"context"
	"errors"
	"net/rpc"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/go-plugin"
	"golang.org/x/sync/errgroup"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/discovery"
	"github.com/goplugin/goplugin/hashicorp"
	"github.com/goplugin/goplugin/internal/sandbox/sandboxtest"
	"github.com/goplugin/goplugin/pluginset"
	"github.com/goplugin/goplugin/sandbox"
)

func TestCallsAndCallbacks(t *testing.T) {
	for name, option := range map[string]goplugin.LaunchOption{
		"mutual TLS": goplugin.WithLaunchOptions(),
		"plaintext":  goplugin.WithInsecurePlaintext(),
	} {
		t.Run(name, func(t *testing.T) {
			p := launch(t, option)
			equal(t, "pid", do(t, p, "pid", ""), strconv.Itoa(p.PID()))
			equal(t, "has a certificate", do(t, p, "env", "PLUGIN_CLIENT_CERT") != "", name == "mutual TLS")
			equal(t, "callback", must(dispense(t, p).withCallback("call back", "hi", shout))(t), "HI")
			equal(t, "the second stub", dispense(t, p), dispense(t, p))
			equal(t, "version", p.Version(), 3)

			_, err := dispense(t, p).do("unknown", "")
			equal(t, "error", err, error(rpc.ServerError("no such op")))
			equal(t, "totals", p.Stats().Calls, goplugin.CallTotals{Succeeded: 3, Failed: 1})
			fails(t, p.Invoke(t.Context(), "/any.Service/Method", nil, nil), goplugin.ErrNetRPC, "hashicorp.Dispense")
			_, err = p.Stacks(t.Context())
			fails(t, err, errors.ErrUnsupported, "not served by goplugin")
		})
	}
}

// These sizes lie around those of a frame's header and of the buffers.
func TestRequestsOfEverySize(t *testing.T) {
	p := launch(t)
	sizes := []int{1 << 20}
	for extra := range 64 {
		sizes = append(sizes, extra, 4096-extra)
	}
	for _, size := range sizes {
		text := strings.Repeat("\x00", size) + "end"
		equal(t, "echoed", do(t, p, "echo", text) == text, true)
	}
}

// The requests of a crowd are written together, and the last of them must not be left in the
// buffer.
func TestManyCallersAtOnce(t *testing.T) {
	stub := dispense(t, launch(t))
	var callers errgroup.Group
	for caller := range 100 {
		callers.Go(func() error {
			text := strings.Repeat("x", caller*caller)
			echoed, err := stub.do("echo", text)
			if err == nil && echoed != text {
				return errors.New("a caller got another's reply")
			}
			return err
		})
	}
	check(t, callers.Wait())
}

func TestOutputTakesBothRoutes(t *testing.T) {
	p := launch(t)
	do(t, p, "print", strings.Repeat("more than a window holds\n", 20_000)+"the end")
	do(t, p, "log", "on the descriptor")
	p.log.await(t, `level=INFO msg="the end"`)
	p.log.await(t, `level=ERROR msg="[ERROR] on the stream"`)
	p.log.await(t, `level=WARN msg="on the descriptor"`)
	equal(t, "lines", strings.Count(p.log.String(), "more than a window holds"), 20_000)
}

func TestCrashAndRestart(t *testing.T) {
	var hooked []string
	p := launch(t, goplugin.WithRestart(goplugin.RestartPolicy{MinBackoff: time.Millisecond}),
		goplugin.WithStartHook(func(ctx context.Context, peer goplugin.Peer) error {
			stub, err := hashicorp.Dispense[*probe](ctx, peer, "probe")
			if err != nil {
				return err
			}
			pid, err := stub.do("pid", "")
			hooked = append(hooked, pid)
			return err
		}))
	first, old := do(t, p, "pid", ""), dispense(t, p)
	_, err := old.do("crash", "last words")
	crash, ok := errors.AsType[*goplugin.CrashError](err)
	if !ok || crash.ExitCode != 2 || !strings.Contains(crash.Stderr, "panic: last words") {
		t.Fatalf("got %v, want a crash with the panic", err)
	}
	_, err = old.do("pid", "")
	fails(t, err, rpc.ErrShutdown)

	second := do(t, p, "pid", "")
	equal(t, "processes that had the hook", strings.Join(hooked, " "), first+" "+second)
	equal(t, "callback", must(dispense(t, p).withCallback("call back", "hi", shout))(t), "HI")
	equal(t, "crashed calls", p.Stats().Calls.Crashed, 1)
}

func TestCrashQuotesWhatWasStillInTheConnection(t *testing.T) {
	p := launch(t, goplugin.WithArgs("tcp"), goplugin.WithInsecurePlaintext())
	_, err := dispense(t, p).do("exit", strings.Repeat("x\n", 10_000)+"last words\n")
	crash, ok := errors.AsType[*goplugin.CrashError](err)
	if !ok || !strings.HasSuffix(crash.Stderr, "last words") {
		t.Errorf("got %v, want a crash with the last words", err)
	}
	<-p.Done()
}

func TestFinalCrash(t *testing.T) {
	p := launch(t)
	check(t, must(os.FindProcess(p.PID()))(t).Kill())
	<-p.Done()
	_, err := hashicorp.Dispense[*probe](t.Context(), p, "probe")
	if _, ok := errors.AsType[*goplugin.CrashError](err); !ok {
		t.Errorf("got %v, want the crash", err)
	}
}

func TestReloadFailsNoCall(t *testing.T) {
	p := launch(t)
	ctx, stop := context.WithCancel(t.Context())
	var callers errgroup.Group
	for _, op := range []string{"pid", "pid", "slow"} {
		callers.Go(func() (err error) {
			for err == nil && ctx.Err() == nil {
				var stub *probe
				stub, err = hashicorp.Dispense[*probe](t.Context(), p, "probe")
				if err == nil {
					_, err = stub.do(op, "")
				}
			}
			return err
		})
	}
	p.log.await(t, "working")
	for range 3 {
		old := p.PID()
		check(t, p.Reload(t.Context(), self(t)))
		p.log.await(t, strconv.Itoa(old)+" stopped reloaded")
	}
	stop()
	check(t, callers.Wait())
}

func TestDispensedStubOutlastsAReload(t *testing.T) {
	started := make(chan int, 2)
	p := launch(t, goplugin.WithEventHandler(func(e goplugin.Event) {
		if e.Kind == goplugin.EventStarted {
			started <- e.PID
		}
	}))
	old, stub := strconv.Itoa(<-started), dispense(t, p)
	reloaded, path := make(chan error, 1), self(t)
	go func() { reloaded <- p.Reload(t.Context(), path) }()
	<-started
	equal(t, "the process that answers", must(stub.do("slow", ""))(t), old)
	check(t, <-reloaded)
	_, err := stub.do("pid", "")
	fails(t, err, rpc.ErrShutdown)
}

func TestIdleStopWaitsForCallsAndCallbacks(t *testing.T) {
	p := launch(t, goplugin.WithIdleTimeout(time.Millisecond))
	first := do(t, p, "slow", "")
	p.log.await(t, first+" stopped idle")

	stub := dispense(t, p)
	must(stub.withCallback("keep", "", shout))(t)
	second := p.PID()
	do(t, launch(t), "slow", "") // This takes many idle periods.
	equal(t, "the process with a callback open", do(t, p, "pid", ""), strconv.Itoa(second))
	do(t, p, "drop", "")
	p.log.await(t, strconv.Itoa(second)+" stopped idle")
}

func TestCloseWaitsOnlyForCallsInFlight(t *testing.T) {
	p := launch(t)
	dispense(t, p) // No call follows this one.
	stub := dispense(t, p)
	var caller sync.WaitGroup
	var callErr error
	caller.Go(func() { _, callErr = stub.do("slow", "") })
	p.log.await(t, "working")
	check(t, p.Close())
	caller.Wait()
	check(t, callErr)

	_, err := stub.do("pid", "")
	fails(t, err, rpc.ErrShutdown)
	_, err = hashicorp.Dispense[*probe](t.Context(), p, "probe")
	fails(t, err, goplugin.ErrClosed)
}

func TestCallbackCanCallWhileClosing(t *testing.T) {
	p := launch(t)
	stub, closed := dispense(t, p), make(chan error, 1)
	pid, err := stub.withCallback("call back", "", func(string) (string, error) {
		go func() { closed <- p.Close() }()
		for {
			if _, err := hashicorp.Dispense[*probe](t.Context(), p, "probe"); err != nil {
				return stub.do("pid", "")
			}
		}
	})
	check(t, errors.Join(err, <-closed))
	equal(t, "the nested call's answer", pid, strconv.Itoa(p.PID()))
}

func TestLaunchInSandbox(t *testing.T) {
	sandboxtest.Require(t)
	p := launch(t, sandbox.With(sandbox.Policy{}))
	equal(t, "callback", must(dispense(t, p).withCallback("call back", "hi", shout))(t), "HI")
	_, err := dispense(t, p).do("read", must(filepath.Abs("launch.go"))(t))
	fails(t, err, "launch.go")
}

func openSet(t *testing.T, maxLive int) *pluginset.Set[*goplugin.Plugin] {
	t.Helper()
	dir := t.TempDir()
	for _, name := range []string{"probe-a", "probe-b"} {
		check(t, os.WriteFile(filepath.Join(dir, name+filepath.Ext(strings.TrimSuffix(self(t), ".test"))),
			must(os.ReadFile(self(t)))(t), 0o700))
	}
	set := must(pluginset.Open(t.Context(), pluginset.Config[*goplugin.Plugin]{
		Finder: discovery.Finder{Prefix: "probe-", Dirs: []string{dir}}, MaxLive: maxLive,
		Launch: func(
			ctx context.Context, path string, opts ...goplugin.LaunchOption,
		) (*goplugin.Plugin, *goplugin.Plugin, error) {
			p, err := hashicorp.Launch(ctx, path, handshake, plugins, opts...)
			return p, p, err
		},
	}))(t)
	t.Cleanup(func() { check(t, set.Close()) })
	return set
}

func TestReplicasShareTheCalls(t *testing.T) {
	p := must(openSet(t, 0).Start(t.Context(), pluginset.Instance{Name: "two", Plugin: "a", Replicas: 2}))(t)
	busy := dispense(t, p)
	first := must(busy.do("pid", ""))(t)
	second := must(busy.withCallback("call back", "", func(string) (string, error) {
		stub, err := hashicorp.Dispense[*probe](t.Context(), p, "probe")
		if err != nil {
			return "", err
		}
		return stub.do("pid", "")
	}))(t)
	equal(t, "the busy replica got the second call", second == first, false)
}

func TestSet(t *testing.T) {
	set := openSet(t, 1)
	pids := map[string]bool{}
	for _, name := range []string{"a", "b", "a"} {
		pids[do(t, must(set.Get(t.Context(), name))(t), "pid", "")] = true
	}
	equal(t, "processes, when each plugin evicts the other", len(pids), 3)
}

func TestLaunchMistakes(t *testing.T) {
	start := func(handshake plugin.HandshakeConfig, plugins plugin.PluginSet, opts ...goplugin.LaunchOption) error {
		_, err := hashicorp.Launch(t.Context(), self(t), handshake, plugins, opts...)
		return err
	}
	fails(t, start(handshake, nil), "ClientConfig.Plugins")
	fails(t, start(handshake, plugin.PluginSet{"probe": nil}), `nil for "probe"`)
	err := start(plugin.HandshakeConfig{}, plugins)
	fails(t, err, "no cookie; set its MagicCookieKey")
	equal(t, "names a field of Protocol", strings.Contains(err.Error(), " CookieKey"), false)
	ownTLS := goplugin.WithArgs("own TLS")
	fails(t, start(handshake, plugins, ownTLS), "TLSProvider needs hashicorp.Runner")
	fails(t, start(handshake, plugins, ownTLS, goplugin.WithInsecurePlaintext()), "TLSProvider needs hashicorp.Runner")
	fails(t, start(handshake, plugins, goplugin.WithMaxConcurrentCalls(1)), "remove WithMaxConcurrentCalls")
	fails(t, start(handshake, plugins, goplugin.WithOutliveHost()), "remove WithOutliveHost")
	fails(t, start(handshake, plugins, hashicorp.WithLogger(nil)), "WithLogger(nil)")
	fails(t, start(handshake, plugins, goplugin.WithInsecurePlaintext(),
		goplugin.WithArgs("announce", filepath.Join(t.TempDir(), "absent"))), "must serve net/rpc there")

	later := handshake
	later.ProtocolVersion++
	if _, ok := errors.AsType[*goplugin.VersionError](start(later, plugins)); !ok {
		t.Error("a plugin of another version gave no VersionError")
	}
}

func TestDispenseMistakes(t *testing.T) {
	more := plugin.PluginSet{"probe": probePlugin{}, "newer": probePlugin{}}
	p := must(hashicorp.Launch(t.Context(), self(t), handshake, more))(t)
	defer func() { check(t, p.Close()) }()
	_, err := hashicorp.Dispense[*probe](t.Context(), p, "typo")
	fails(t, err, `dispense "typo"`, `["newer" "probe"]`)
	_, err = hashicorp.Dispense[*probe](t.Context(), p, "newer")
	fails(t, err, "unknown plugin type: newer")
	_, err = hashicorp.Dispense[string](t.Context(), p, "probe")
	fails(t, err, "*hashicorp_test.probe, and not string")
	_, err = hashicorp.Dispense[*probe](t.Context(), (*goplugin.Plugin)(nil), "probe")
	fails(t, err, "the plugin is nil")
}
