//go:build linux && !goplugin_portable

package process

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
)

const (
	// patience bounds every wait, so that a bug fails a test instead of hanging it.
	patience = 30 * time.Second
	// isolatedVariable marks the process in which [isolated] runs a test again.
	isolatedVariable = "PROCESS_TEST_ISOLATED"
	// nobody is the user and group that tests change to.
	nobody = 65534
)

func TestMain(m *testing.M) {
	if script := os.Getenv(hostScriptVariable); script != "" {
		hostMain(script)
	}
	_ = os.Setenv("GORACE", "atexit_sleep_ms=0") // Otherwise each race-built child sleeps for a second as it exits.
	os.Exit(m.Run())
}

// isolated runs the calling test again in a process of its own, whose surroundings the test may spoil.
// It returns true in that process. Tests that ask for namespaces skip where the system refuses them.
func isolated(t *testing.T, namespaces uintptr) bool {
	t.Helper()
	if os.Getenv(isolatedVariable) == t.Name() {
		return true
	}
	cmd := exec.CommandContext(t.Context(), "/proc/self/exe", "-test.v", "-test.timeout=2m", "-test.run=^"+strings.ReplaceAll(t.Name(), "/", "$/^")+"$")
	cmd.Env = append(os.Environ(), isolatedVariable+"="+t.Name())
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: namespaces &^ syscall.CLONE_NEWNS, Unshareflags: namespaces & syscall.CLONE_NEWNS}
	output, err := cmd.CombinedOutput()
	switch {
	case cmd.Process == nil && namespaces != 0:
		t.Skipf("cannot make namespaces: %v", err)
	case bytes.Contains(output, []byte("--- SKIP")):
		t.Skipf("%s", output)
	case err != nil || !bytes.Contains(output, []byte("--- PASS: "+t.Name())):
		t.Fatalf("in a process of its own: %v\n%s", err, output)
	}
	return false
}

func needRoot(t *testing.T) {
	t.Helper()
	if os.Getuid() != 0 {
		t.Skip("only root can change to another user")
	}
}

// buffer is a [Sink] that keeps everything.
type buffer struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (b *buffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *buffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}

func (*buffer) Close() error { return nil }
func (*buffer) Hurry()       {}

// child is a process with its output and the warnings about it.
type child struct {
	*Process
	output, warnings *buffer
}

func tryStart(config Config) (child, error) {
	c := child{output: new(buffer), warnings: new(buffer)}
	config.Stdout, config.Stderr = c.output, c.output
	config.Env = append(config.Env, "PATH="+os.Getenv("PATH"))
	config.Warn = func(msg string, args ...any) { _, _ = fmt.Fprintln(c.warnings, msg, args) }
	var err error
	c.Process, err = Start(config)
	return c, err
}

func start(t *testing.T, config Config) child {
	t.Helper()
	c, err := tryStart(config)
	must(t, err)
	t.Cleanup(func() {
		c.Kill()
		c.await(t)
	})
	return c
}

func (c child) await(t *testing.T) Exit {
	t.Helper()
	select {
	case <-c.Done():
	case <-time.After(patience):
		t.Fatalf("the child is still running; its output is %q", c.output)
	}
	return c.Exit()
}

// firstLine waits for the child's first line of output.
func (c child) firstLine(t *testing.T) (line string) {
	t.Helper()
	eventually(t, "the child prints a line", func() (found bool) {
		line, _, found = strings.Cut(c.output.String(), "\n")
		return found
	})
	return line
}

// wantOutput runs a child to a clean end, and compares its output.
func wantOutput(t *testing.T, config Config, want string) child {
	t.Helper()
	c := start(t, config)
	if exit := c.await(t); exit != (Exit{}) || c.output.String() != want {
		t.Fatalf("the child ended with %+v and the output %q, want a clean exit and %q", exit, c.output, want)
	}
	return c
}

// wantFailure expects a start to fail with an error that has some words.
func wantFailure(t *testing.T, config Config, words string) error {
	t.Helper()
	c, err := tryStart(config)
	if err == nil {
		c.Kill()
		c.await(t)
	}
	if err == nil || !strings.Contains(err.Error(), words) {
		t.Fatalf("Start gave the error %v, want one with %q", err, words)
	}
	return err
}

func sh(script string) Config { return Config{Path: "/bin/sh", Args: []string{"-c", script}} }

func pinned(t *testing.T, config Config) Config {
	t.Helper()
	digest := sha256.Sum256([]byte(read(t, config.Path)))
	config.SHA256 = digest[:]
	return config
}

func read(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	must(t, err)
	return string(content)
}

func program(t *testing.T, dir, name, content string) string {
	t.Helper()
	path := filepath.Join(dir, name)
	must(t, os.WriteFile(path, []byte(content), 0o755))
	return path
}

// publicDir returns a directory that other users can enter, unlike those of [testing.T.TempDir].
func publicDir(t *testing.T) string {
	t.Helper()
	dir, err := os.MkdirTemp("/tmp", "process")
	must(t, err)
	t.Cleanup(func() { must(t, os.RemoveAll(dir)) })
	must(t, os.Chmod(dir, 0o755))
	return dir
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s is %+v, want %+v", what, got, want)
	}
}

// eventually polls, for what the kernel offers no event for.
func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// stateOf returns the letter that ps shows for a process, or "" if there is no such process.
func stateOf(pid int) string {
	stat, err := os.ReadFile(procPath(pid, "stat"))
	if err != nil {
		return ""
	}
	return strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))[0]
}

// isDead counts a zombie as dead, since the machine's init may be slow to reap.
func isDead(pid int) bool {
	state := stateOf(pid)
	return state == "" || state == "Z"
}

func number(t *testing.T, text string) int {
	t.Helper()
	n, err := strconv.Atoi(strings.TrimSpace(text))
	must(t, err)
	return n
}

// guardPID returns 0 if no guard is running.
func guardPID() int {
	hostGuard.mu.Lock()
	defer hostGuard.mu.Unlock()
	if s := hostGuard.shell; s != nil && s.process != nil {
		return s.process.Pid
	}
	return 0
}
