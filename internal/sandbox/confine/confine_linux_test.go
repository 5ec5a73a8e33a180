//go:build linux && (amd64 || arm64)

package confine

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/goplugin/goplugin/internal/runtime/logs"
	"github.com/goplugin/goplugin/internal/runtime/process"
)

// truncateVariable makes the test binary try each way to empty the file that it names.
const truncateVariable = "CONFINE_TEST_TRUNCATE"

func TestMain(m *testing.M) {
	if path := os.Getenv(truncateVariable); path != "" {
		_, readErr := unix.Open(path, unix.O_RDONLY|unix.O_TRUNC, 0)
		_, neitherErr := unix.Open(path, unix.O_ACCMODE|unix.O_TRUNC, 0)
		fmt.Println(unix.Truncate(path, 0), readErr, neitherErr, os.WriteFile(os.TempDir()+"/own", nil, 0o600))
		return
	}
	os.Exit(m.Run())
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestTruncationOnAnOldKernel(t *testing.T) {
	s := detect()
	if s.unusable != "" || s.landlock == 0 || !s.seccomp {
		t.Skip("this system lacks Landlock or seccomp")
	}
	s.landlock, s.noNamespaces = min(s.landlock, landlockTruncate-1), errors.New("the test does without")
	path := filepath.Join(t.TempDir(), "file")
	self, err := os.Executable()
	must(t, errors.Join(err, os.WriteFile(path, []byte("content"), 0o600)))
	var said string
	c := &child{system: s, policy: Policy{Read: []string{path}}}
	must(t, c.start(process.Config{
		Path: self, Env: []string{truncateVariable + "=" + path, "GORACE=atexit_sleep_ms=0"}, Warn: t.Logf,
		Stdout: &logs.Lines{Line: func(line []byte) { said += string(line) }}, Stderr: &logs.Lines{Line: func(line []byte) { t.Logf("%s", line) }},
	}))
	<-c.Done()
	if want := strings.Repeat("operation not permitted ", 3) + "<nil>"; strings.TrimSpace(said) != want {
		t.Errorf("the attempts gave %q, want %q", said, want)
	}
}

func TestGrantsThatShowSockets(t *testing.T) {
	dir, err := os.MkdirTemp("", "sb") // The test's own directory could be too long for a socket.
	must(t, err)
	defer func() { must(t, os.RemoveAll(dir)) }()
	must(t, errors.Join(os.MkdirAll(dir+"/run/data", 0o700), os.Symlink("run", dir+"/alias")))
	t.Setenv("XDG_RUNTIME_DIR", dir+"/run")
	listener, err := net.Listen("unix", dir+"/socket")
	must(t, err)
	defer discard(listener)
	for _, c := range []struct {
		policy Policy
		gap    bool
	}{
		{Policy{Read: []string{dir}}, true},
		{Policy{Write: []string{dir + "/alias"}}, true},
		{Policy{Read: []string{dir + "/socket"}}, true},
		{Policy{Write: []string{dir + "/socket"}}, false},
		{Policy{Read: []string{dir + "/run/data"}}, false},
	} {
		for _, version := range []int{landlockConnect - 1, landlockConnect} {
			err := system{landlock: version, seccomp: true}.missing(c.policy).err()
			if want := c.gap && version < landlockConnect; strings.Contains(fmt.Sprint(err), guaranteeSocketFiles) != want {
				t.Errorf("with Landlock %d, %+v gave the error %v; want a gap: %v", version, c.policy, err, want)
			}
		}
	}
}

// TestMoveIntoACgroup uses a mock tree, in which only the delegated group has a cgroup.procs to write.
func TestMoveIntoACgroup(t *testing.T) {
	top := t.TempDir()
	for _, group := range []string{"", "/session", "/delegated", "/delegated/host", "/delegated/plugins"} {
		must(t, errors.Join(os.MkdirAll(top+group, 0o700), os.WriteFile(top+group+"/cgroup.controllers", nil, 0o600)))
	}
	must(t, os.WriteFile(top+"/delegated/cgroup.procs", nil, 0o600))
	for own, want := range map[string]bool{"/delegated/host": true, "/session": false, "/": false} {
		for _, parent := range []string{"/delegated", "/delegated/plugins"} {
			if err := checkMove(top+parent, "1:cpu:/other\n0::"+own+"\n"); (err == nil) != want {
				t.Errorf("a move from %s to %s gave the error %v; want it allowed: %v", own, parent, err, want)
			}
		}
	}
}

func TestBusyCgroupIsTriedAgain(t *testing.T) {
	results := []error{unix.EBUSY, unix.EBUSY, nil}
	retryWhileBusy(func() (err error) {
		err, results = results[0], results[1:]
		return err
	})
	if len(results) > 0 {
		t.Errorf("the removal stopped with %d attempts to go, want it to go on until the group is idle", len(results))
	}
}

func TestCanceledTrial(t *testing.T) {
	if s := detect(); s.unusable != "" {
		t.Skip(s.unusable)
	}
	canceled := make(chan struct{})
	close(canceled)
	if _, err := detect().tried(canceled); !errors.Is(err, process.ErrCanceled) {
		t.Errorf("the trial gave the error %v, want ErrCanceled", err)
	}
}

func TestSlowRemovalGoesOnInTheBackground(t *testing.T) {
	parent := t.TempDir()
	dir := parent + "/private"
	must(t, os.MkdirAll(dir+strings.Repeat("/d", 500), 0o700))
	events, err := unix.InotifyInit1(unix.IN_CLOEXEC)
	must(t, err)
	removal := os.NewFile(uintptr(events), "inotify")
	defer discard(removal)
	_, err = unix.InotifyAddWatch(events, parent, unix.IN_DELETE)
	must(t, err)
	c := new(child)
	must(t, c.prepare(&process.Config{StateDir: dir}))
	c.emptyDir(0)
	c.held.release()
	if _, err := os.Stat(dir); !errors.Is(err, os.ErrNotExist) {
		t.Fatalf("a look at the directory gave %v, want it moved out of its maker's way", err)
	}
	_, err = removal.Read(make([]byte, 4096))
	if left, _ := os.ReadDir(parent); err != nil || len(left) > 0 {
		t.Errorf("%v is left (%v), want nothing", left, err)
	}
}
