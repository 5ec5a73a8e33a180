//go:build linux && (amd64 || arm64)

package sandbox_test

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/internal/sandbox/sandboxtest"
	"github.com/goplugin/goplugin/sandbox"
)

func init() {
	attempts["map-memory"] = func(_ string, mebibytes int) error { return mapMemory(mebibytes) }
	attempts["fork-and-wait"] = func(string, int) error { return forkAndWait() }
	attempts["nest"] = func(_ string, depth int) error {
		err := os.Chdir(os.TempDir())
		for ; err == nil && depth > 0; depth-- {
			err = errors.Join(os.Mkdir("d", 0o700), os.Chdir("d"))
		}
		return err
	}
	// Only an initialiser is sure to run on the main thread.
	if os.Getenv(roleVariable) == "headless" {
		go func() {
			for stat := []byte(nil); !bytes.Contains(stat, []byte(") Z ")); time.Sleep(time.Millisecond) {
				stat, _ = os.ReadFile("/proc/self/stat")
			}
			_ = mapMemory(2 * memoryLimit >> 20)
			time.Sleep(5 * time.Second)
			os.Exit(1)
		}()
		_, _, _ = unix.Syscall(unix.SYS_EXIT, 0, 0, 0)
	}
}

// mapMemory takes memory outside Go's heap, which the race detector would multiply.
func mapMemory(mebibytes int) error {
	return second(unix.Mmap(-1, 0, mebibytes<<20, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON|unix.MAP_POPULATE))
}

// forkAndWait has a copy of the process live through several of the host's looks at its memory.
//
//go:norace
func forkAndWait() error {
	pid, _, errno := syscall.RawSyscall6(unix.SYS_CLONE, uintptr(unix.SIGCHLD), 0, 0, 0, 0, 0)
	if errno != 0 {
		return errno
	}
	if pid == 0 {
		_, _, _ = syscall.RawSyscall6(unix.SYS_PPOLL, 0, 0, 0, 0, 0, 0)
		_, _, _ = syscall.RawSyscall6(unix.SYS_EXIT_GROUP, 0, 0, 0, 0, 0, 0)
	}
	time.Sleep(300 * time.Millisecond)
	return errors.Join(unix.Kill(int(pid), unix.SIGKILL), second(unix.Wait4(int(pid), nil, 0, nil)))
}

func TestInterpreterPathWithDots(t *testing.T) {
	dir := shortDir(t)
	ups := strings.Count(dir, "/") + 1
	must(t, errors.Join(os.MkdirAll(dir+strings.Repeat("/d", ups), 0o700), os.Mkdir(dir+"/bin", 0o700), os.Symlink("."+strings.Repeat("/d", ups), dir+"/link")))
	copyOfSelf(t, dir+"/bin")
	// By its text the interpreter is /bin/copy, but the link leads to the script's own directory.
	must(t, os.WriteFile(dir+"/script", []byte("#!"+dir+"/link"+strings.Repeat("/..", ups)+"/bin/copy\n"), 0o700))
	_, err := tryLaunch(t, dir+"/script", confined(t, sandbox.Policy{}))
	expectError(t, err, "is not in the host's PATH")
}

func TestInterpretersLibraryStaysInItsPrefix(t *testing.T) {
	prefix, outside := shortDir(t), shortDir(t)
	secret := writeFile(t, outside, "secret")
	must(t, errors.Join(os.Mkdir(prefix+"/bin", 0o700), os.Symlink(outside, prefix+"/lib")))
	must(t, os.WriteFile(prefix+"/script", []byte("#!"+copyOfSelf(t, prefix+"/bin")+"\n"), 0o700))
	t.Setenv("PATH", prefix+"/bin:"+os.Getenv("PATH"))
	r, err := tryLaunch(t, prefix+"/script", confined(t, sandbox.Policy{}))
	must(t, err)
	r.expectDenied(t, "read", secret, 0)

	must(t, os.Remove(prefix+"/lib"))
	module := writeFile(t, prefix, "lib/module")
	must(t, r.Reload(t.Context(), prefix+"/script"))
	r.expect(t, "read", module, "content")

	roots, own := writeFile(t, prefix, "ssl/cacert.pem"), writeFile(t, prefix, "share/keyrings/login")
	must(t, r.Reload(t.Context(), prefix+"/script"))
	r.expect(t, "read", roots, "content")
	r.expectDenied(t, "read", own, 0)
}

