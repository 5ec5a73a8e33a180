//go:build linux && !goplugin_portable

package process

import (
	"errors"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

// setLimit lowers a soft limit, and returns the way to restore it.
func setLimit(t *testing.T, resource int, limit uint64) (restore func()) {
	t.Helper()
	var old unix.Rlimit
	must(t, unix.Getrlimit(resource, &old))
	must(t, unix.Setrlimit(resource, &unix.Rlimit{Cur: limit, Max: old.Max}))
	return func() { must(t, unix.Setrlimit(resource, &old)) }
}

func TestFilesThatCannotRun(t *testing.T) {
	dir := t.TempDir()
	plain := filepath.Join(dir, "plain")
	must(t, os.WriteFile(plain, nil, 0o644))
	for name, file := range map[string]struct{ content, words string }{
		"CRLF":                {"#!/bin/sh\r\necho\r\n", "not CRLF"},
		"CRLF after env":      {"#!/usr/bin/env sh\r\necho\r\n", "not CRLF"},
		"BOM":                 {"\xef\xbb\xbf#!/bin/sh\n", "byte order mark"},
		"no shebang":          {"echo hello\n", "must be a shebang"},
		"blank first line":    {"\n#!/bin/sh\n", "very first line"},
		"bare shebang":        {"#!\n", "name an interpreter"},
		"empty":               {"", "it is empty"},
		"missing interpreter": {"#!/no/such/shell -e\n", "its interpreter, /no/such/shell, does not"},
		"plain interpreter":   {"#!" + plain + "\n", "interpreter, " + plain + ", is not executable"},
		"for another system":  {"\xcf\xfa\xed\xfe\x0c\x00\x00\x01", "build it for this system"},
	} {
		t.Run(name, func(t *testing.T) {
			config := Config{Path: program(t, dir, name, file.content)}
			_ = wantFailure(t, config, file.words)
			_ = wantFailure(t, pinned(t, config), file.words)
		})
	}
}

func TestMissingDynamicLoader(t *testing.T) {
	binary := read(t, "/bin/sh")
	if !strings.Contains(binary, "/ld-") {
		t.Skip("/bin/sh is linked statically")
	}
	config := Config{Path: program(t, t.TempDir(), "plugin", strings.Replace(binary, "/ld-", "/no-", 1))}
	_ = wantFailure(t, config, "its dynamic loader")
	_ = wantFailure(t, pinned(t, config), "its dynamic loader")
}

func TestFileThatIsStillBeingWritten(t *testing.T) {
	config := Config{Path: program(t, t.TempDir(), "plugin", read(t, "/bin/sh"))}
	file, err := os.OpenFile(config.Path, os.O_WRONLY, 0)
	must(t, err)
	defer closeAll(file)
	if !errors.Is(exec.Command(config.Path).Run(), syscall.ETXTBSY) {
		t.Skip("this kernel runs files that are open for writing")
	}
	_ = wantFailure(t, config, "open for writing")
}

func TestArgumentsThatNoProgramCanTake(t *testing.T) {
	huge := strings.Repeat("x", 4<<20)
	for words, config := range map[string]Config{
		"argument 2 contains a NUL":        {Args: []string{"-c", "a\x00b"}},
		`variable "TOKEN" contains a NUL`:  {Env: []string{"TOKEN=secret\x00"}},
		"the longest is the variable HUGE": {Env: []string{"HUGE=secret" + huge}},
		"the longest is argument 1":        {Args: []string{huge}},
		`directory "/no/such/dir" cannot`:  {WorkDir: "/no/such/dir"},
		"entered: not a directory":         {WorkDir: "/bin/sh"},
	} {
		config.Path = "/bin/sh"
		if err := wantFailure(t, config, words); strings.Contains(err.Error(), "secret") {
			t.Errorf("the error shows a variable's value: %.200v", err)
		}
	}
}

func TestOddNames(t *testing.T) {
	for _, name := range []string{"with space", "new\nline", "\xff\xfe", "-dash", "a=b", strings.Repeat("n", 255)} {
		dir := filepath.Join(t.TempDir(), name)
		must(t, os.Mkdir(dir, 0o700))
		config := sh("echo ran")
		config.Path, config.WorkDir, config.StateDir = program(t, dir, name, read(t, "/bin/sh")), dir, dir
		wantOutput(t, config, "ran\n")
		wantOutput(t, pinned(t, config), "ran\n")
	}
	_ = wantFailure(t, Config{Path: "/" + strings.Repeat("n", 256)}, "file name too long")
}

func TestHostsWorkingDirectoryIsDeleted(t *testing.T) {
	dir := t.TempDir()
	t.Chdir(dir)
	must(t, os.Remove(dir))
	wantOutput(t, pinned(t, Config{Path: "/bin/echo", Args: []string{"ran"}}), "ran\n")
	if _, err := Resolve("./plugin"); err == nil || !strings.Contains(err.Error(), "working directory is gone") {
		t.Errorf("Resolve gave the error %v, want one about the working directory", err)
	}
}

func TestHostHasClosedItsStandardStreams(t *testing.T) {
	if !isolated(t, 0) {
		return
	}
	config := pinnedShell(t, "cat; echo out; echo err >&2; exec sleep 600")
	openDescriptors(t) // The poller must not take the numbers that are about to be free.
	var saved [3]int
	for fd := range saved {
		var err error
		saved[fd], err = unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 3)
		must(t, err)
	}
	for fd := range saved {
		must(t, unix.Close(fd))
	}
	c, err := tryStart(config)
	var taken []int
	for fd, original := range saved {
		var stat unix.Stat_t
		if unix.Fstat(fd, &stat) == nil && stat.Mode&unix.S_IFMT == unix.S_IFIFO {
			taken = append(taken, fd)
		}
		must(t, errors.Join(unix.Dup3(original, fd, 0), unix.Close(original)))
	}
	must(t, err)
	defer c.Kill()
	equal(t, "the number of standard descriptors that are pipes to the child or the guard", len(taken), 0)
	eventually(t, "both streams have arrived", func() bool { return len(c.output.String()) == len("out\nerr\n") })
}

