//go:build linux && !goplugin_portable

package process

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

const (
	// hostScriptVariable turns the test binary into a host, whose child runs the variable's value.
	hostScriptVariable = "PROCESS_TEST_HOST"
	// stubborn is a child that has a child. Both ignore SIGTERM, and neither watches the host.
	stubborn = `trap '' TERM; sleep 600 & echo $$ $!; wait`
)

// hostMain starts a child for each directory in its arguments, and passes their output on.
// For each line of its input it prints the id of its guard.
func hostMain(script string) {
	if os.Getenv("NO_SHELL") != "" {
		hostGuard.shells = []string{"/no/such/shell"}
	}
	if os.Getenv("IGNORE_SIGCHLD") != "" {
		signal.Ignore(syscall.SIGCHLD)
	}
	for _, dir := range os.Args[1:] {
		config := sh(script)
		config.StateDir, config.Env, config.Stdout, config.Stderr = dir, os.Environ(), toStdout{}, new(buffer)
		config.Outlive = os.Getenv("OUTLIVE") != ""
		if _, err := Start(config); err != nil {
			panic(err)
		}
	}
	fmt.Println("started")
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		fmt.Println(guardPID())
	}
	os.Exit(0)
}

type toStdout struct{ *buffer }

func (toStdout) Write(p []byte) (int, error) { return os.Stdout.Write(p) }

// host is a process that runs [hostMain].
type host struct {
	*exec.Cmd
	stdin  io.Writer
	stdout *bufio.Scanner
	dirs   []string
	// pids are those that the children have printed, each on one line.
	pids []int
}

func startHost(t *testing.T, script string, dirs []string, env ...string) *host {
	t.Helper()
	for _, dir := range dirs {
		must(t, os.MkdirAll(filepath.Join(dir, "content"), 0o700))
	}
	h := &host{Cmd: exec.Command("/proc/self/exe", dirs...), dirs: dirs}
	h.Env = append(append(os.Environ(), env...), hostScriptVariable+"="+script)
	h.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	stdin, err := h.StdinPipe()
	must(t, err)
	stdout, err := h.StdoutPipe()
	must(t, err)
	must(t, h.Start())
	t.Cleanup(func() {
		_ = h.Process.Kill()
		_ = h.Wait()
	})
	h.stdin, h.stdout = stdin, bufio.NewScanner(stdout)
	for range len(dirs) + 1 {
		if line := h.line(t); line != "started" {
			for word := range strings.FieldsSeq(line) {
				h.pids = append(h.pids, number(t, word))
			}
		}
	}
	return h
}

func (h *host) line(t *testing.T) string {
	t.Helper()
	if !h.stdout.Scan() {
		t.Fatal("the host's output has ended")
	}
	return h.stdout.Text()
}

func (h *host) guard(t *testing.T) int {
	t.Helper()
	_, err := fmt.Fprintln(h.stdin)
	must(t, err)
	return number(t, h.line(t))
}

func (h *host) wantNoProcess(t *testing.T) {
	t.Helper()
	for _, pid := range h.pids {
		eventually(t, fmt.Sprint("process ", pid, " has ended"), func() bool { return isDead(pid) })
	}
}

func (h *host) wantNothingLeft(t *testing.T) {
	t.Helper()
	h.wantNoProcess(t)
	for _, dir := range h.dirs {
		eventually(t, fmt.Sprintf("%q is removed", dir), func() bool { return !exists(dir) })
	}
}

func stateDirs(t *testing.T, names ...string) []string {
	parent := t.TempDir()
	for i, name := range names {
		names[i] = filepath.Join(parent, name)
	}
	return names
}

func freeze(t *testing.T, group int) {
	t.Helper()
	must(t, syscall.Kill(-group, syscall.SIGSTOP))
	eventually(t, "the child has stopped", func() bool { return stateOf(group) == "T" })
}

