package blackbox_test

import (
	"context"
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

	"golang.org/x/sys/windows"

	"github.com/goplugin/goplugin"
)

func TestLaunchBadFile(t *testing.T) {
	dir := t.TempDir()
	write := func(name string, content []byte) string {
		must(os.WriteFile(filepath.Join(dir, name), content, 0o755))
		return filepath.Join(dir, name)
	}
	write("here.exe", nil)
	t.Chdir(dir)
	for name, test := range map[string]struct {
		path, words string
		cause       error
	}{
		"missing":       {dir + `\missing.exe`, "does not exist", fs.ErrNotExist},
		"missing stem":  {dir + `\missing`, "does not exist", fs.ErrNotExist},
		"empty path":    {"", "path is empty", fs.ErrNotExist},
		"not in PATH":   {"no-such-plugin", "not found in %PATH%", exec.ErrNotFound},
		"bare name":     {"here", "write ./here", exec.ErrDot},
		"no .exe":       {write("greeter", []byte("MZ")), "rename it to greeter.exe", fs.ErrPermission},
		"directory":     {dir, "is a directory", nil},
		"not a program": {write("text.exe", []byte("<html>Not found</html>")), "not a program for windows/", windows.ERROR_BAD_EXE_FORMAT},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			err := r.failLaunch(test.path, "", goplugin.PhaseExec, test.words)
			if r.lacks(err.Error(), "chmod"); test.cause != nil {
				r.is(err, test.cause)
			}
			content, _ := os.ReadFile(test.path)
			_ = r.failLaunch(test.path, "", goplugin.PhaseExec, test.words, pinned(content))
		})
	}
}

func TestPathMayLeaveOutExe(t *testing.T) {
	r := newRig(t)
	content, err := os.ReadFile(self())
	r.ok(err)
	stem := strings.TrimSuffix(self(), ".exe")
	client, _ := r.launchPath(stem, "", pinned(content))
	r.do(client, &message{})
	_ = r.failLaunch(stem, "", goplugin.PhaseExec, "checksum mismatch", pinned(nil))
}

func TestLaunchBadHandshake(t *testing.T) {
	for traits, test := range map[string]struct {
		words    string
		exitCode int
	}{
		"panic-in-init": {"panic: broken configuration", 2},
		"other-family":  {"built for another host", 1},
		"twice":         {"probe.v1.Probe is bound twice", 1},
		"no-v1":         {"nothing to serve", 1},
		"foreign":       {"WithInsecurePlaintext", -1},
	} {
		t.Run(traits, func(t *testing.T) {
			r := newRig(t)
			equal(r, r.failLaunch(self(), traits, goplugin.PhaseHandshake, test.words).ExitCode, test.exitCode)
		})
	}
}

func TestLaunchSilentTree(t *testing.T) {
	r := newRig(t)
	err := r.failLaunch(r.batch(batchSleep), "", goplugin.PhaseHandshake, "stayed silent", goplugin.WithStartTimeout(time.Second))
	r.is(err, context.DeadlineExceeded)
}

func TestCrashNamesTheStatus(t *testing.T) {
	r := newRig(t)
	client, _ := r.launch("")
	err := errOf(client.Do(r.ctx, &message{Op: "exit", Number: int64(windows.STATUS_ACCESS_VIOLATION)}))
	r.says(err, "exit status 0xC0000005: access violation")
	equal(r, windows.NTStatus(as[*goplugin.CrashError](r, err).ExitCode), windows.STATUS_ACCESS_VIOLATION)
}

func TestKillByTheHostIsNoExitStatus(t *testing.T) {
	r := newRig(t)
	client, _ := r.launch("", goplugin.WithGracePeriod(0))
	crash := as[*goplugin.CrashError](r, errOf(client.Do(r.ctx, &message{Op: "hang-up"})))
	equal(r, crash.ExitCode, -1)
	equal(r, crash.Signal, os.Kill)
}

func TestSocketDirectoryIsPrivate(t *testing.T) {
	r := newRig(t)
	r.launch("")
	r.isPrivate(r.socketDir())
}

func TestSocketGroupIsRefused(t *testing.T) {
	_ = newRig(t).failLaunch(self(), "", goplugin.PhaseConfigure, "Windows has no Unix groups", goplugin.WithSocketGroup("Users"))
}

const openPortWarning = "any local user can connect to this TCP port, since goplugin.WithInsecurePlaintext has turned TLS off"

func TestPlaintextOnTCPIsReported(t *testing.T) {
	r := newRig(t)
	_, plugin := r.launch("")
	r.ok(plugin.Close())
	equal(r, r.logs.count(openPortWarning), 0)

	// No socket's path can be this long, so both sides fall back to TCP even where there are Unix sockets.
	long := filepath.Join(t.TempDir(), strings.Repeat("x", 110))
	r.ok(os.Mkdir(long, 0o700))
	t.Setenv(tempVariable, long)
	r.launch("", goplugin.WithInsecurePlaintext())
	for range 2 {
		r.contains(r.logs.await(r, openPortWarning), "address=127.0.0.1:")
	}
}

func TestCommandIsCustomized(t *testing.T) {
	r := newRig(t)
	var token windows.Token
	r.ok(windows.OpenProcessToken(windows.CurrentProcess(), windows.TOKEN_ALL_ACCESS, &token))
	defer func() { r.ok(token.Close()) }()
	client, _ := r.launch("", serving(newProbe()), goplugin.WithCommand(func(cmd *exec.Cmd) error {
		cmd.Env, cmd.Stdin = append(cmd.Env, "ADDED=yes"), strings.NewReader("input")
		cmd.SysProcAttr = &syscall.SysProcAttr{Token: syscall.Token(token), CreationFlags: windows.DETACHED_PROCESS}
		return nil
	}))
	seen := r.do(client, &message{Op: "process"}).GetText()
	r.contains(seen, "\nADDED=yes\n")
	r.contains(seen, fmt.Sprint("stdin=a file of type ", windows.FILE_TYPE_PIPE))
	r.do(client, callback(&message{}))

	wrapper := r.shim("info")
	_, plugin := r.launch("", goplugin.WithCommand(func(cmd *exec.Cmd) error {
		cmd.Path, cmd.Args = wrapper, []string{wrapper}
		return nil
	}))
	equal(r, plugin.Capabilities().Name, "prober")
}

func TestCommandThatCannotWork(t *testing.T) {
	for words, change := range map[string]func(*exec.Cmd){
		"would leave the plugin stopped": func(cmd *exec.Cmd) { cmd.SysProcAttr.CreationFlags = windows.CREATE_SUSPENDED },
		"set NoInheritHandles":           func(cmd *exec.Cmd) { cmd.SysProcAttr.NoInheritHandles = true },
		"set ExtraFiles":                 func(cmd *exec.Cmd) { cmd.ExtraFiles = []*os.File{os.Stdout} },
		"use goplugin.WithOutput":        func(cmd *exec.Cmd) { cmd.Stdout = io.Discard },
	} {
		t.Run(words, func(t *testing.T) {
			_ = newRig(t).failLaunch(self(), "", goplugin.PhaseExec, words, goplugin.WithCommand(func(cmd *exec.Cmd) error {
				change(cmd)
				return nil
			}))
		})
	}
}
