//go:build linux && (amd64 || arm64)

package sandbox_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/internal/sandbox/confine"
	"github.com/goplugin/goplugin/internal/sandbox/sandboxtest"
	"github.com/goplugin/goplugin/internal/testplugin/probev1"
	"github.com/goplugin/goplugin/internal/testplugin/probev1/probev1plugin"
	"github.com/goplugin/goplugin/sandbox"
)

// The test binary plays every part, so that the tests also run on a machine that has nothing else.
const roleVariable = "SANDBOX_TEST_ROLE"

// patience bounds the wait for an event. It is long, because the tests also run under emulation.
const patience = time.Minute

var roles = map[string]func(){
	"plugin": func() { probev1plugin.ServeProbe(probe{}) },
	"pulumi": func() { pulumiSpec().Serve(probe{}) },
	"exit":   func() {},
	"idle": func() {
		signal.Ignore(syscall.SIGTERM)
		time.Sleep(10 * patience)
	},
	"greedy": func() {
		_ = attempts["allocate"]("", 400)
		time.Sleep(patience)
	},
	// A liar announces the address in its arguments.
	"liar": func() {
		network, address := addressToLieAbout()
		announceListener(network, address)
		time.Sleep(patience)
	},
}

// addressToLieAbout returns the address in the program's arguments. A further argument is the target of a link that it makes first.
func addressToLieAbout() (network, address string) {
	if len(os.Args) > 3 {
		if err := os.Symlink(os.Args[3], os.ExpandEnv("$PLUGIN_UNIX_SOCKET_DIR/link")); err != nil {
			panic(err)
		}
	}
	return os.Args[1], os.ExpandEnv(os.Args[2])
}

func announceListener(network, address string) {
	fmt.Printf("1|%d|%s|%s|grpc\n", probev1plugin.ProbeSpec.Protocol.Version, network, address)
}

func TestMain(m *testing.M) {
	if role := os.Getenv(roleVariable); role != "" {
		roles[role]()
		return
	}
	if strings.Contains(os.Getenv(systemVariable), oldestKernel) {
		confine.ImitateOldestKernel()
	}
	_ = os.Setenv("GORACE", "atexit_sleep_ms=0")
	goleak.VerifyTestMain(m)
}

func pulumiSpec() *goplugin.Spec[probev1plugin.Probe] {
	spec := *probev1plugin.ProbeSpec
	spec.Protocol = goplugin.Protocol{Preset: goplugin.PresetPulumi, Version: 1}
	return &spec
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func executable(t *testing.T) string {
	t.Helper()
	path, err := os.Executable()
	must(t, err)
	return path
}

// copyOfSelf returns a copy of the test binary in dir.
func copyOfSelf(t *testing.T, dir string) string {
	t.Helper()
	content, err := os.ReadFile(executable(t))
	must(t, err)
	path := filepath.Join(dir, "copy")
	syscall.ForkLock.RLock() // A child that was forked meanwhile would keep the file busy.
	defer syscall.ForkLock.RUnlock()
	must(t, os.WriteFile(path, content, 0o755))
	return path
}

func as(role string) goplugin.LaunchOption { return goplugin.WithEnv(roleVariable + "=" + role) }

// confined returns a policy's option, once it is known that this system can enforce the policy.
func confined(t *testing.T, policy sandbox.Policy) goplugin.LaunchOption {
	t.Helper()
	sandboxtest.Require(t)
	return sandbox.With(policy)
}

// running is a launched probe.
type running struct {
	*goplugin.Plugin
	client probev1plugin.Probe
	log    *transcript
}

func tryLaunch(t *testing.T, path string, opts ...goplugin.LaunchOption) (*running, error) {
	r := &running{log: new(transcript)}
	var err error
	opts = append([]goplugin.LaunchOption{as("plugin"), goplugin.WithLogger(slog.New(slog.NewTextHandler(r.log, nil)))}, opts...)
	if r.client, r.Plugin, err = probev1plugin.LaunchProbe(t.Context(), path, opts...); err == nil {
		t.Cleanup(func() { _ = r.Close() })
	}
	return r, err
}

func launch(t *testing.T, opts ...goplugin.LaunchOption) *running {
	t.Helper()
	r, err := tryLaunch(t, executable(t), opts...)
	must(t, err)
	return r
}

func (r *running) do(op, text string, number int) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	reply, err := r.client.Do(ctx, &probev1.Message{Op: op, Text: text, Number: int64(number)})
	return reply.GetText(), err
}

