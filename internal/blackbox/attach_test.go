package blackbox_test

import (
	"bufio"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/internal/testplugin/probev1/probev1plugin"
	"github.com/goplugin/goplugin/internal/testplugin/probev2/probev2plugin"
)

// leaveRunning launches a plugin, gives it the setting "kept", and detaches from it.
func (r *rig) leaveRunning() (details string, pid int) {
	r.Helper()
	client, plugin := r.launch("", goplugin.WithOutliveHost())
	r.do(client, &message{Op: "set", Text: "kept"})
	details, err := plugin.AttachDetails()
	r.ok(err)
	process, err := os.FindProcess(plugin.PID())
	r.ok(err)
	r.Cleanup(func() {
		if r.Failed() {
			_ = process.Kill() // Nothing else would end the plugin.
		}
		r.ok(process.Release())
	})
	r.ok(plugin.Detach())
	r.is(plugin.Err(), goplugin.ErrClosed)
	r.is(errOf(client.Do(r.ctx, &message{})), goplugin.ErrClosed)
	return details, plugin.PID()
}

// hostNamed is a host service that answers the op "pid" with a name.
func hostNamed(name string) goplugin.LaunchOption {
	host := newProbe()
	host.setting.Store(name)
	return goplugin.WithHostServices(probev1plugin.BindProbe(host))
}

func TestDetachAndAttach(t *testing.T) {
	onEveryCarrier(t, func(r *rig) {
		details, pid := r.leaveRunning()
		for _, name := range []string{"second host", "third host"} {
			client, plugin := r.launch("", goplugin.WithAttach(details), hostNamed(name))
			reply := r.do(client, &message{Op: "pid"})
			equal(r, int(reply.GetNumber()), pid)
			equal(r, plugin.PID(), pid)
			equal(r, reply.GetText(), "kept")
			equal(r, r.do(client, callback(&message{Op: "pid"})).GetText(), name)
			r.contains(r.do(client, &message{Op: "context"}).GetText(), " tls ")
			r.ok(exerciseClient(r.ctx, client))
			var err error
			details, err = plugin.AttachDetails()
			r.ok(err)
			r.ok(plugin.Detach())
		}
		equal(r, r.logs.count("cleaned up"), 0)

		client, plugin := r.launch("", goplugin.WithAttach(details))
		r.do(client, &message{Op: "log", Text: "to the last host"})
		if !outputFollowsAttach {
			r.ok(plugin.Close())
			return
		}
		r.logs.await(r, "to the last host")
		r.ok(plugin.Close())
		r.contains(r.logs.await(r, "cleaned up"), "setting=kept")
	})
}

func TestDetachNeedsWithOutliveHost(t *testing.T) {
	r := newRig(t)
	client, plugin := r.launch("")
	r.says(errOf(plugin.AttachDetails()), "launch it with goplugin.WithOutliveHost")
	r.says(plugin.Detach(), "launch it with goplugin.WithOutliveHost")
	equal(r, r.do(client, &message{Text: "still here"}).GetText(), "still here")
}

func TestCloseStopsAPluginThatMayOutliveItsHost(t *testing.T) {
	r := newRig(t)
	_, plugin := r.launch("", goplugin.WithOutliveHost())
	details, err := plugin.AttachDetails()
	r.ok(err)
	r.ok(plugin.Close())
	r.logs.await(r, "cleaned up")
	r.is(errOf(plugin.AttachDetails()), goplugin.ErrClosed)
	r.is(plugin.Detach(), goplugin.ErrClosed)
	_ = r.failLaunch(self(), "", goplugin.PhaseConnect, "check that the plugin is still running", goplugin.WithAttach(details))
}

// A killed plugin leaves its socket behind. The rig checks that the failed attach removes the directory.
func TestAttachToAKilledPlugin(t *testing.T) {
	r := newRig(t)
	details, pid := r.leaveRunning()
	r.kill(pid)
	r.eventually("the plugin has been reaped", func() error {
		if exists(pid) {
			return fs.ErrExist
		}
		return nil
	})
	_ = r.failLaunch(self(), "", goplugin.PhaseConnect, "check that the plugin is still running", goplugin.WithAttach(details))
}

func TestAttachedPluginCrashes(t *testing.T) {
	onEveryCarrier(t, func(r *rig) {
		details, pid := r.leaveRunning()
		client, plugin := r.launch("", goplugin.WithAttach(details))
		equal(r, as[*goplugin.CrashError](r, errOf(client.Do(r.ctx, &message{Op: "exit", Number: 1}))).PID, pid)
		receive(r, plugin.Done())
		equal(r, as[*goplugin.CrashError](r, plugin.Err()).PID, pid)
	})
}

