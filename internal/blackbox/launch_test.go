package blackbox_test

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/internal/testplugin/probev1/probev1plugin"
	"github.com/goplugin/goplugin/internal/testplugin/probev2/probev2plugin"
)

func pinned(content []byte) goplugin.CommandOption {
	return goplugin.WithSHA256(fmt.Sprintf("%x", sha256.Sum256(content)))
}

func TestLaunchCancelled(t *testing.T) {
	r := newRig(t)
	ctx, cancel := context.WithCancel(r.ctx)
	launch := func() error {
		return errOf(goplugin.Launch(ctx, r.hangingScript("waiting"), r.options("", []goplugin.LaunchOption{goplugin.Accept(probev1plugin.ProbeSpec)})...))
	}
	result := r.background(launch)
	r.logs.await(r, "waiting")
	cancel()
	r.is(result(), context.Canceled)
	r.is(launch(), context.Canceled)
	equal(r, r.logs.count("waiting"), 0)
}

func TestLaunchContextBoundsOnlyTheStart(t *testing.T) {
	r := newRig(t)
	ctx, cancel := context.WithCancel(r.ctx)
	client, plugin, err := probev1plugin.LaunchProbe(ctx, self(), r.options("", nil)...)
	r.ok(err)
	cancel()
	equal(r, r.do(client, &message{Op: "pid"}).GetNumber(), int64(plugin.PID()))
	r.ok(plugin.Close())
}

func TestLaunchBanner(t *testing.T) {
	r := newRig(t)
	client, _ := r.launch("banner")
	r.do(client, &message{})
	equal(r, r.logs.await(r, "Welcome!"), "INFO plugin=blackbox.test")
	r.logs.await(r, "no newline after this")
}

func TestLaunchForeignPlaintext(t *testing.T) {
	r := newRig(t)
	client, plugin := r.launch("foreign", goplugin.WithInsecurePlaintext())
	r.ok(exerciseClient(r.ctx, client))
	equal(r, plugin.Capabilities().Feature("any"), goplugin.SupportUnknown)
	_, _, err := goplugin.ShareReader(r.ctx, plugin, strings.NewReader(""))
	r.is(err, errors.ErrUnsupported)
	r.ok(plugin.Close())
}

func TestRunByHand(t *testing.T) {
	r := newRig(t)
	cmd := exec.Command(self())
	cmd.Env = append(os.Environ(), modeVariable+"=v2,info")
	output, err := cmd.CombinedOutput()
	equal(r, as[*exec.ExitError](r, err).ExitCode(), 1)
	for _, words := range []string{"prober 1.2.3 is a plugin", "probe, version 1: probe.v1.Probe", "probe, version 2: probe.v2.Probe", "GOPLUGIN_DEBUG=1"} {
		r.contains(string(output), words)
	}
}

func TestLaunchBadOptions(t *testing.T) {
	for words, opt := range map[string]goplugin.LaunchOption{
		"64 hexadecimal digits":     goplugin.WithSHA256(""),
		"KEY=value":                 goplugin.WithEnv("secret"),
		"WithMaxMessageSize(0)":     goplugin.WithMaxMessageSize(0),
		"WithMaxConcurrentCalls(0)": goplugin.WithMaxConcurrentCalls(0),
		"WithHealthCheck(0s":        goplugin.WithHealthCheck(0, time.Second),
		"WithStartTimeout(0s)":      goplugin.WithStartTimeout(0),
		"WithGracePeriod(-1s)":      goplugin.WithGracePeriod(-time.Second),
		"no negative field":         goplugin.WithRestart(goplugin.RestartPolicy{MaxRestarts: -1}),
		"one family":                goplugin.Accept(goplugin.Protocol{CookieKey: "K", CookieValue: "v"}),
		"bound to nil":              goplugin.WithHostServices(probev1plugin.BindProbe(nil)),
		"clean end of a stream":     goplugin.Sentinels{"eof": io.EOF},
		"two sentinels":             goplugin.Sentinels{"probe.not_found": errOtherOp},
	} {
		t.Run(words, func(t *testing.T) { _ = newRig(t).failLaunch(self(), "", goplugin.PhaseConfigure, words, opt) })
	}
	newRig(t).says(errOf(goplugin.Launch(t.Context(), self())), "goplugin.Accept")
}

// versioned is a host's own interface over both versions.
type versioned func(context.Context) (string, error)