func TestNothingOutlastsTheHost(t *testing.T) {
	for name, before := range map[string]func(*testing.T, *host){
		"running":             func(*testing.T, *host) {},
		"frozen":              func(t *testing.T, h *host) { freeze(t, h.pids[0]) },
		"guard asked to stop": func(t *testing.T, h *host) { askGuardToStop(t, h.guard(t)) },
		"killed with the host": func(t *testing.T, h *host) {
			freeze(t, h.Process.Pid)
			must(t, syscall.Kill(h.pids[0], syscall.SIGKILL))
		},
		"guard killed": func(t *testing.T, h *host) {
			old := h.guard(t)
			must(t, syscall.Kill(old, syscall.SIGKILL))
			eventually(t, "there is a new guard", func() bool {
				pid := h.guard(t)
				return pid != old && pid != 0
			})
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			h := startHost(t, stubborn, stateDirs(t, "first", "second"))
			before(t, h)
			h.pids = append(h.pids, guardsOf(h.Process.Pid)...)
			equal(t, "the number of children, grandchildren and guards", len(h.pids), 5)
			must(t, syscall.Kill(-h.Process.Pid, syscall.SIGKILL))
			h.wantNothingLeft(t)
		})
	}
}

// askGuardToStop does what a service manager does to every process of a service.
func askGuardToStop(t *testing.T, pid int) {
	eventually(t, "the guard has set its traps", func() bool { return ignoresInterrupt(pid) && stateOf(pid) == "S" })
	must(t, syscall.Kill(pid, syscall.SIGTERM))
}

func guardsOf(host int) (pids []int) {
	files, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	for _, file := range files {
		var pid int
		_, _ = fmt.Sscanf(file, "/proc/%d/", &pid)
		cmdline, _ := os.ReadFile(file)
		status, _ := os.ReadFile(procPath(pid, "status"))
		if strings.Contains(string(cmdline), "goplugin-guard") && strings.Contains(string(status), fmt.Sprintf("\nPPid:\t%d\n", host)) {
			pids = append(pids, pid)
		}
	}
	return pids
}

func TestGuardOfAHostThatIgnoresSIGCHLD(t *testing.T) {
	t.Parallel()
	h := startHost(t, stubborn, stateDirs(t, "state"), "IGNORE_SIGCHLD=1")
	must(t, h.Process.Kill())
	h.wantNothingLeft(t)
}

func TestGuardRemovesOnlyItsOwnDirectories(t *testing.T) {
	t.Parallel()
	dirs := stateDirs(t, "keep me", "keep\n", "kee*", "$(exit)'\"\\", "\xff\x81", "-rf", "%s\\c", strings.Repeat("é", 127))
	bystander := filepath.Join(filepath.Dir(dirs[0]), "keep")
	must(t, os.Mkdir(bystander, 0o700))
	h := startHost(t, `echo $$; exec sleep 600`, dirs)
	must(t, h.Process.Kill())
	h.wantNothingLeft(t)
	equal(t, "whether the directory beside them exists", exists(bystander), true)
}

// The child's hook needs its own child, which must therefore be signalled only afterwards.
func TestFrozenChildCleansUpAfterTheHostsDeath(t *testing.T) {
	t.Parallel()
	log := filepath.Join(t.TempDir(), "log")
	h := startHost(t, `
		trap 'trap "" TERM; sleep 0.3; echo hook >>$LOG; exit' TERM
		sh -c 'trap "echo helper >>$LOG; exit" TERM; echo $PPID $$; sleep 600 & wait' &
		wait`, stateDirs(t, "state"), "LOG="+log)
	freeze(t, h.pids[0])
	must(t, h.Process.Kill())
	h.wantNothingLeft(t)
	equal(t, "the order of clean-up", read(t, log), "hook\nhelper\n")
}