func TestAttachedPluginRestartsFromThePath(t *testing.T) {
	r := newRig(t)
	details, pid := r.leaveRunning()
	client, _ := r.launch("", goplugin.WithAttach(details), quickRestart(1))
	equal(r, as[*goplugin.CrashError](r, errOf(client.Do(r.ctx, &message{Op: "exit", Number: 1}))).PID, pid)
	differs(r, "the PID that answers after the restart", int(r.do(client, &message{Op: "pid"}).GetNumber()), pid)
}

func TestFailedAttachLeavesThePluginRunning(t *testing.T) {
	r := newRig(t)
	details, _ := r.leaveRunning()
	_ = r.failLaunch(self(), "", goplugin.PhaseConfigure, "not the JSON that goplugin wrote", goplugin.WithAttach(details[:len(details)/2]))
	_ = r.failLaunch(self(), "", goplugin.PhaseConfigure, "no TLS keys", goplugin.WithAttach(strings.Replace(details, `"tls":`, `"removed":`, 1)))
	_, _, err := probev2plugin.LaunchProbe(r.ctx, self(), goplugin.WithAttach(details))
	equal(r, as[*goplugin.VersionError](r, err).PluginVersions[0], 1)

	client, plugin := r.launch("", goplugin.WithAttach(details))
	equal(r, r.do(client, &message{Op: "pid"}).GetText(), "kept")
	r.ok(plugin.Close())
}

// startByHand runs the plugin as a person would for a debugger, and sets the variable
// that the plugin prints. The returned function presses Ctrl-C and waits for the exit.
func (r *rig) startByHand(name string) (pid int, interrupt func()) {
	r.Helper()
	cmd := exec.CommandContext(r.ctx, self())
	cmd.Env = append(os.Environ(), modeVariable+"=", "GOPLUGIN_DEBUG="+name)
	cmd.SysProcAttr = ownGroup()
	output, err := cmd.StdoutPipe()
	r.ok(err)
	cmd.Stderr = cmd.Stdout
	r.ok(cmd.Start())
	for lines := bufio.NewScanner(output); lines.Scan(); {
		if _, file, ok := strings.Cut(strings.TrimSpace(lines.Text()), "GOPLUGIN_ATTACH="); ok {
			r.Setenv("GOPLUGIN_ATTACH", strings.Trim(file, "'"))
			return cmd.Process.Pid, func() {
				r.Helper()
				r.pressCtrlC(cmd.Process.Pid)
				r.ok(errOf(io.Copy(io.Discard, output)))
				r.ok(cmd.Wait())
			}
		}
	}
	r.Fatalf("the plugin ended without printing GOPLUGIN_ATTACH: %v", cmd.Wait())
	return 0, nil
}

func TestAttachFromEnv(t *testing.T) {
	r := newRig(t)
	pid, interrupt := r.startByHand("1")
	r.isPrivate(os.Getenv("GOPLUGIN_ATTACH")) // The file holds a private key.

	_, launched := r.launch("")
	differs(r, "the plugin's PID in a host without WithAttachFromEnv", launched.PID(), pid)

	for _, name := range []string{"first host", "second host"} {
		client, plugin := r.launch("", goplugin.WithAttachFromEnv(), hostNamed(name))
		r.contains(r.logs.await(r, "attaching to a running plugin, as GOPLUGIN_ATTACH asks"), "WARN")
		equal(r, int(r.do(client, &message{Op: "pid"}).GetNumber()), pid)
		equal(r, r.do(client, callback(&message{Op: "pid"})).GetText(), name)
		r.ok(plugin.Close()) // This only disconnects, so the next host finds the same process.
	}

	_, plugin := r.launch("", goplugin.WithAttachFromEnv())
	interrupt()
	receive(r, plugin.Done())
	equal(r, as[*goplugin.CrashError](r, plugin.Err()).PID, pid)
	_ = r.failLaunch(self(), "", goplugin.PhaseConfigure, "start it again or unset the variable", goplugin.WithAttachFromEnv())
}

func TestAttachFromEnvMatchesByName(t *testing.T) {
	r := newRig(t)
	pid, interrupt := r.startByHand("debugged")
	_, other := r.launch("", goplugin.WithAttachFromEnv())
	differs(r, "the PID of a plugin with another name", other.PID(), pid)
	miss := r.logs.await(r, "starting the plugin, since GOPLUGIN_ATTACH lists none of its names")
	r.contains(miss, "blackbox")
	r.contains(miss, `"debugged"`)
	_, named := r.launch("", goplugin.WithAttachFromEnv(), goplugin.WithName("debugged"))
	equal(r, named.PID(), pid)
	_, second := r.launch("", goplugin.WithAttachFromEnv(), goplugin.WithName("debugged"))
	differs(r, "the PID of a second instance", second.PID(), pid)
	r.ok(named.Close())
	// No such file exists, so the launch can succeed only by attaching.
	_, plugin := r.launchPath(filepath.Join(r.TempDir(), "debugged"), "", goplugin.WithAttachFromEnv())
	equal(r, plugin.PID(), pid)
	r.ok(plugin.Close())
	interrupt()
}