// Raising the limit one descriptor at a time makes each step of the start fail in turn.
func TestTooFewDescriptors(t *testing.T) {
	if !isolated(t, 0) {
		return
	}
	config := pinnedShell(t, "exit")
	wantOutput(t, config, "") // Package os probes the system at its first start.
	before := openDescriptors(t)
	for limit := uint64(3); ; limit++ {
		restore := setLimit(t, unix.RLIMIT_NOFILE, limit)
		c, err := tryStart(config)
		restore()
		if err == nil {
			equal(t, "the exit", c.await(t), Exit{})
			return
		}
		if !strings.Contains(err.Error(), "RLIMIT_NOFILE") {
			t.Fatalf("with a limit of %d, Start gave the error %v, want one that names the limit", limit, err)
		}
		equal(t, "the number of open descriptors", openDescriptors(t), before)
	}
}

// The limit is put on the child's user, since a Go host that has reached it cannot make threads.
func TestTooManyProcesses(t *testing.T) {
	needRoot(t)
	if !isolated(t, 0) {
		return
	}
	start(t, customized(sh("exec sleep 600"), asNobody))
	defer setLimit(t, unix.RLIMIT_NPROC, 0)()
	_ = wantFailure(t, customized(sh("exit"), asNobody), "RLIMIT_NPROC")
}

func TestUmaskThatTakesEveryRight(t *testing.T) {
	if !isolated(t, 0) {
		return
	}
	if os.Getuid() == 0 { // Root would not notice.
		must(t, syscall.Setuid(nobody))
	}
	direct, wrapped := pinnedShell(t, "echo ran"), pinnedShell(t, "echo ran")
	defer syscall.Umask(syscall.Umask(0o777))
	direct.Outlive = true
	wantOutput(t, direct, "ran\n")
	wantOutput(t, customized(wrapped, func(cmd *exec.Cmd) { cmd.Path, cmd.Args = "env", append([]string{"env"}, cmd.Args...) }), "ran\n")
}

func TestNoNullDevice(t *testing.T) {
	if !isolated(t, syscall.CLONE_NEWNS) {
		return
	}
	mountEmpty(t, "/dev", unix.MS_RDONLY)
	wantOutput(t, sh("cat; echo ran"), "ran\n")
	h := &guard{shells: hostGuard.shells}
	dir := publicDir(t)
	w, err := h.add(dir)
	must(t, err)
	defer w.remove()
	h.mu.Lock() // Holding the lock keeps the host from reacting, as if it were dead.
	defer h.mu.Unlock()
	must(t, h.shell.input.Close())
	eventually(t, "the guard has removed the directory", func() bool { return !exists(dir) })
}

func TestInterrupt(t *testing.T) {
	if !isolated(t, 0) {
		return
	}
	for _, prepare := range []func(){func() {}, func() { signal.Ignore(os.Interrupt) }} {
		prepare()
		c := start(t, Config{Path: "/bin/sleep", Args: []string{"600"}})
		c.Interrupt()
		equal(t, "the exit", c.await(t), Exit{Code: -1, Signal: os.Interrupt})
	}
}

func TestHostWasStartedWithSignalsBlocked(t *testing.T) {
	if os.Getenv(isolatedVariable) == "" {
		runtime.LockOSThread() // Never unlocked, so the thread and its mask end with the test.
		var blocked unix.Sigset_t
		blocked.Val[0] = 1<<(syscall.SIGINT-1) | 1<<(syscall.SIGTERM-1)
		must(t, unix.PthreadSigmask(unix.SIG_BLOCK, &blocked, nil))
	}
	if !isolated(t, 0) {
		return
	}
	for _, signal := range []syscall.Signal{syscall.SIGINT, syscall.SIGTERM} {
		c := start(t, Config{Path: "/bin/sleep", Args: []string{"600"}})
		must(t, syscall.Kill(c.PID(), signal))
		equal(t, "the exit", c.await(t), Exit{Code: -1, Signal: signal})
	}
}