var versions = goplugin.Adapters[versioned]{
	goplugin.Adapt(probev1plugin.ProbeSpec, func(client probev1plugin.Probe, _ *goplugin.Plugin) versioned {
		return func(ctx context.Context) (string, error) {
			resp, err := client.Do(ctx, &message{Text: "one"})
			return resp.GetText(), err
		}
	}),
	goplugin.Adapt(probev2plugin.ProbeSpec, func(client probev2plugin.Probe, _ *goplugin.Plugin) versioned {
		return func(ctx context.Context) (string, error) {
			resp, err := client.Echo(ctx, wrapperspb.String("two"))
			return resp.GetValue(), err
		}
	}),
}

func TestNegotiation(t *testing.T) {
	for traits, want := range map[string]string{"": "one", "v2": "two", "no-v1,v2": "two", "v3": "one"} {
		t.Run(traits, func(t *testing.T) {
			r := newRig(t)
			call, plugin, err := versions.Launch(r.ctx, self(), r.options(traits, nil)...)
			r.ok(err)
			defer plugin.Close()
			got, err := call(r.ctx)
			r.ok(err)
			equal(r, got, want)
			other := errOf(probev2plugin.DispenseProbe(plugin))
			if plugin.Version() == 2 {
				other = errOf(probev1plugin.DispenseProbe(plugin))
			}
			equal(r, as[*goplugin.VersionError](r, other).PluginVersions[0], plugin.Version())
		})
	}
}

func TestNoCommonVersion(t *testing.T) {
	r := newRig(t)
	err := as[*goplugin.VersionError](r, r.failLaunch(self(), "no-v1,v2,v3", goplugin.PhaseHandshake, "version 2 and 3, but the host needs version 1; upgrade the host"))
	equal(r, fmt.Sprint(err.HostVersions, err.PluginVersions), "[1] [2 3]")

	_, _, launchErr := probev2plugin.LaunchProbe(r.ctx, self(), r.options("", nil)...)
	r.says(as[*goplugin.VersionError](r, launchErr), "upgrade the plugin")
	_, _, launchErr = versions.Launch(r.ctx, self(), r.options("no-v1,v3", nil)...)
	r.says(as[*goplugin.VersionError](r, launchErr), "needs version 1 or 2")
	_, _, launchErr = append(versions[:1:1], versions[0]).Launch(r.ctx, self())
	r.says(launchErr, "two adapters are for version 1")
}

func TestSeveralServices(t *testing.T) {
	r := newRig(t)
	client, plugin := r.launch("extras")
	r.do(client, &message{})
	extra, err := probev2plugin.DispenseProbe(plugin)
	r.ok(err)
	r.ok(errOf(extra.Echo(r.ctx, wrapperspb.String("other family"))))
	// Both this client and its server come from protoc-gen-go-grpc.
	resp, err := grpc_health_v1.NewHealthClient(plugin).Check(r.ctx, &grpc_health_v1.HealthCheckRequest{Service: "mine"})
	r.ok(err)
	equal(r, resp.GetStatus(), grpc_health_v1.HealthCheckResponse_NOT_SERVING)
}

func TestLaunchLacksService(t *testing.T) {
	r := newRig(t)
	spec := *probev1plugin.ProbeSpec
	spec.Service = "probe.v1.Other"
	_, _, err := goplugin.LaunchService(r.ctx, &spec, self(), r.options("", nil)...)
	r.is(as[*goplugin.LaunchError](r, err), errors.ErrUnsupported)
	r.says(err, "does not serve probe.v1.Other")
}

func TestStartHookFailures(t *testing.T) {
	r := newRig(t)
	r.is(r.failLaunch(self(), "start-fails", goplugin.PhaseStart, "no database"), errNotFound)
	equal(r, r.logs.count("cleaned up"), 0)
	equal(r, r.failLaunch(self(), "start-exits", goplugin.PhaseStart, "exit status 4").ExitCode, 4)

	ctx, cancel := context.WithCancel(r.ctx)
	hung := &rig{T: t, ctx: ctx, logs: r.logs}
	go func() {
		r.logs.await(r, "hook started")
		cancel()
	}()
	r.is(hung.failLaunch(self(), "start-hangs", goplugin.PhaseStart, "did not finish"), context.Canceled)

	refuse := goplugin.WithStartHook(func(context.Context, goplugin.Peer) error { return errOtherOp })
	r.is(r.failLaunch(self(), "", goplugin.PhaseStart, "the host's start hook failed", refuse), errOtherOp)
	equal(r, r.logs.count("cleaned up"), 1)
}

func TestLaunchAndCloseCycles(t *testing.T) {
	r := newRig(t)
	r.ctx = t.Context()
	for range 200 {
		client, plugin := r.launch("")
		r.do(client, &message{})
		r.ok(plugin.Close())
	}
	equal(r, r.logs.count("cleaned up"), 200)
	r.ok(r.leftovers())
}
