//go:build linux && !goplugin_portable

package process

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/goplugin/goplugin/internal/tooling/testtool"
)

// pinnedShell returns the way to run a script with a binary of the test's own, under a checksum.
func pinnedShell(t *testing.T, script string) Config {
	t.Helper()
	config := sh(script)
	config.Path, config.StateDir = program(t, publicDir(t), "my-plugin", read(t, "/bin/sh")), publicDir(t)
	return pinned(t, config)
}

// wantWarning takes "" to mean that there must be no warning.
func wantWarning(t *testing.T, c child, words string) {
	t.Helper()
	if got := c.warnings.String(); !strings.Contains(got, words) || words == "" && got != "" {
		t.Fatalf("the warnings are %q, want %q", got, words)
	}
}

func wantMismatch(t *testing.T, config Config) {
	t.Helper()
	config.SHA256 = make([]byte, len(config.SHA256))
	equal(t, "whether the error is ErrChecksum", errors.Is(wantFailure(t, config, "checksum mismatch"), ErrChecksum), true)
}

// mountEmpty hides a directory. The test must be isolated, in a mount namespace.
func mountEmpty(t *testing.T, dir string, flags uintptr) {
	t.Helper()
	if err := unix.Mount("tmpfs", dir, "tmpfs", flags, ""); err != nil {
		t.Skipf("cannot mount on %s: %v", dir, err)
	}
	t.Cleanup(func() { must(t, unix.Unmount(dir, unix.MNT_DETACH)) })
}

func TestPinnedBinaryRunsFromMemoryUnderItsOwnName(t *testing.T) {
	config := pinnedShell(t, `cat /proc/$$/comm; readlink /proc/$$/exe; echo $0`)
	for _, config.StateDir = range []string{"", config.StateDir} {
		wantWarning(t, wantOutput(t, config, "my-plugin\n/memfd:my-plugin (deleted)\n"+config.Path+"\n"), "")
		wantMismatch(t, config)
	}
	entries, err := os.ReadDir(config.StateDir)
	must(t, err)
	equal(t, "the number of files in the state directory", len(entries), 0)
}

func TestPinnedBinaryInPlace(t *testing.T) {
	config := pinnedShell(t, `readlink /proc/$$/exe`)
	config.InPlace = true
	wantWarning(t, wantOutput(t, config, config.Path+"\n"), "")
	wantMismatch(t, config)
}

func TestPinnedScriptFindsTheFilesBesideIt(t *testing.T) {
	for _, script := range []struct{ interpreter, body, module, content string }{
		{"sh", `. "$(dirname "$0")/module.sh"`, "module.sh", "echo found"},
		{"python3", "import module", "module.py", "print('found')"},
		{"node", "require('./module.js')", "module.js", "console.log('found')"},
	} {
		t.Run(script.interpreter, func(t *testing.T) {
			testtool.Require(t, script.interpreter)
			dir := t.TempDir()
			program(t, dir, script.module, script.content)
			config := pinned(t, Config{Path: program(t, dir, "plugin", "#!/usr/bin/env "+script.interpreter+"\n"+script.body), Env: Environ(false)})
			wantOutput(t, config, "found\n")
			wantMismatch(t, config)
		})
	}
}

// The wrapper does what sudo does, and also spoils the plugin's file after the check.
func TestChecksumCoversThePluginBehindAWrapper(t *testing.T) {
	const wrapper = `#!/bin/sh
exec 3<&- 4<&-
echo spoiled >"$PLUGIN"
exec $CHANGE_USER "$@"`
	path := program(t, publicDir(t), "wrapper", wrapper)
	for name, wrap := range map[string]func(*exec.Cmd){
		"before Args": func(cmd *exec.Cmd) { cmd.Path, cmd.Args = path, append([]string{"wrapper"}, cmd.Args...) },
		"before Path": func(cmd *exec.Cmd) { cmd.Path, cmd.Args = path, append([]string{path, cmd.Path}, cmd.Args[1:]...) },
	} {
		for _, uid := range []int{os.Getuid(), nobody} {
			t.Run(fmt.Sprint(name, " as ", uid), func(t *testing.T) {
				config := customized(pinnedShell(t, "cat /proc/$$/comm; id -u"), wrap)
				config.Env = []string{"PLUGIN=" + config.Path}
				if uid != os.Getuid() {
					needRoot(t)
					config.Env = append(config.Env, "CHANGE_USER="+testtool.Require(t, "setpriv")+" --reuid=65534 --regid=65534 --clear-groups")
				}
				wantWarning(t, wantOutput(t, config, fmt.Sprintln("my-plugin\n"+fmt.Sprint(uid))), "")
				_ = wantFailure(t, config, "checksum mismatch")
			})
		}
	}
}

func TestWrapperThatHidesThePathIsWarnedOf(t *testing.T) {
	config := customized(pinnedShell(t, ""), func(cmd *exec.Cmd) {
		cmd.Path, cmd.Args = "/bin/sh", []string{"sh", "-c", cmd.Path + " -c 'echo ran'"}
	})
	wantWarning(t, wantOutput(t, config, "ran\n"), "no argument of the wrapper")
	wantMismatch(t, config)
}

func TestGroupCannotSwapThePinnedProgram(t *testing.T) {
	config := pinnedShell(t, "exit")
	must(t, os.Chmod(config.StateDir, 0o770))
	wantOutput(t, config, "")
	info, err := os.Stat(config.StateDir)
	must(t, err)
	equal(t, "the state directory's mode", info.Mode(), os.ModeDir|os.ModeSticky|0o770)
}

func TestChecksumRefusesChroot(t *testing.T) {
	_ = wantFailure(t, customized(pinnedShell(t, "exit"), func(cmd *exec.Cmd) { cmd.SysProcAttr.Chroot = "/" }), "set Chroot")
}

func TestPinnedBinaryWithoutProc(t *testing.T) {
	if !isolated(t, syscall.CLONE_NEWNS) {
		return
	}
	mountEmpty(t, "/proc", 0)
	config := pinnedShell(t, "echo ran")
	wantWarning(t, wantOutput(t, config, "ran\n"), "")
	wantMismatch(t, config)
	copies, err := filepath.Glob(config.StateDir + "/*/my-plugin")
	must(t, err)
	equal(t, "the number of copies on disk", len(copies), 1)

	mountEmpty(t, config.StateDir, unix.MS_NOEXEC)
	wantWarning(t, wantOutput(t, config, "ran\n"), "could change before it runs")
	wantMismatch(t, config)
}

func TestPolicyForbidsExecutableMemoryFiles(t *testing.T) {
	if !isolated(t, syscall.CLONE_NEWPID) {
		return
	}
	equal(t, "the host's id", os.Getpid(), 1) // The setting below belongs to the PID namespace.
	if err := os.WriteFile("/proc/sys/vm/memfd_noexec", []byte("2"), 0); err != nil {
		t.Skipf("cannot set the policy: %v", err)
	}
	config := pinnedShell(t, "echo ran")
	wantWarning(t, wantOutput(t, config, "ran\n"), "forbids executable memory files")
	wantMismatch(t, config)
}

func TestFailureToSealIsAnError(t *testing.T) {
	if !isolated(t, 0) {
		return
	}
	config := pinnedShell(t, "echo ran")
	defer setLimit(t, unix.RLIMIT_FSIZE, 1024)()
	_ = wantFailure(t, config, "RLIMIT_FSIZE")
	config.InPlace = true
	wantOutput(t, config, "ran\n")
}
