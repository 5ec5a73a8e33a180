//go:build linux && (amd64 || arm64)

package sandbox_test

import (
	"bufio"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc"
	"google.golang.org/grpc/peer"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/gopluginpb"
	"github.com/goplugin/goplugin/internal/sandbox/sandboxtest"
	"github.com/goplugin/goplugin/internal/testplugin/probev1"
	"github.com/goplugin/goplugin/internal/testplugin/probev1/probev1plugin"
	"github.com/goplugin/goplugin/sandbox"
)

func TestGrants(t *testing.T) {
	base, writable := shortDir(t), shortDir(t)
	writeFile(t, base, "real/data/file")
	must(t, os.Symlink("real", base+"/alias"))
	single, hidden := writeFile(t, base, "single"), writeFile(t, base, "hidden")
	t.Chdir(base)
	r := launch(t, confined(t, sandbox.Policy{Read: []string{"./alias/data"}, Write: []string{writable, single}}))
	r.expect(t, "read", "alias/data/file", "content")
	r.expect(t, "read", base+"/real/data/file", "content")
	r.expectDenied(t, "read", hidden, 0)
	r.expect(t, "write", os.DevNull, "")
	for _, path := range []string{single, writable + "/new", "$TMPDIR/new"} {
		r.expect(t, "write", path, "")
		r.expect(t, "read", path, "written")
	}
	if content, err := os.ReadFile(writable + "/new"); string(content) != "written" {
		t.Errorf("the host reads %q (%v) from the plugin's file, want %q", content, err, "written")
	}

	everything := launch(t, confined(t, sandbox.Policy{Read: []string{"/"}, Write: []string{writable}}))
	everything.expect(t, "read", hidden, "content")
	everything.expect(t, "write", writable+"/newer", "")
	everything.expectDenied(t, "write", hidden, 0)
	everything.expectDenied(t, "environ", "", r.PID())
}

func TestOnlyTheHostsTrustRootsAreGranted(t *testing.T) {
	base := shortDir(t)
	file, first, last := writeFile(t, base, "roots.pem"), writeFile(t, base, "first/root.pem"), writeFile(t, base, "last/root.pem")
	dirs := filepath.Dir(first) + ":" + filepath.Dir(last)
	// Variables that are given to the plugin alone may come from its author.
	asking := launch(t, confined(t, sandbox.Policy{}), goplugin.WithEnv("SSL_CERT_FILE="+file, "SSL_CERT_DIR="+dirs))
	t.Setenv("SSL_CERT_FILE", file)
	t.Setenv("SSL_CERT_DIR", dirs)
	r, control := launch(t, confined(t, sandbox.Policy{})), launch(t)
	for _, path := range []string{file, first, last} {
		asking.expectDenied(t, "read", path, 0)
		r.expect(t, "read", path, "content")
		r.expectDenied(t, "write", path, 0)
		control.expect(t, "write", path, "")
	}
	key := writeFile(t, base, "key.pem")
	r.expectDenied(t, "read", key, 0)
	control.expect(t, "read", key, "content")
}

func TestTwoWayCalls(t *testing.T) {
	secret := writeFile(t, t.TempDir(), "secret")
	for name, spec := range map[string]*goplugin.Spec[probev1plugin.Probe]{"plugin": probev1plugin.ProbeSpec, "pulumi": pulumiSpec()} {
		t.Run(name, func(t *testing.T) {
			client, plugin, err := goplugin.LaunchService(t.Context(), spec, executable(t), as(name),
				confined(t, sandbox.Policy{}), goplugin.WithHostServices(probev1plugin.BindProbe(probe{})))
			must(t, err)
			defer func() { must(t, plugin.Close()) }()
			r := &running{Plugin: plugin, client: client}
			r.expectDenied(t, "read", secret, 0)
			r.expect(t, "ask-host", secret, "content")

			handle, lease, err := goplugin.ShareReader(t.Context(), r.Plugin, strings.NewReader("shared"))
			must(t, err)
			defer lease.Release()
			reply, err := client.Do(t.Context(), &probev1.Message{Op: "drain", Readers: []*gopluginpb.ReaderHandle{handle}})
			if reply.GetText() != "shared" {
				t.Errorf("the plugin read %q (%v) from a handle, want %q", reply.GetText(), err, "shared")
			}
		})
	}
}

