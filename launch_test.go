//go:build linux

package goplugin_test

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/internal/runtime/mtls"
	"github.com/goplugin/goplugin/internal/testplugin/probev1/probev1plugin"
	"github.com/goplugin/goplugin/internal/testplugin/probev2/probev2plugin"
)

func TestLaunchBadFile(t *testing.T) {
	dir := t.TempDir()
	write := func(name string, content []byte, perm fs.FileMode) string {
		must(os.WriteFile(filepath.Join(dir, name), content, perm))
		return filepath.Join(dir, name)
	}
	alien, err := os.ReadFile("/bin/true")
	must(err)
	alien[18], alien[19] = 0xfe, 0xfe // The ELF header's machine.
	t.Chdir(dir)
	for name, test := range map[string]struct {
		path, words string
		cause       error
	}{
		"missing":              {dir + "/missing", "does not exist", fs.ErrNotExist},
		"empty path":           {"", "path is empty", fs.ErrNotExist},
		"not in PATH":          {"no-such-plugin", "not found in $PATH", exec.ErrNotFound},
		"bare name":            {filepath.Base(write("here", nil, 0o755)), "write ./here", exec.ErrNotFound},
		"not executable":       {write("plain", []byte("#!/bin/sh\n"), 0o644), "chmod +x", fs.ErrPermission},
		"directory":            {dir, "is a directory", fs.ErrPermission},
		"another architecture": {write("alien", alien, 0o755), "not a program for linux/", syscall.ENOEXEC},
		"no interpreter":       {write("script", []byte("#!/no/such/shell\n"), 0o755), "its interpreter", fs.ErrNotExist},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.is(r.failLaunch(test.path, "", goplugin.PhaseExec, test.words), test.cause)
			content, _ := os.ReadFile(test.path)
			_ = r.failLaunch(test.path, "", goplugin.PhaseExec, test.words, pinned(content))
		})
	}
}

func pinned(content []byte) goplugin.CommandOption {
	return goplugin.WithSHA256(fmt.Sprintf("%x", sha256.Sum256(content)))
}

func TestLaunchBadHandshake(t *testing.T) {
	for name, test := range map[string]struct {
		script, words string
		exitCode      int
	}{
		"true":               {"exec true", "exited without a handshake (exit status 0); check that it is a plugin", 0},
		"cat":                {"exec cat", "exited without a handshake", 0},
		"exits with message": {"echo usage; echo 'no licence' >&2; exit 3", "(exit status 3)\n\tusage\n\tno licence", 3},
		"killed":             {"kill -SEGV $$", "signal: segmentation fault", -1},
		"panics in init":     {modeVariable + `=panic-in-init exec "$SELF"`, "panic: broken configuration", 2},
		"wrong cookie":       {modeVariable + `=other-family exec "$SELF"`, "built for another host", 1},
		"bound twice":        {modeVariable + `=twice exec "$SELF"`, "probe.v1.Probe is bound twice", 1},
		"nothing bound":      {modeVariable + `=no-v1 exec "$SELF"`, "nothing to serve", 1},
		"endless lines":      {"exec yes " + strings.Repeat("y", 600), "more than 64 KiB", -1},
		"endless blanks":     {"exec yes ''", "more than 64 KiB", -1},
		"endless line":       {"exec cat /dev/zero", "more than 64 KiB", -1},
		"core version":       {"echo '2|1|unix|/x|grpc|'; sleep 600", "core protocol 2", -1},
		"net/rpc":            {"echo '1|1|unix|/x'; sleep 600", "only net/rpc", -1},
		"malformed":          {"echo '1|one|unix|/x|grpc|'; sleep 600", "malformed handshake", -1},
		"no certificate":     {modeVariable + `=foreign exec "$SELF"`, "WithInsecurePlaintext", -1},
		"drops the variable": {`unset PLUGIN_CLIENT_CERT; exec "$SELF"`, "it sent no certificate", -1},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			equal(r, r.failLaunch(r.script(test.script), "", goplugin.PhaseHandshake, test.words).ExitCode, test.exitCode)
		})
	}
}

func TestLaunchNobodyListens(t *testing.T) {
	r := newRig(t)
	announce := `echo "1|1|unix|$PLUGIN_UNIX_SOCKET_DIR/none|grpc|"; `
	plaintext := goplugin.WithInsecurePlaintext()
	_ = r.failLaunch(r.script(announce+"sleep 600"), "", goplugin.PhaseConnect, "must serve gRPC there", plaintext)
	equal(r, r.failLaunch(r.script(announce+"exit 5"), "", goplugin.PhaseConnect, "after its handshake", plaintext).ExitCode, 5)
}

func TestLaunchSilentTree(t *testing.T) {
	r := newRig(t)
	err := r.failLaunch(r.script("trap '' TERM; sleep 600 & wait"), "", goplugin.PhaseHandshake, "stayed silent", goplugin.WithStartTimeout(200*time.Millisecond))
	r.is(err, context.DeadlineExceeded)
	r.says(err, "WithStartTimeout")
}

func TestLaunchCancelled(t *testing.T) {
	r := newRig(t)
	ctx, cancel := context.WithCancel(r.ctx)
	launch := func() error {
		return errOf(goplugin.Launch(ctx, r.script("echo waiting; sleep 600"), r.options("", []goplugin.LaunchOption{goplugin.Accept(probev1plugin.ProbeSpec)})...))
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
	equal(r, r.logs.await(r, "Welcome!"), "INFO plugin=goplugin.test")
	r.logs.await(r, "no newline after this")
}

// A foreign plugin hands its environment on, with a certificate of its own, to the plugins that it hosts.
func TestInheritedHostVariableIsIgnored(t *testing.T) {
	r := newRig(t)
	other, err := mtls.NewIdentity()
	r.ok(err)
	middle := r.script(`PLUGIN_CLIENT_CERT='` + mtls.EncodePEM(other.Certificate) + `' "$SELF" | { IFS='|' read -r a b c d e f g; echo "first=$a seventh=$g."; kill 0; }`)
	_ = r.failLaunch(middle, "", goplugin.PhaseHandshake, "first=1 seventh=.")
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

func TestLaunchAwkwardTMPDIR(t *testing.T) {
	for name, suffix := range map[string]string{"long": strings.Repeat("x", 150), "missing": "", "with a bar": "a|b"} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			dir := filepath.Join(t.TempDir(), "missing")
			if suffix != "" {
				dir = filepath.Join(r.tmp, suffix)
				r.ok(os.Mkdir(dir, 0o700))
				defer func() { r.ok(os.Remove(dir)) }()
			}
			t.Setenv("TMPDIR", dir)
			client, plugin := r.launch("")
			r.do(client, &message{})
			socketDir := filepath.Dir(goplugin.HostAddress(plugin))
			r.ok(plugin.Close())
			r.is(errOf(os.Stat(socketDir)), fs.ErrNotExist)
		})
	}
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
