//go:build linux && !goplugin_portable

package process

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"
)

func customized(config Config, change func(*exec.Cmd)) Config {
	config.Customize = func(cmd *exec.Cmd) error {
		change(cmd)
		return nil
	}
	return config
}

func asNobody(cmd *exec.Cmd) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
}

func TestCustomizeChangesTheCommand(t *testing.T) {
	extra, err := os.Open(program(t, t.TempDir(), "extra", "from a file\n"))
	must(t, err)
	shared := &syscall.SysProcAttr{Setpgid: true, Noctty: true}
	script := `echo $ADDED $PWD; cat - /dev/fd/3; echo ${GOPLUGIN_LIFELINE%:*}; read -r _ _ _ _ _ session _ </proc/$$/stat; [ $session = $$ ]`
	wantOutput(t, customized(sh(script), func(cmd *exec.Cmd) {
		cmd.Env, cmd.Dir, cmd.Stdin = append(cmd.Env, "ADDED=yes"), "/usr", strings.NewReader("from stdin\n")
		cmd.ExtraFiles, cmd.SysProcAttr = append(cmd.ExtraFiles, extra), shared
	}), "yes /usr\nfrom stdin\nfrom a file\n4\n")
	must(t, extra.Close())
	equal(t, "whether the host's SysProcAttr was written to", shared.Setsid || !shared.Setpgid, false)
}

func TestReplacedCommandKeepsTheEnvironment(t *testing.T) {
	t.Setenv("SECRET", "leaked")
	config := sh(`echo "$GIVEN,$SECRET"`)
	config.Env = []string{"GIVEN=kept"}
	wantOutput(t, customized(config, func(cmd *exec.Cmd) { *cmd = *exec.Command("env", cmd.Args...) }), "kept,\n")
}

func TestStdinThatNeverEndsDoesNotHideTheExit(t *testing.T) {
	r, w := io.Pipe()
	defer func() { must(t, w.Close()) }()
	wantOutput(t, customized(sh("echo done"), func(cmd *exec.Cmd) { cmd.Stdin = r }), "done\n")
}

func TestCustomizeFaults(t *testing.T) {
	for words, change := range map[string]func(*exec.Cmd){
		"use goplugin.WithOutput":      func(cmd *exec.Cmd) { cmd.Stdout = io.Discard },
		"set Stdout or Stderr":         func(cmd *exec.Cmd) { cmd.Stderr = os.Stderr },
		"a session of its own":         func(cmd *exec.Cmd) { cmd.SysProcAttr.Setpgid, cmd.SysProcAttr.Pgid = true, syscall.Getpgrp() },
		"set Ptrace":                   func(cmd *exec.Cmd) { cmd.SysProcAttr.Ptrace = true },
		"left Path empty":              func(cmd *exec.Cmd) { cmd.Path = "" },
		"started the command":          func(cmd *exec.Cmd) { _ = cmd.Start() },
		"a command that cannot run":    func(cmd *exec.Cmd) { *cmd = *exec.Command("no-such-wrapper") },
		"the wrapper no-such-wrapper":  func(cmd *exec.Cmd) { cmd.Path = "no-such-wrapper" },
		"/no/wrapper: the file does n": func(cmd *exec.Cmd) { cmd.Path = "/no/wrapper" },
		"panicked: oops":               func(*exec.Cmd) { panic("oops") },
		"called runtime.Goexit":        func(*exec.Cmd) { runtime.Goexit() },
	} {
		_ = wantFailure(t, customized(sh("exit"), change), words)
	}
	config := sh("exit")
	config.Customize = func(*exec.Cmd) error { return io.ErrNoProgress }
	equal(t, "whether the function's error is wrapped", errors.Is(wantFailure(t, config, "WithCommand failed"), io.ErrNoProgress), true)
}

func TestCancelGivesUpOnCustomize(t *testing.T) {
	cancel, release := make(chan struct{}), make(chan struct{})
	defer close(release)
	config := customized(sh("exec sleep 600"), func(*exec.Cmd) {
		close(cancel)
		<-release
	})
	config.Cancel = cancel
	_, err := tryStart(config)
	equal(t, "Start's error", err, ErrCanceled)
	eventually(t, "the guard has ended", func() bool { return guardPID() == 0 })
}

func TestCredential(t *testing.T) {
	needRoot(t)
	for _, outlive := range []bool{false, true} {
		var calls []string
		config := customized(pinned(t, sh("id -u >/dev/stderr")), asNobody)
		config.Outlive, config.StateDir = outlive, filepath.Join(publicDir(t), "state")
		must(t, os.Mkdir(config.StateDir, 0o700))
		config.RunAs = func(uid, gid int) error {
			calls = append(calls, fmt.Sprint(uid, gid))
			return os.Chown(config.StateDir, uid, gid)
		}
		wantOutput(t, config, "65534\n")
		equal(t, "the calls of RunAs", fmt.Sprint(calls), "[65534 65534]")
	}
	config := customized(sh("exit"), asNobody)
	config.RunAs = func(int, int) error { return io.ErrNoProgress }
	_ = wantFailure(t, config, "prepare to run as user 65534")
	private := program(t, t.TempDir(), "plugin", "#!/bin/sh\n")
	must(t, os.Chmod(private, 0o700))
	_ = wantFailure(t, customized(Config{Path: private}, asNobody), "user 65534 must be able to run")
}

func TestCredentialInAUserNamespace(t *testing.T) {
	mapping := []syscall.SysProcIDMap{{ContainerID: 0, HostID: 100000, Size: 10}}
	uid, gid := hostIDs(&syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 1, Gid: 2}, UidMappings: mapping, GidMappings: mapping})
	equal(t, "the ids on the host", [2]int{uid, gid}, [2]int{100001, 100002})
}

func TestCredentialWithoutThePrivilege(t *testing.T) {
	if !isolated(t, 0) {
		return
	}
	if os.Getuid() == 0 {
		must(t, syscall.Setuid(1))
	}
	_ = wantFailure(t, customized(sh("exit"), asNobody), "lacks the privilege")
}

func TestLaterHostReadsAChildOfAnotherUser(t *testing.T) {
	needRoot(t)
	r, w, err := os.Pipe()
	must(t, err)
	defer closeAll(r, w)
	config := customized(sh("read -r _; echo later >/dev/stdout"), func(cmd *exec.Cmd) {
		asNobody(cmd)
		cmd.Stdin = r
	})
	config.Outlive, config.StateDir = true, publicDir(t)
	c := start(t, config)
	c.Abandon()
	later := new(buffer)
	output := Reopen(config.StateDir, later, later)
	must(t, w.Close())
	<-output.Ended()
	output.Close()
	equal(t, "the output", later.String(), "later\n")
}