func TestBroker(t *testing.T) {
	r := launch(t, confined(t, sandbox.Policy{}))
	text, err := r.do("offer", "", 0)
	must(t, err)
	id, err := strconv.Atoi(text)
	must(t, err)
	conn, closer, err := goplugin.BrokerDial(t.Context(), r.Plugin, uint32(id))
	must(t, err)
	defer func() { must(t, closer.Close()) }()
	var server peer.Peer
	must(t, conn.Invoke(t.Context(), "/probe.v1.Probe/Do", &probev1.Message{Op: "env"}, new(probev1.Message), grpc.Peer(&server)))
	r.expect(t, "env", "TMPDIR", filepath.Dir(server.Addr.String()))
}

func TestPinRestartAndReload(t *testing.T) {
	dir := shortDir(t)
	path, secret := copyOfSelf(t, dir), writeFile(t, dir, "secret")
	content, err := os.ReadFile(path)
	must(t, err)
	restarted := make(chan struct{}, 3)
	r := launch(t, confined(t, sandbox.Policy{}), goplugin.WithSHA256(fmt.Sprintf("%x", sha256.Sum256(content))),
		goplugin.WithRestart(goplugin.RestartPolicy{}),
		goplugin.WithStartHook(func(context.Context, goplugin.Peer) error { restarted <- struct{}{}; return nil }))
	<-restarted
	if target, err := os.Readlink(fmt.Sprintf("/proc/%d/exe", r.PID())); !strings.HasPrefix(target, "/memfd:") {
		t.Errorf("the plugin runs from %q (%v), want a sealed copy", target, err)
	}
	r.expectDenied(t, "read", secret, 0)
	_, err = r.do("exit", "", 3)
	if crash, ok := errors.AsType[*goplugin.CrashError](err); !ok || crash.ExitCode != 3 {
		t.Errorf("the error is %v, want a crash with exit status 3", err)
	}
	<-restarted
	r.expectDenied(t, "read", secret, 0)

	must(t, r.Reload(t.Context(), path))
	r.expectDenied(t, "read", secret, 0)
	if err := r.Reload(t.Context(), path, goplugin.WithSHA256(strings.Repeat("0", 64))); !errors.Is(err, goplugin.ErrChecksum) {
		t.Errorf("a reload with a wrong digest gave %v, want ErrChecksum", err)
	}
}

func TestSignalIsReported(t *testing.T) {
	r := launch(t, confined(t, sandbox.Policy{}))
	must(t, unix.Kill(r.PID(), unix.SIGKILL))
	<-r.Done()
	if crash, ok := errors.AsType[*goplugin.CrashError](r.Err()); !ok || crash.Signal != unix.SIGKILL || crash.Reason != "" {
		t.Errorf("the error is %v, want a crash by SIGKILL", r.Err())
	}
}

func TestScripts(t *testing.T) {
	if sandboxtest.Require(t); second(os.Stat("/usr/bin/env")) != nil {
		t.Skip("this machine has no shell")
	}
	dir := shortDir(t)
	secret, stranger := writeFile(t, dir, "secret"), copyOfSelf(t, dir)
	for script, want := range map[string]string{
		"#!/bin/sh\nread line <" + secret:    "secret: No such file",
		"#!/usr/bin/env sh\necho ran >&2":    `exit status 0\)\s+ran`,
		"#!/bin/sh\n/bin/true; /bin/true":    "(?i)fork|not found",
		"#!" + stranger:                      "is not in the host's PATH; add the directory",
		"#!/nowhere/python\n":                "its interpreter, /nowhere/python, does not",
		"this is not a program at all, no\n": "must be a shebang",
	} {
		path := filepath.Join(t.TempDir(), "script")
		must(t, os.WriteFile(path, []byte(script), 0o700))
		_, err := tryLaunch(t, path, confined(t, sandbox.Policy{}))
		expectError(t, err, want)
	}

	wrapped := launch(t, confined(t, sandbox.Policy{}), goplugin.WithCommand(func(cmd *exec.Cmd) error {
		cmd.Path, cmd.Args = "env", append([]string{"env", "WRAPPED=yes"}, cmd.Args...)
		return nil
	}))
	wrapped.expect(t, "env", "WRAPPED", "yes")
	wrapped.expectDenied(t, "read", secret, 0)
}