// expect fails unless an action succeeds with an answer.
func (r *running) expect(t *testing.T, op, text, want string) {
	t.Helper()
	if got, err := r.do(op, text, 0); err != nil || got != want {
		t.Errorf("%s %s gave %q and the error %v, want %q", op, text, got, err, want)
	}
}

// denial matches the ways in which the kernel refuses, so that a crash or a time-out does not pass for a denial.
var denial = regexp.MustCompile(`no such (file|process|host)|not permitted|permission denied|read-only file|connection (refused|reset)|` +
	`cross-device|not supported|not implemented|bad file descriptor|network is unreachable|not available|inappropriate ioctl`)

func (r *running) expectDenied(t *testing.T, op, text string, number int) {
	t.Helper()
	if got, err := r.do(op, text, number); err == nil || !denial.MatchString(err.Error()) {
		t.Errorf("in the sandbox, %s %s %d gave %q and the error %v, want a denial", op, text, number, got, err)
	}
}

func expectError(t *testing.T, err error, pattern string) {
	t.Helper()
	if err == nil || !regexp.MustCompile(pattern).MatchString(err.Error()) {
		t.Errorf("the error is %v, want a match for %q", err, pattern)
	}
}

// transcript collects a log.
type transcript struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (l *transcript) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *transcript) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

// expectLogged closes the plugin, which delivers its whole log.
func (r *running) expectLogged(t *testing.T, patterns ...string) {
	t.Helper()
	must(t, r.Close())
	for _, pattern := range patterns {
		if !regexp.MustCompile(pattern).MatchString(r.log.String()) {
			t.Errorf("the log has no match for %q:\n%s", pattern, r.log)
		}
	}
}

func writeFile(t *testing.T, dir, name string) string {
	t.Helper()
	path := filepath.Join(dir, name)
	must(t, os.MkdirAll(filepath.Dir(path), 0o700))
	must(t, os.WriteFile(path, []byte("content"), 0o600))
	return path
}

// shortDir returns a directory whose path leaves room for a socket's name.
func shortDir(t *testing.T) string {
	t.Helper()
	dir, err := os.MkdirTemp("", "sb")
	must(t, err)
	t.Cleanup(func() { must(t, os.RemoveAll(dir)) })
	return dir
}

// echo serves until the test ends. It returns its address, and a channel that has a value for each connection.
func echo(t *testing.T, network, address string) (string, <-chan struct{}) {
	t.Helper()
	listener, err := net.Listen(network, address)
	must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	accepted := make(chan struct{}, 1000)
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			accepted <- struct{}{}
			go func() {
				_, _ = io.CopyN(conn, conn, 4)
				_ = conn.Close()
			}()
		}
	}()
	return listener.Addr().String(), accepted
}

// marked returns the live processes that have an argument.
func marked(mark string) (pids []int) {
	paths, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	for _, path := range paths {
		if args, _ := os.ReadFile(path); slices.Contains(strings.Split(string(args), "\x00"), mark) {
			pid, _ := strconv.Atoi(filepath.Base(filepath.Dir(path)))
			pids = append(pids, pid)
		}
	}
	return pids
}

var uneventful = regexp.MustCompile(`(?m)^ *(=== RUN|--- PASS|--- SKIP).*\n`)

// rerun runs tests in a new process of the test binary, and fails unless a test that it names passes there.
func rerun(t *testing.T, cmd *exec.Cmd, witness string) {
	t.Helper()
	cmd.Args = append(cmd.Args, "-test.v")
	out, err := cmd.CombinedOutput()
	if err != nil || !bytes.Contains(out, []byte("--- PASS: "+witness+" ")) {
		t.Errorf("%s did not pass, or another test failed (%v):\n%s", witness, err, uneventful.ReplaceAll(out, nil))
	}
}