func TestTwoPortsOfOneAddress(t *testing.T) {
	if !inOwnNetwork(t) {
		return
	}
	first, _ := echo(t, "tcp", "192.0.2.1:8080")
	other, _ := echo(t, "tcp", "192.0.2.1:8081")
	r := launch(t, sandbox.With(sandbox.Policy{Connect: []string{first, other}}))
	r.expect(t, "dial", "tcp "+first, "ping")
	r.expect(t, "dial", "tcp "+other, "ping")
}

func TestReadDeepWithinWrite(t *testing.T) {
	if !hasNamespaces(t) {
		t.Skip("TestReadWithinWriteNeedsNamespaces covers this system")
	}
	dir := shortDir(t)
	file := writeFile(t, dir, "a/b/kept/file")
	r := launch(t, confined(t, sandbox.Policy{Write: []string{dir, dir + "/a"}, Read: []string{filepath.Dir(file)}}))
	for _, name := range []string{"/a/b/kept", "/a/b", "/a"} {
		_, err := r.do("rename", dir+name+" "+dir+name+"-moved", 0)
		expectError(t, err, "busy")
	}
	r.expectDenied(t, "write", file, 0)
	r.expect(t, "write", dir+"/a/b/new", "")

	must(t, os.Symlink(".", dir+"/link"))
	expectError(t, sandbox.Check(sandbox.Policy{Write: []string{dir}, Read: []string{dir + "/link"}}), "the link .*, which the plugin can change")
}

func TestOwnResolverUnderAGrant(t *testing.T) {
	sandboxtest.ResolveToLoopback(t)
	address, _ := echo(t, "tcp", "127.0.0.1:0")
	named := strings.Replace(address, "127.0.0.1", "db.test", 1)
	for _, granted := range []string{"/etc", "/"} {
		r := launch(t, confined(t, sandbox.Policy{Read: []string{granted}, Connect: []string{address, named}}))
		r.expect(t, "read", "/etc/resolv.conf", "nameserver 127.0.0.1\nsearch .\n")
		r.expect(t, "dial", "tcp "+named, "ping")
		r.expectDenied(t, "open", "/etc/resolv.conf", unix.O_WRONLY)
	}
}

func TestSharedMemoryCountsOnce(t *testing.T) {
	r := launch(t, confined(t, sandbox.Policy{Memory: 2 * memoryLimit, Subprocesses: true}))
	must(t, second(r.do("map-memory", "", memoryLimit>>20+10)))
	must(t, second(r.do("fork-and-wait", "", 0)))
	for range 10 {
		must(t, second(r.do("run", "exit", 0)))
	}
}

func TestMemoryAfterTheMainThreadEnds(t *testing.T) {
	_, err := tryLaunch(t, executable(t), as("headless"), confined(t, sandbox.Policy{Memory: memoryLimit}))
	expectError(t, err, "outgrew its sandbox's memory limit")
}

// limitFiles lowers the limits of a test that runs in a process of its own.
func limitFiles(t *testing.T, soft, hard uint64) {
	t.Helper()
	must(t, syscall.Setrlimit(unix.RLIMIT_NOFILE, &syscall.Rlimit{Cur: soft, Max: hard}))
}

func TestDeepTreeIsRemoved(t *testing.T) {
	if !inOwnProcess(t) {
		return
	}
	limitFiles(t, 200, 200)
	r := launch(t, sandbox.With(sandbox.Policy{}))
	dir, err := r.do("env", "TMPDIR", 0)
	must(t, errors.Join(err, second(r.do("nest", "", 400)), r.Close()))
	if _, err := os.Stat(dir); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("a look at the private directory gave %v, want it gone:\n%s", err, r.log)
	}
}

func TestPluginInheritsTheFileLimit(t *testing.T) {
	requireProgram(t, "/bin/sh")
	if !inOwnProcess(t) {
		return
	}
	limitFiles(t, 345, 1000)
	script := filepath.Join(t.TempDir(), "script")
	must(t, os.WriteFile(script, []byte("#!/bin/sh\necho limit=$(ulimit -n) >&2\n"), 0o700))
	for _, opts := range [][]goplugin.LaunchOption{nil, {sandbox.With(sandbox.Policy{Subprocesses: true})}} {
		_, err := tryLaunch(t, script, opts...)
		expectError(t, err, "limit=345")
	}
}