func TestPluginsEnvironmentStaysInside(t *testing.T) {
	r := launch(t, confined(t, sandbox.Policy{}), goplugin.WithEnv("LD_BIND_NOW=1"))
	r.expect(t, "env", "LD_BIND_NOW", "1")
	r.expect(t, "env", "GOMAXPROCS", "")
	// Init has the trampoline's environment, in memory that is closed to all but root.
	switch env, err := os.ReadFile(fmt.Sprintf("/proc/%d/environ", parentOf(t, r.PID()))); {
	case errors.Is(err, os.ErrPermission):
	case os.Geteuid() != 0:
		t.Errorf("an ordinary user's read of init's memory gave the error %v, want a refusal", err)
	case err != nil || strings.Contains(string(env), "LD_BIND_NOW"):
		t.Errorf("init's environment is %q (%v), want none of the plugin's", env, err)
	}
}

func parentOf(t *testing.T, pid int) (parent int) {
	t.Helper()
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	must(t, err)
	_, rest, _ := strings.Cut(string(status), "\nPPid:")
	must(t, second(fmt.Sscan(rest, &parent)))
	return parent
}

func TestNothingIsLeft(t *testing.T) {
	option, dir := confined(t, sandbox.Policy{Connect: []string{"localhost:1"}, Memory: 1 << 30, Subprocesses: true}), shortDir(t)
	t.Setenv("TMPDIR", dir)
	cycle := func() int {
		r := launch(t, option)
		r.expect(t, "litter", "", "")
		must(t, r.Close())
		_, err := tryLaunch(t, dir+"/missing", option)
		expectError(t, err, "does not exist")
		open, err := os.ReadDir("/proc/self/fd")
		must(t, err)
		return len(open)
	}
	if before, after := cycle(), cycle(); after > before {
		t.Errorf("the host has %d descriptors after a second launch, and had %d after the first", after, before)
	}
	if left, _ := filepath.Glob(dir + "/*"); len(left) > 0 {
		t.Errorf("files are left: %q", left)
	}
}

func init() {
	// This host's plugin has a daemon that ignores SIGTERM.
	roles["host"] = func() {
		client, plugin, err := probev1plugin.LaunchProbe(context.Background(), os.Args[0], as("plugin"), goplugin.WithArgs(os.Args[1]+"/mark"),
			sandbox.With(sandbox.Policy{Subprocesses: true, Cgroup: os.Getenv(cgroupVariable), Memory: 1 << 30}))
		if err == nil {
			_, err = client.Do(context.Background(), &probev1.Message{Op: "daemon"})
		}
		if err != nil {
			panic(err)
		}
		fmt.Println(plugin.PID())
		time.Sleep(patience)
	}
}

func TestHostDies(t *testing.T) {
	sandboxtest.Require(t)
	dir := shortDir(t)
	host := exec.Command(executable(t), dir)
	host.Env, host.Stderr = append(os.Environ(), roleVariable+"=host", "TMPDIR="+dir), os.Stderr
	stdout, err := host.StdoutPipe()
	must(t, err)
	must(t, host.Start())
	var plugin int
	must(t, second(fmt.Fscan(bufio.NewReader(stdout), &plugin)))
	var handles []unix.PollFd
	for _, pid := range append(marked(dir+"/mark"), parentOf(t, parentOf(t, plugin))) {
		fd, err := unix.PidfdOpen(pid, 0)
		must(t, err)
		defer func() { must(t, unix.Close(fd)) }()
		handles = append(handles, unix.PollFd{Fd: int32(fd), Events: unix.POLLIN})
	}
	must(t, unix.Kill(plugin, syscall.SIGSTOP))
	must(t, host.Process.Kill())
	_ = host.Wait()
	if len(handles) != 3 {
		t.Fatalf("found %d processes, want the plugin, its daemon and the trampoline", len(handles))
	}
	for i := 0; i < len(handles); {
		if n, err := unix.Poll(handles[i:i+1], int(patience.Milliseconds())); n == 1 {
			i++
		} else if !errors.Is(err, unix.EINTR) {
			t.Fatalf("process %d of the sandbox outlived its host (%v)", i, err)
		}
	}
	expectNoGroups(t)
}