// The host can die between starting a child and telling the guard the child's id.
func TestGuardFindsAChildWhoseIDItWasNotTold(t *testing.T) {
	t.Parallel()
	marker := fmt.Sprintf("PROCESS_TEST_MARKER=3:%d", os.Getpid())
	marked := func(entry string) child {
		config := sh(stubborn)
		config.Env, config.Outlive = []string{entry}, true
		c := start(t, config)
		c.firstLine(t)
		return c
	}
	lost, bystander := marked(marker), marked(marker+"0")
	g := &guard{shells: hostGuard.shells}
	w, err := g.add("")
	must(t, err)
	defer w.remove()
	w.identify(marker)
	g.mu.Lock() // Holding the lock keeps the host from reacting, as if it were dead.
	defer g.mu.Unlock()
	must(t, g.shell.input.Close())
	equal(t, "the child's exit", lost.await(t), Exit{Code: -1, Signal: syscall.SIGKILL})
	equal(t, "whether a child with a longer marker is dead", isDead(bystander.PID()), false)
}

func TestWithoutAShellTheKernelEndsTheGroup(t *testing.T) {
	t.Parallel()
	h := startHost(t, `sleep 600 & echo $$ $!; wait`, stateDirs(t, "state"), "NO_SHELL=1")
	equal(t, "the guard's id", h.guard(t), 0)
	freeze(t, h.pids[0])
	must(t, h.Process.Kill())
	h.wantNoProcess(t)
}

func TestWithoutAShellTheHostIsWarnedOnce(t *testing.T) {
	if !isolated(t, 0) {
		return
	}
	hostGuard.shells = []string{"/no/such/shell"}
	wantWarning(t, wantOutput(t, sh("echo ran"), "ran\n"), "no shell")
	wantWarning(t, wantOutput(t, sh("echo ran"), "ran\n"), "")
}

func TestChildThatOutlivesTheHostHasNoGuard(t *testing.T) {
	t.Parallel()
	h := startHost(t, `echo $$; exec sleep 600`, stateDirs(t, "state"), "OUTLIVE=1")
	defer func() { must(t, syscall.Kill(h.pids[0], syscall.SIGKILL)) }()
	equal(t, "the guard's id", h.guard(t), 0)
	must(t, h.Process.Kill())
	_ = h.Wait()
	equal(t, "whether the child is dead", isDead(h.pids[0]), false)
}

func TestOneGuardLastsUntilTheLastChildEnds(t *testing.T) {
	first := start(t, sh("exec sleep 600"))
	pid := guardPID()
	second := start(t, sh("exec sleep 600"))
	first.Kill()
	first.await(t)
	equal(t, "the guard of the second child", guardPID(), pid)
	second.Kill()
	second.await(t)
	equal(t, "the guard's state after the last child", stateOf(pid), "")

	_ = wantFailure(t, Config{Path: "/no/such/file"}, "does not exist")
	equal(t, "the guard's id after a failed start", guardPID(), 0)
}

func TestSocketsAreRemovedBeforeTheGuardLetsGo(t *testing.T) {
	config := sh("exit")
	config.StateDir = publicDir(t)
	listener, err := net.Listen("unix", filepath.Join(config.StateDir, "socket"))
	must(t, err)
	defer func() { _ = listener.Close() }()
	wantOutput(t, config, "")
	equal(t, "whether the state directory exists", exists(config.StateDir), false)
}

// BenchmarkStart shows the guard's cost: compare the others with a child that has none.
func BenchmarkStart(b *testing.B) {
	run := func(outlive bool) func(*testing.B) {
		return func(b *testing.B) {
			for b.Loop() {
				c, err := tryStart(Config{Path: "/bin/true", Outlive: outlive})
				must(b, err)
				<-c.Done()
			}
		}
	}
	b.Run("unguarded", run(true))
	b.Run("own guard", run(false))
	w, err := hostGuard.add("")
	must(b, err)
	defer w.remove()
	b.Run("shared guard", run(false))
}
